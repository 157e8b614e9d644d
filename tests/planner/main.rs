//! The planner without a server: events that are built here go through the real decoder, and the tests compare all
//! the work that comes out. `tests/cases/` checks that real servers log what these tests assume.

mod events;
mod log;
mod planned;
mod wire;

mod cascades;
mod images;
mod kinds;
mod rows;
mod statements;
mod unknown;
mod unlogged;
mod xa;
