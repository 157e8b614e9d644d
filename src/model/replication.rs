//! What a server has replicated without logging it.

/// Replication into a server that has `log_slave_updates` off. Galera is none: it logs what it applies regardless.
#[derive(Debug, Clone, PartialEq)]
pub struct UnloggedReplication {
    pub is_running: bool,
    /// Changes whenever something is applied. Empty if replication is not set up.
    pub position: String,
}

impl UnloggedReplication {
    /// The mark of a server that may have applied anything.
    const RUNNING: &str = "running";

    /// To be held against a later state. Stored in the checkpoint.
    pub fn mark(&self) -> String {
        if self.is_running { Self::RUNNING.into() } else { self.position.clone() }
    }

    /// Whether the server may have applied a change without logging it, between `mark` and `now`.
    pub fn has_applied(mark: &str, now: Option<&Self>) -> bool {
        mark == Self::RUNNING || now.is_some_and(|now| !now.position.is_empty() && now.position != mark)
    }
}
