//! The engine's outer state machine: connect, stand by or start, be active, and begin again after a failure.
//! `docs/architecture.md` has the diagram.

mod names;

use std::time::{Duration, Instant};

use super::checkpointer::{Checkpointer, RENEW_EVERY, SAVE_EVERY};
use super::health::Health;
use super::log_end::LogEndTracker;
use super::outbox::Repeating;
use super::session::Session;
use super::standby::{LeaseLosses, Standby};
use super::syncs::Syncs;
use super::{Action, Config, Input, Outbox, Resume, Started, Status};
use crate::error::{Error, Result};
use crate::model::{Checkpoint, Claim, LeaseNote, LogEnd, Point, Saved, Topology};
use crate::plan::Reason;
use crate::retry::{Backoff, TIMEOUT};
use crate::rules::KeyShapes;

const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// A daemon that cannot read the binlog for this long lets a standby try. A restart of MySQL is shorter.
const HAND_OVER_AFTER: Duration = Duration::from_secs(15);
/// From a signal to the end, whatever the servers do.
const LONGEST_STOP: Duration = Duration::from_secs(8);

const NAMES_COLLIDE: &str = "the names collide: the active daemon of this name reads another MySQL server. Unless a \
    failover is under way, give each server's daemons an UNSTALE_NAME of their own";

enum Role {
    Disconnected {
        retry_at: Instant,
    },
    /// Until the first claim of the lease is answered.
    Connecting,
    Standby(Box<Standby>),
    /// The lease is ours. A start can take longer than it lasts, so it is renewed meanwhile.
    Starting {
        lease: Repeating,
    },
    Active {
        session: Box<Session>,
        checkpointer: Checkpointer,
    },
    Disconnecting {
        next: AfterDisconnect,
    },
    Stopped,
}

impl Role {
    fn session(&self) -> Option<&Session> {
        if let Self::Active { session, .. } = self { Some(session) } else { None }
    }

    /// Everything before it has had its first delete, from this daemon or from the one that it stands by for.
    fn progress(&self) -> Option<&Point> {
        if let Self::Standby(standby) = self { standby.progress() } else { self.session()?.progress() }
    }
}

enum AfterDisconnect {
    ConnectAt(Instant),
    Exit(Result<()>),
}

/// What lasts as long as the connections to Redis.
struct CacheState {
    began: Instant,
    is_cluster: bool,
    /// Those that failed before there was a session to tell.
    down_shards: Vec<String>,
    review: Repeating,
    /// While it runs under a substitute name: checks whether the holder of the configured name now reads our MySQL.
    name_check: Repeating,
}

impl CacheState {
    fn new(is_cluster: bool, now: Instant) -> Self {
        let repeating = || Repeating::new(REVIEW_EVERY, now + REVIEW_EVERY);
        Self { began: now, is_cluster, down_shards: Vec::new(), review: repeating(), name_check: repeating() }
    }
}

pub struct Engine {
    config: Config,
    role: Role,
    connection: CacheState,
    /// The name of the checkpoint and the lease: the configured one, unless a daemon of another MySQL server holds that.
    name: String,
    backoff: Backoff,
    stop_asked_at: Option<Instant>,
    lease_losses: LeaseLosses,

    log_end: LogEndTracker,
    syncs: Syncs,
    /// Changes have been replicated without being logged, while there was no session to sweep for them.
    has_missed_changes: bool,

    /// The rules have been accepted and had a checkpoint. If Redis has none now, it has been lost.
    has_run: bool,
    /// The settings have been seen to work, so a failure now is an outage, whatever it looks like.
    has_streamed: bool,
    /// From the last session, for when Redis loses them.
    past_shapes: Option<KeyShapes>,

    health: Health,
}

impl Engine {
    pub fn new(config: Config, now: Instant) -> Self {
        Self {
            name: config.name.clone(),
            config,
            role: Role::Disconnected { retry_at: now },
            connection: CacheState::new(false, now),
            backoff: Backoff::default(),
            stop_asked_at: None,
            lease_losses: LeaseLosses::default(),
            log_end: LogEndTracker::new(now),
            syncs: Syncs::default(),
            has_missed_changes: false,
            has_run: false,
            has_streamed: false,
            past_shapes: None,
            health: Health::new(now),
        }
    }

    /// Takes one input, and returns all that is to be done now. The first input is [`Input::Time`].
    pub fn step(&mut self, input: Input, now: Instant) -> Outbox {
        let mut out = Outbox::new(now);
        self.handle(input, &mut out);
        self.poll(&mut out);
        out
    }

    fn handle(&mut self, input: Input, out: &mut Outbox) {
        let now = out.now;
        match (input, &mut self.role) {
            (Input::Time, _) | (_, Role::Stopped) => {}
            (Input::Stop, _) => self.stop(out),
            (Input::Sync { until, rules }, role) => {
                self.syncs.called(rules, until, now);
                self.log_end.hurry(now);
                if let Role::Standby(standby) = role {
                    standby.sync_called(now);
                }
            }
            (Input::LogEnd(Ok(log_end)), _) => self.note_log_end(log_end, now),
            // A standby that could never take over had better say so now.
            (Input::LogEnd(Err(error @ Error::Settings(_))), Role::Standby(_)) if self.log_end.latest().is_none() => {
                self.disconnect(false, AfterDisconnect::Exit(Err(error)), out);
            }
            (Input::LogEnd(Err(error)), _) => self.log_end.failed(&error, now),
            (Input::Replication { server, unlogged }, role) => {
                if self.log_end.note_replication(server, unlogged) {
                    match role {
                        Role::Active { session, .. } => session.owe_all(Reason::LostLog, out),
                        Role::Standby(standby) => standby.distrust_progress(now),
                        _ => self.has_missed_changes = true,
                    }
                }
            }

            (Input::Disconnected, Role::Disconnecting { .. }) => self.disconnected(out),
            (_, Role::Disconnected { .. } | Role::Disconnecting { .. }) => {}
            (Input::Failed(error), _) => self.fail(error, out),
            (Input::Connected { is_cluster }, _) => {
                self.connection = CacheState::new(is_cluster, now);
                self.health.redis_answers();
                out.push(self.claim_without_progress(now));
            }
            (Input::Claimed(claim), _) => self.claimed(claim, out),
            (Input::LeaseRead { name, note }, Role::Standby(standby)) if name == self.name => {
                standby.lease_read(note, now)
            }
            (Input::LeaseRead { name, note }, _) if name != self.name => self.check_name(&note, out),
            (Input::CheckpointFound { name, nodes }, Role::Standby(_)) => self.checkpoint_found(name, &nodes, out),
            (Input::CheckpointLoaded(nodes), Role::Starting { .. }) => self.start_reader(&nodes, out),
            (Input::ShardsDown(shards), role) if !matches!(role, Role::Active { .. }) => {
                self.connection.down_shards = shards
            }
            (Input::Started(started), Role::Starting { .. }) => self.begin_session(*started, out),
            (Input::Saved { checkpoint, has_watches }, Role::Active { session, checkpointer }) => {
                checkpointer.saved();
                if has_watches {
                    session.watches.stored();
                }
                self.saved(checkpoint, out);
            }
            (Input::CacheReviewed { topology: Topology::Changed(reason), .. }, _) => {
                tracing::info!("Redis: {reason}; resuming from the checkpoint that it holds now");
                self.disconnect(false, AfterDisconnect::ConnectAt(now), out);
            }
            (input, role) => {
                if matches!(input, Input::CacheReviewed { .. }) {
                    self.connection.review.answered();
                }
                if let Role::Active { session, .. } = role {
                    session.handle(input, out);
                }
            }
        }
    }

    fn poll(&mut self, out: &mut Outbox) {
        if self
            .stop_asked_at
            .is_some_and(|at| !matches!(self.role, Role::Stopped) && out.is_due_else_wake(at + LONGEST_STOP))
        {
            self.exit(Ok(()), out);
        }
        let now = out.now;
        let is_sync_waiting = self.syncs.is_waiting(now);
        if let (Role::Standby(standby), Some(log_end)) = (&mut self.role, self.log_end.latest())
            && standby.confirm_progress(log_end)
            && is_sync_waiting
        {
            self.log_end.hurry(now);
        }
        let checked_at = match &self.role {
            Role::Active { session, .. } => Some(session.log_checked_at()),
            Role::Standby(standby) => self.log_end.latest().and_then(|latest| standby.progress_checked_at(latest)),
            _ => None,
        };
        if let (Some(progress), Some(checked_at)) = (self.role.progress(), checked_at)
            && let Some(until) = self.syncs.first_deletes.advance(progress, checked_at)
        {
            out.push(Action::CaughtUp(until));
        }
        if let Some(session) = self.role.session() {
            self.syncs.advance_by_rules(session, out);
        }
        match &mut self.role {
            Role::Stopped => return,
            Role::Connecting | Role::Disconnecting { .. } => {}
            Role::Disconnected { retry_at } => {
                if out.is_due_else_wake(*retry_at) {
                    self.role = Role::Connecting;
                    self.connection = CacheState::new(false, now);
                    out.push(Action::Connect { name: self.name.clone(), checks_access: !self.has_streamed });
                }
            }
            Role::Standby(standby) => {
                standby.poll(&self.name, self.log_end.instance(now), is_sync_waiting, out);
                self.review_connection(out);
            }
            Role::Starting { lease } => {
                if lease.take_turn(out) {
                    out.push(self.claim_without_progress(now));
                }
            }
            Role::Active { .. } => {
                self.review_connection(out);
                self.poll_active(out);
            }
        }
        self.log_end.poll(out);
    }

    fn poll_active(&mut self, out: &mut Outbox) {
        let Role::Active { session, checkpointer } = &mut self.role else { return };
        let now = out.now;
        let has_standby = checkpointer.has_standby(now);
        session.poll(out);
        if let Some(asked_at) = self.stop_asked_at {
            let can_drain = self.config.delays.first().is_none_or(|delay| *delay < self.config.longest_drain);
            if !can_drain
                || has_standby
                || session.is_idle()
                || out.is_due_else_wake(asked_at + self.config.longest_drain)
            {
                checkpointer.end();
            }
        }
        checkpointer.poll(session.progress(), self.log_end.instance(now), out);
        if checkpointer.has_ended() {
            self.disconnect(true, AfterDisconnect::Exit(Ok(())), out);
        } else if has_standby && session.stream_failed_at().is_some_and(|at| out.is_due_else_wake(at + HAND_OVER_AFTER))
        {
            tracing::warn!("this daemon cannot read the binlog, so it lets a standby take over");
            self.health.start_failure = session.stream_failure();
            // Long enough for the standby to call.
            self.disconnect(true, AfterDisconnect::ConnectAt(now + SAVE_EVERY), out);
        }
    }

    fn review_connection(&mut self, out: &mut Outbox) {
        if self.connection.review.take_turn(out) {
            let refused = self.role.session().map_or(Vec::new(), |session| session.owed().refused_commands());
            out.push(Action::ReviewCache { refused });
        }
        if self.name != self.config.name && self.connection.name_check.take_turn(out) {
            out.push(Action::ReadLease { name: self.config.name.clone() });
        }
    }

    fn note_log_end(&mut self, log_end: LogEnd, now: Instant) {
        let is_too_early = self.syncs.note_log_end(&log_end, now);
        if let Role::Active { session, .. } = &mut self.role {
            session.note_log_end(&log_end);
        }
        self.log_end.answered(log_end);
        if is_too_early {
            self.log_end.hurry(now);
        }
    }

    fn claim_without_progress(&self, now: Instant) -> Action {
        let note = LeaseNote { progress: None, server: self.log_end.instance(now).map(String::from) };
        Action::ClaimLease { note, overdue: None }
    }

    fn claimed(&mut self, claim: Claim, out: &mut Outbox) {
        let now = out.now;
        match (claim, &mut self.role) {
            (Claim::Ours { standby_called }, Role::Active { session, checkpointer }) => {
                checkpointer.renewed(standby_called, session, self.log_end.replication_mark(), out);
            }
            (Claim::Ours { .. }, Role::Starting { lease }) => lease.answered(),
            (Claim::Ours { .. }, role) => {
                if matches!(role, Role::Standby(_)) {
                    tracing::info!("taking over");
                }
                self.health.is_standby = false;
                self.role = Role::Starting { lease: Repeating::new(RENEW_EVERY, now + RENEW_EVERY) };
                out.push(Action::LoadCheckpoint);
            }
            (Claim::Taken { .. }, Role::Starting { .. } | Role::Active { .. }) => {
                self.lease_losses.add(now);
                self.disconnect(false, AfterDisconnect::ConnectAt(now), out);
            }
            (Claim::Taken { server, renewal }, Role::Standby(_)) => self.stand_by(server.as_deref(), renewal, out),
            (Claim::Taken { server, renewal }, _) => {
                tracing::info!("another daemon holds the lease; standing by");
                self.role = Role::Standby(Standby::new(now).into());
                out.push(Action::FollowSchema);
                self.health.is_standby = true;
                self.health.has_checkpoint = false;
                self.health.start_failure = None;
                // The active daemon sweeps for those.
                self.has_missed_changes = false;
                self.stand_by(server.as_deref(), renewal, out);
            }
        }
    }

    fn start_reader(&mut self, nodes: &[Vec<Checkpoint>], out: &mut Outbox) {
        let mut resume = Resume::new(&self.config.rules, nodes);
        if self.has_run {
            resume.owed.append(&mut resume.new);
        }
        self.health.has_checkpoint = resume.new.is_empty() && resume.from.is_some();
        out.push(Action::StartReader(resume.into()));
    }

    fn begin_session(&mut self, started: Started, out: &mut Outbox) {
        let Role::Starting { lease } = &mut self.role else { return };
        let mut session = Box::new(Session::new(&self.config, started, self.connection.is_cluster, out));
        session.handle(Input::ShardsDown(std::mem::take(&mut self.connection.down_shards)), out);
        if let Some(past) = &self.past_shapes {
            session.shapes.add_all(past);
        }
        if std::mem::take(&mut self.has_missed_changes) {
            session.owe_all(Reason::LostLog, out);
        }
        // A renewal may be under way.
        let lease = std::mem::replace(lease, Repeating::new(RENEW_EVERY, out.now));
        self.role = Role::Active { session, checkpointer: Checkpointer::new(lease, out.now) };
        self.has_run = true;
        self.has_streamed = true;
        self.health.start_failure = None;
    }

    fn saved(&mut self, saved: Saved, out: &mut Outbox) {
        let now = out.now;
        match saved {
            Saved::Everywhere => self.health.note_saved(now),
            Saved::NotTaken => self.health.note_unsaved(now),
            Saved::Conflict => {
                tracing::warn!("the checkpoint in Redis is not the one last written; resuming from the one in Redis");
                let retry_at = now + self.backoff.next_pause();
                self.disconnect(false, AfterDisconnect::ConnectAt(retry_at), out);
            }
        }
    }

    fn fail(&mut self, error: Error, out: &mut Outbox) {
        // A standby may well reach MySQL. Redis's trouble is no reason to hand over: the lease lapses if it lasts.
        let releases_lease = !matches!(error, Error::Redis(_));
        if matches!(error, Error::Settings(_)) && !self.has_streamed {
            return self.disconnect(releases_lease, AfterDisconnect::Exit(Err(error)), out);
        }
        // Until Redis has been reached, even a fault in the settings is on its side.
        if matches!(error, Error::Redis(_)) || matches!(self.role, Role::Connecting) {
            self.health.redis_failed(&error);
        } else {
            self.health.start_failure = Some(error.to_string());
        }
        if out.now > self.connection.began + TIMEOUT {
            self.backoff.reset();
        }
        let retry_at = self.backoff.after(&error, out.now);
        self.disconnect(releases_lease, AfterDisconnect::ConnectAt(retry_at), out);
    }

    fn stop(&mut self, out: &mut Outbox) {
        self.stop_asked_at.get_or_insert(out.now);
        match &mut self.role {
            Role::Active { session, .. } => session.stop_reading(),
            Role::Disconnecting { .. } => {}
            _ => self.disconnect(true, AfterDisconnect::Exit(Ok(())), out),
        }
    }

    fn disconnect(&mut self, releases_lease: bool, next: AfterDisconnect, out: &mut Outbox) {
        if let Role::Active { session, .. } = std::mem::replace(&mut self.role, Role::Disconnecting { next }) {
            self.past_shapes = Some(session.shapes);
        }
        out.push(Action::Disconnect { releases_lease: releases_lease || self.stop_asked_at.is_some() });
    }

    fn disconnected(&mut self, out: &mut Outbox) {
        match std::mem::replace(&mut self.role, Role::Stopped) {
            Role::Disconnecting { next: AfterDisconnect::Exit(result) } => self.exit(result, out),
            Role::Disconnecting { next: AfterDisconnect::ConnectAt(retry_at) } if self.stop_asked_at.is_none() => {
                self.role = Role::Disconnected { retry_at };
            }
            _ => self.exit(Ok(()), out),
        }
    }

    fn exit(&mut self, result: Result<()>, out: &mut Outbox) {
        self.role = Role::Stopped;
        out.push(Action::Exit(result));
    }

    pub fn status(&self, now: Instant) -> Status {
        let session = self.role.session();
        let obstacle = match &self.role {
            Role::Standby(standby) => standby.other_name().map(|_| NAMES_COLLIDE),
            Role::Active { .. } => None,
            _ => Some("it is not reading the binlog yet"),
        };
        let mut status = Status {
            name: self.config.name.clone(),
            position: self.role.progress().map(ToString::to_string),
            rules: self.config.rules.len(),
            hung_task: self.hung_task(now),
            ..self.health.status(session, self.log_end.failure.as_ref(), obstacle, now)
        };
        if !self.health.is_standby {
            let behind = self.syncs.first_deletes.lag(session.and_then(Session::backlog_since), now);
            status.lag_seconds = behind.max(self.log_end.silence(now)).as_secs_f64();
        }
        if let Some(session) = session {
            session.describe(&mut status, now);
        }
        status
    }

    fn hung_task(&self, now: Instant) -> Option<&'static str> {
        match &self.role {
            _ if self.log_end.has_hung(now) => Some("log probe"),
            Role::Standby(standby) if standby.has_hung(now) => Some("standby"),
            Role::Active { checkpointer, .. } if checkpointer.has_hung(now) => Some("checkpoint"),
            Role::Active { session, .. } => session.hung_task(now),
            _ => None,
        }
    }
}
