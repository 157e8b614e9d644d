//! Waits for the lease, and meanwhile answers `/sync` from the progress that the active daemon leaves in it.

use std::time::{Duration, Instant};

use super::outbox::Repeating;
use super::{Action, Outbox};
use crate::model::{LEASE_LIFETIME, LeaseNote, LogEnd, Point};

const CLAIM_EVERY: Duration = Duration::from_millis(40);
/// It looks for a missing checkpoint no more often than this.
const FIND_EVERY: Duration = Duration::from_millis(250);
const READ_EVERY: Duration = Duration::from_secs(1);
/// While a `/sync` waits, the lease is read back to back this many times, and then once a millisecond.
const EAGER_READS: u32 = 20;
/// Daemons that read one address all follow its failover within this time.
const FAILOVER: Duration = Duration::from_secs(5);
/// If the two daemons' servers cannot be compared after this long, MySQL is taken to be out of reach.
const COMPARISON_TIMEOUT: Duration = Duration::from_millis(1500);
/// Within this time, the active daemon has noticed a gap in the log that we have, and said so in the lease.
const NOTICE_TIME: Duration = Duration::from_secs(4);
/// An overlap only repeats deletes, so a standby can be eager.
const TAKE_OVER_AFTER: Duration = Duration::from_millis(250);
const REMEMBER_LOSSES_FOR: Duration = Duration::from_secs(60);

pub struct Standby {
    began: Instant,
    claim: Repeating,
    /// The holder's last renewal, and when it was first seen.
    renewal: (String, Instant),
    is_overdue: bool,
    read: Repeating,
    reads_since_sync: u32,
    read_sent_at: Instant,
    /// The active daemon's, and when it was asked for. It says nothing of later moments, since it may be withdrawn.
    progress: Option<(Point, Instant)>,
    /// A later one. It counts once our log is seen to reach it: after a reset, a point of the old log would seem to be
    /// past every commit.
    unconfirmed: Option<Unconfirmed>,
    distrusted_until: Instant,
    /// When it was last not known to read another MySQL server than ours.
    agreed_at: Instant,
    /// The name to run under, while it does.
    other_name: Option<String>,
    find_checkpoint: Repeating,
}

struct Unconfirmed {
    progress: Point,
    asked_at: Instant,
    answered_at: Instant,
}

impl Standby {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            claim: Repeating::new(CLAIM_EVERY, now + CLAIM_EVERY),
            renewal: (String::new(), now),
            is_overdue: false,
            read: Repeating::new(READ_EVERY, now),
            reads_since_sync: 0,
            read_sent_at: now,
            progress: None,
            unconfirmed: None,
            distrusted_until: now,
            agreed_at: now,
            other_name: None,
            find_checkpoint: Repeating::new(FIND_EVERY, now),
        }
    }

    pub fn poll(&mut self, name: &str, server: Option<&str>, is_sync_waiting: bool, out: &mut Outbox) {
        if self.claim.take_turn(out) {
            let note = LeaseNote { progress: None, server: server.map(String::from) };
            out.push(Action::ClaimLease { note, overdue: self.is_overdue.then(|| self.renewal.0.clone()) });
        }
        if self.read.take_turn(out) {
            self.read_sent_at = out.now;
            out.push(Action::ReadLease { name: name.into() });
            if is_sync_waiting {
                self.reads_since_sync += 1;
                self.read.set_due(out.now + Duration::from_millis((self.reads_since_sync > EAGER_READS).into()));
            }
        }
    }

    pub fn sync_called(&mut self, now: Instant) {
        self.reads_since_sync = 0;
        self.read.set_due(now);
    }

    /// The lease is still taken. It is overdue once the same renewal has been seen for too long, by our own clock.
    pub fn note_renewal(&mut self, renewal: String, take_over_after: Duration, now: Instant) {
        self.claim.answered();
        if renewal != self.renewal.0 {
            self.renewal = (renewal, now);
        }
        // A daemon of another MySQL server is not ours to replace in a hurry.
        let limit = if self.other_name.is_some() { LEASE_LIFETIME } else { take_over_after };
        // A lease that names no renewal can only expire.
        self.is_overdue = !self.renewal.0.is_empty() && now >= self.renewal.1 + limit;
        if self.is_overdue {
            self.claim.set_due(now);
        }
    }

    /// Compares the holder's MySQL server with ours; each is `None` if unknown. Returns whether it is now clear whose
    /// standby we are.
    pub fn compare_servers(&mut self, base_name: &str, ours: Option<&str>, theirs: Option<&str>, now: Instant) -> bool {
        self.other_name = match (ours, theirs) {
            (Some(ours), Some(theirs)) if ours != theirs => Some(format!("{base_name}@{ours}")),
            _ => None,
        };
        if self.other_name.is_none() {
            self.agreed_at = now;
        }
        ours.is_some() && theirs.is_some() || now > self.began + COMPARISON_TIMEOUT
    }

    /// The name to run under, while the active daemon reads another MySQL server.
    pub fn other_name(&self) -> Option<&str> {
        self.other_name.as_deref()
    }

    /// Whether that has lasted too long for a failover.
    pub fn has_collided_for_good(&self, now: Instant) -> bool {
        self.other_name.is_some() && now > self.agreed_at + FAILOVER
    }

    pub fn find_checkpoint(&mut self, name: &str, out: &mut Outbox) {
        if self.find_checkpoint.take_turn(out) {
            out.push(Action::FindCheckpoint { name: name.into() });
        }
    }

    pub fn checkpoint_found(&mut self) {
        self.find_checkpoint.answered();
    }

    pub fn lease_read(&mut self, note: LeaseNote, now: Instant) {
        self.read.answered();
        let Some(progress) = note.progress.filter(|_| now >= self.distrusted_until) else {
            self.progress = None;
            self.unconfirmed = None;
            return;
        };
        // Under load each is ahead of the last end of the log, so the older one must stay in order to be confirmed.
        self.unconfirmed.get_or_insert(Unconfirmed { progress, asked_at: self.read_sent_at, answered_at: now });
    }

    /// Holds the progress last read against the end of our log. Returns whether it takes a later end to tell.
    pub fn confirm_progress(&mut self, log_end: &LogEnd) -> bool {
        self.progress.take_if(|(progress, _)| !log_end.point.reaches(progress));
        match self.unconfirmed.take() {
            Some(read) if log_end.point.reaches(&read.progress) => self.progress = Some((read.progress, read.asked_at)),
            Some(read) if log_end.asked > read.answered_at => self.progress = None,
            undecided => self.unconfirmed = undecided,
        }
        self.unconfirmed.is_some()
    }

    /// The moment that the progress speaks for.
    pub fn progress_checked_at(&self, log_end: &LogEnd) -> Option<Instant> {
        self.progress.as_ref().map(|(_, asked_at)| log_end.asked.min(*asked_at))
    }

    /// The log has a gap, so the lease's progress is void until the active daemon notices too.
    pub fn distrust_progress(&mut self, now: Instant) {
        self.progress = None;
        self.unconfirmed = None;
        self.distrusted_until = now + NOTICE_TIME;
    }

    pub fn progress(&self) -> Option<&Point> {
        self.progress.as_ref().filter(|_| self.other_name.is_none()).map(|(progress, _)| progress)
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        self.claim.has_hung(now)
    }
}

/// The last few times that another daemon took the lease from this one.
#[derive(Default)]
pub struct LeaseLosses(Vec<Instant>);

impl LeaseLosses {
    pub fn add(&mut self, now: Instant) {
        self.0.insert(0, now);
        self.0.truncate(4);
    }

    /// How long a standby lets the lease go unrenewed. It doubles for a while with each loss, so that two daemons on a
    /// slow host do not keep taking it from each other.
    pub fn take_over_after(&self, now: Instant) -> Duration {
        let recent = self.0.iter().filter(|at| now < **at + REMEMBER_LOSSES_FOR).count();
        LEASE_LIFETIME.min(TAKE_OVER_AFTER * (1 << recent))
    }
}
