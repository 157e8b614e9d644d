//! Events that cannot be understood. They sweep everything, since they may have changed anything.

use unstale::plan::Reason;

use crate::events::Cell::Int;
use crate::events::{RawEvent, inserts, table_map};
use crate::log::{Log, table};
use crate::planned::{Planned, nothing, sweeps};

const INCIDENT: u8 = 26;
const UNASSIGNED: u8 = 99;

fn shop() -> Log {
    Log::new(&["users (id int)", "orders (id int)"], r#"{"users": "user:{id}", "orders": "order:{id}"}"#)
}

fn everything() -> Planned {
    sweeps(Reason::UnknownEvent, &["order:{id}", "user:{id}"])
}

#[test]
fn an_incident_or_an_unknown_type_sweeps_everything() {
    assert_eq!(shop().read(&[RawEvent::new(INCIDENT, &[1, 0, 0])]), everything());
    assert_eq!(shop().read(&[RawEvent::new(UNASSIGNED, &[])]), everything());
}

#[test]
fn an_unknown_type_that_the_server_calls_ignorable_gives_nothing() {
    assert_eq!(shop().read(&[RawEvent::new(UNASSIGNED, &[]).ignorable()]), nothing());
}

#[test]
fn rows_without_a_map_sweep_everything() {
    assert_eq!(shop().read(&[inserts(&[&[Int(1)]])]), everything());
}

#[test]
fn rows_after_a_malformed_map_are_not_read_by_an_earlier_one() {
    let mut log = shop();
    log.insert("users", &[Int(1)]);
    let (name, orders) = table("orders (id int)");
    assert_eq!(log.read(&[table_map(&name, &orders).cut_short(), inserts(&[&[Int(1)]])]), everything());
}
