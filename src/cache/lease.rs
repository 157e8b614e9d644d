//! The lease that tells the active daemon from its standbys. It also carries the active one's progress to them.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use redis::{Cmd, cmd};
use tokio::time::Instant;

use super::{Cache, scripts};
use crate::error::Result;

const LIFETIME: Duration = Duration::from_secs(3);

pub struct Lease {
    key: String,
    holder: u64,
    /// The holder's last renewal, and when it was first seen. So a holder whose clock is ahead loses the lease too.
    renewal: Mutex<(String, Instant)>,
}

#[derive(PartialEq)]
pub enum Claim {
    /// No one else is known to hold it. A lease that cannot be written must not hold up deletes.
    Ours { standby_called: bool },
    /// By a daemon that reads this MySQL server, if it says.
    Taken { server: Option<String> },
}

impl Claim {
    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Taken { .. })
    }
}

impl Lease {
    pub fn new(name: &str, rule_set: &str) -> Self {
        let renewal = Mutex::new((String::new(), Instant::now()));
        Self { key: format!("unstale:{name}:lease:{rule_set}"), holder: fastrand::u64(..), renewal }
    }

    /// `server` is the MySQL server that we read, if that is known.
    pub async fn claim(&self, cache: &Cache, progress: &str, server: Option<&str>) -> Result<Claim> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (last, seen_at) = self.renewal.lock().clone();
        let mut call = self.call(cache, scripts::CLAIM);
        call.arg(LIFETIME.as_millis() as u64).arg(progress).arg(server.unwrap_or_default()).arg(now);
        call.arg(if seen_at.elapsed() > LIFETIME { last.as_str() } else { "" });
        match cache.call(&self.key, &mut call).await?.read::<(bool, bool, String, String)>() {
            None => Ok(Claim::Ours { standby_called: false }),
            Some((true, standby_called, ..)) => Ok(Claim::Ours { standby_called }),
            Some((false, _, server, renewal)) => {
                if renewal != last {
                    *self.renewal.lock() = (renewal, Instant::now());
                }
                Ok(Claim::Taken { server: Some(server).filter(|server| !server.is_empty()) })
            }
        }
    }

    pub async fn progress(&self, cache: &Cache) -> Result<Option<String>> {
        for key in self.keys(cache) {
            if let Some(progress) = cache.call(&key, cmd("HGET").arg(&key).arg("progress")).await?.read() {
                return Ok(Some(progress));
            }
        }
        Ok(None)
    }

    /// The MySQL server that the holder reads.
    pub async fn server(&self, cache: &Cache) -> Result<Option<String>> {
        Ok(cache.call(&self.key, cmd("HGET").arg(&self.key).arg("server")).await?.read())
    }

    pub async fn release(&self, cache: &Cache) -> Result<()> {
        cache.call(&self.key, &mut self.call(cache, scripts::RELEASE)).await.map(drop)
    }

    /// Removes what a holder that crashed has left.
    pub(super) async fn remove(&self, cache: &Cache) -> Result<()> {
        cache.call(&self.key, cmd("UNLINK").arg(&self.keys(cache)[..])).await.map(drop)
    }

    /// The lease, and its copy.
    fn keys(&self, cache: &Cache) -> [Vec<u8>; 2] {
        [self.key.clone().into_bytes(), cache.key_beside(self.key.as_bytes(), "copy")]
    }

    fn call(&self, cache: &Cache, script: &str) -> Cmd {
        let [lease, copy] = self.keys(cache);
        scripts::call(script, &[&lease, &copy]).arg(self.holder).take()
    }
}
