//! A `match` rule in a large keyspace, half of which fits it.

use super::latency::Changes;
use super::load::{Load, table};
use super::trial::Trial;
use super::{Finding, counted};
use crate::keys::{numbered, stock, stocked};
use crate::rig::{Daemon, Redis};
use crate::stage::Stage;
use crate::stopwatch::{USERS_RULE, users_table};

const PAGES_EACH: u64 = 5;

/// Returns the pages' keys too, in the order of their authors.
fn start(stage: &mut Stage, cache: &Redis) -> (Trial, Vec<String>) {
    let authors = stage.size(200_000);
    let mysql = stage.emptied(&(table("authors", authors) + &users_table()));
    let pages: Vec<_> = (1..=authors).flat_map(|id| numbered(&format!("author:{id}:page"), PAGES_EACH)).collect();
    stock(cache, &pages);
    stocked(cache, "session", authors * PAGES_EACH);
    let rules = format!(r#"{{"authors": {{"match": "author:{{id}}:page:*"}}, {USERS_RULE}}}"#);
    (Trial::start(Daemon::with_defaults(&mysql, cache, &rules)), pages)
}

fn keyspace(pages: &[String]) -> String {
    counted(2 * pages.len() as u64, "keys")
}

pub fn latency(stage: &mut Stage) -> Vec<Finding> {
    let cache = Redis::default();
    let (trial, pages) = start(stage, &cache);
    let statement = "UPDATE authors SET k = 1 WHERE id =";
    let changes = Changes { per_second: 5, statement, keys: &pages, keys_per_row: PAGES_EACH };
    vec![changes.must_be_prompt(&trial, "`match`, 5 writes a second", keyspace(&pages))]
}

pub fn rate(stage: &mut Stage) -> Vec<Finding> {
    let cache = Redis::default();
    let (trial, pages) = start(stage, &cache);
    let finding = Load::new(stage.size(6000)).must_be_exact("`match`", &trial, "authors", &pages, PAGES_EACH);
    vec![Finding { size: format!("{}, {}", finding.size, keyspace(&pages)), ..finding }]
}
