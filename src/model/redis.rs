//! What the engine knows of Redis, without its client.

/// A command as it was sent, so that it can be tried again.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RedisCommand {
    pub slot: u16,
    pub arguments: Vec<Vec<u8>>,
}

/// Whether a Cluster is being resharded. A scan misses a key that moves to a node which it has finished.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slots {
    Moving,
    /// After this many moves since the connection was made. Always 0 outside a Cluster.
    Still {
        moves: u64,
    },
}

impl Slots {
    /// Whether no slot has moved since `earlier`.
    pub fn are_as_at(self, earlier: Self) -> bool {
        self == earlier && self != Self::Moving
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Topology {
    Same(Slots),
    /// Other nodes hold the keys now, for this reason. They may hold older data.
    Changed(&'static str),
}
