//! Decides which name to run under. A daemon stands by only for one that reads the same MySQL server. Beside any other
//! it runs under a substitute name, and goes back to the configured one when their servers agree.

use super::{AfterDisconnect, Engine, Role};
use crate::engine::{Outbox, Resume};
use crate::model::{Checkpoint, LeaseNote};

impl Engine {
    /// `theirs` is the MySQL server that the lease's holder reads.
    pub(super) fn stand_by(&mut self, theirs: Option<&str>, renewal: String, out: &mut Outbox) {
        let take_over_after = self.lease_losses.take_over_after(out.now);
        let Role::Standby(standby) = &mut self.role else { return };
        let is_compared = standby.compare_servers(&self.config.name, self.log_end.instance(out.now), theirs, out.now);
        standby.note_renewal(renewal, take_over_after, out.now);
        match standby.other_name().map(String::from) {
            Some(other) if standby.has_collided_for_good(out.now) => self.run_beside(other, out),
            // If it has run under that name before, the collision is no failover.
            Some(other) if other != self.name => standby.find_checkpoint(&other, out),
            _ if is_compared && !self.health.has_checkpoint => standby.find_checkpoint(&self.name, out),
            _ => {}
        }
    }

    pub(super) fn checkpoint_found(&mut self, name: String, nodes: &[Vec<Checkpoint>], out: &mut Outbox) {
        let Role::Standby(standby) = &mut self.role else { return };
        standby.checkpoint_found();
        if !Resume::new(&self.config.rules, nodes).new.is_empty() {
            return;
        }
        if name == self.name {
            self.health.has_checkpoint = true;
            self.has_run = true;
        } else if standby.other_name() == Some(&name) {
            self.run_beside(name, out);
        }
    }

    fn run_beside(&mut self, name: String, out: &mut Outbox) {
        tracing::warn!(
            name,
            "a daemon with this name reads another MySQL server, so this one runs beside it. Give each server's daemons an UNSTALE_NAME of their own"
        );
        self.rename(name, out);
    }

    /// Goes back to the configured name once its holder reads our server, as it does when a failover is over.
    pub(super) fn check_name(&mut self, theirs: &LeaseNote, out: &mut Outbox) {
        self.connection.name_check.answered();
        if theirs.server.is_some() && theirs.server.as_deref() == self.log_end.instance(out.now) {
            self.rename(self.config.name.clone(), out);
        }
    }

    fn rename(&mut self, name: String, out: &mut Outbox) {
        self.name = name;
        // The checkpoint under that name has been passed meanwhile, or lost.
        self.has_run = true;
        self.disconnect(false, AfterDisconnect::ConnectAt(out.now), out);
    }
}
