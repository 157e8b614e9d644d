//! The lease that tells the active daemon from its standbys.

use std::time::Duration;

use super::Point;

/// A lease that has not been renewed for this long is free.
pub const LEASE_LIFETIME: Duration = Duration::from_secs(3);

/// What a daemon leaves in the lease for its standbys.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LeaseNote {
    /// Everything before it has had its first delete.
    pub progress: Option<Point>,
    /// The instance of MySQL that it reads.
    pub server: Option<String>,
}

/// The answer to a claim.
#[derive(Debug, Clone, PartialEq)]
pub enum Claim {
    /// No one else is known to hold it. A lease that cannot be written must not hold up deletes.
    Ours { standby_called: bool },
    /// By a daemon that reads this instance of MySQL, if it says. `renewal` changes each time that it renews the lease.
    Taken { server: Option<String>, renewal: String },
}
