//! The lease that tells the active daemon from its standbys. It also carries the active one's progress to them.

use redis::{Cmd, cmd};

use super::{Cache, scripts, since_1970};
use crate::error::Result;
use crate::model::{Claim, LEASE_LIFETIME, LeaseNote};

pub struct Lease {
    key: String,
    holder: u64,
}

impl Lease {
    pub fn new(name: &str, rule_set: &str) -> Self {
        Self { key: format!("unstale:{name}:lease:{rule_set}"), holder: fastrand::u64(..) }
    }

    /// Takes or renews the lease, and leaves `note` in it. Another daemon loses it if its last renewal is `overdue`.
    pub async fn claim(&self, cache: &Cache, note: &LeaseNote, overdue: Option<&str>) -> Result<Claim> {
        let now = since_1970().as_millis() as u64;
        let progress = serde_json::to_string(&note.progress).expect("a point has no map");
        let mut call = self.call(cache, scripts::CLAIM);
        call.arg(LEASE_LIFETIME.as_millis() as u64).arg(progress).arg(note.server.as_deref().unwrap_or_default());
        call.arg(now).arg(overdue.unwrap_or_default());
        match cache.call(&self.key, &mut call).await?.read::<(bool, bool, String, String)>() {
            None => Ok(Claim::Ours { standby_called: false }),
            Some((true, standby_called, ..)) => Ok(Claim::Ours { standby_called }),
            Some((false, _, server, renewal)) => {
                Ok(Claim::Taken { server: Some(server).filter(|server| !server.is_empty()), renewal })
            }
        }
    }

    /// What the holder has left in it.
    pub async fn read(&self, cache: &Cache) -> Result<LeaseNote> {
        let [lease, copy] = self.keys(cache);
        let fields = [(&lease, "progress"), (&copy, "progress"), (&lease, "server")];
        let requests = fields.map(|(key, field)| cache.request(key, cmd("HGET").arg(key).arg(field).take()));
        let mut replies = cache.send(requests.into()).await?.into_iter();
        let mut next = || replies.next().and_then(|(_, reply)| reply.read::<String>());
        let progress = next().or(next()).and_then(|json| serde_json::from_str(&json).ok());
        Ok(LeaseNote { progress, server: next().filter(|server| !server.is_empty()) })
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
