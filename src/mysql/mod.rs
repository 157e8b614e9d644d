//! Everything that is known about MySQL and MariaDB: how to reach one, its log, its schema, and what it has committed.

pub mod advice;
pub mod binlog;
mod connection;
pub mod results;
pub mod schema;
pub mod server;
pub mod snapshot;
pub mod statement;
pub mod stored_code;
pub mod unlogged;
pub mod visibility;

pub use connection::{Address, Connection, Endpoint};
pub use results::ResultColumn;
pub use server::Server;
