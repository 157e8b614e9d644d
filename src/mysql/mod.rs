//! Everything that is known about MySQL and MariaDB: how to reach one, its log, its schema, and what it has committed.

mod advice;
pub mod binlog;
mod gtid;
mod link;
mod position;
mod results;
pub mod schema;
mod server;
pub mod statement;
mod unlogged;
mod visibility;

pub use gtid::{Gtid, GtidSet};
pub use link::{Address, Connection, Endpoint};
pub use position::{Point, Position};
pub use results::{ResultColumn, Selection};
pub use server::{Head, Server};
pub use unlogged::{BinlogFilter, SILENT_REPLICA, UnloggedReplication};
pub use visibility::{Mark, Sight};
