//! Holds back an XA transaction's work from when it is prepared until it commits.

use foldhash::HashMap;

use super::{Reason, Work};
use crate::mysql::binlog::{Xa, Xid};
use crate::rules::Rules;

const MOST_BYTES: usize = 4 << 20;
/// Transactions beyond this many are forgotten, and their commits sweep.
const MOST_PREPARED: usize = 10_000;

#[derive(Default)]
pub struct XaLog {
    /// The work of the transaction whose rows are being read.
    pub open: Option<Work>,
    prepared: HashMap<Xid, Work>,
    size: usize,
}

impl XaLog {
    pub fn follow(&mut self, step: Xa, rules: &Rules, work: &mut Work) {
        match step {
            Xa::Start => self.open = Some(Work::default()),
            Xa::CommitAtOnce => work.absorb(&self.open.take().unwrap_or_default()),
            Xa::Prepare(xid) => {
                self.forget(&xid);
                if let Some(held) = self.open.take().filter(|_| self.prepared.len() < MOST_PREPARED) {
                    self.size += held.size();
                    self.prepared.insert(xid, held.sealed());
                }
            }
            Xa::Rollback(xid) => drop(self.forget(&xid)),
            Xa::Commit(xid) => match self.forget(&xid) {
                Some(held) => work.absorb(&held),
                None => work.sweep_rules(rules, rules.ids(), Reason::Xa),
            },
        }
    }

    pub fn knows(&self, xid: &Xid) -> bool {
        self.prepared.contains_key(xid)
    }

    /// Turns the open transaction into sweeps if it has grown too large to hold.
    pub fn limit_memory(&mut self, rules: &Rules, work: &mut Work) {
        if let Some(open) = &mut self.open {
            work.colons.append(&mut open.colons);
            if self.size + open.full_size() > MOST_BYTES {
                *open = Work::covering([&*open], rules);
            }
        }
    }

    fn forget(&mut self, xid: &Xid) -> Option<Work> {
        self.prepared.remove(xid).inspect(|held| self.size -= held.size())
    }
}
