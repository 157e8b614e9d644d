//! Python's pickle, protocols 2 to 5. A pickle is a program for a stack machine: `graph` follows it and only notes the
//! calls that it asks for, and `objects` says what data those calls stand for.

mod graph;
mod objects;

use serde_json::Value as Json;

use super::{Undecoded, tree};

pub fn read(bytes: &[u8]) -> Result<Json, Undecoded> {
    let [0x80, 2..=5, program @ .., b'.'] = bytes else { return Err(Undecoded::Unknown) };
    let (graph, root) = graph::build(program)?;
    tree::with_references(|room, horizon| objects::write_out(&graph, root, room, horizon))
}
