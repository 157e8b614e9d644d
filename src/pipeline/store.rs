//! The task that reads and writes the lease and the checkpoint, one action at a time.

use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::tasks::Inputs;
use crate::cache::{CheckpointStore, Lease, WatchStore};
use crate::engine::{Action, Input};
use crate::error::Result;
use crate::jobs::Context;
use crate::model::{Claim, LeaseNote, Saved};

pub async fn serve(
    context: Rc<Context>,
    name: Rc<str>,
    lease: Rc<Lease>,
    mut actions: UnboundedReceiver<Action>,
    inputs: Inputs,
) {
    let rules = &context.settings.rules;
    let mut store = Store {
        context: &context,
        name: &name,
        lease: &lease,
        checkpoint: CheckpointStore::new(&name, rules),
        watches: WatchStore::new(&name, rules, context.settings.watch_for),
    };
    while let Some(action) = actions.recv().await {
        inputs.send_or_fail(if context.settings.dry_run {
            Ok(pretend(&action))
        } else {
            store.carry_out(action).await
        });
    }
}

/// It runs beside the other actions, so that a slow save does not cost the lease.
pub async fn claim(context: Rc<Context>, lease: Rc<Lease>, note: LeaseNote, overdue: Option<String>) -> Result<Input> {
    if context.settings.dry_run {
        return Ok(Input::Claimed(Claim::Ours { standby_called: false }));
    }
    Ok(Input::Claimed(lease.claim(&context.cache, &note, overdue.as_deref()).await?))
}

struct Store<'a> {
    context: &'a Context,
    name: &'a str,
    lease: &'a Lease,
    checkpoint: CheckpointStore,
    watches: WatchStore,
}

impl Store<'_> {
    async fn carry_out(&mut self, action: Action) -> Result<Input> {
        let Context { cache, colons, settings, .. } = self.context;
        Ok(match action {
            Action::ReadLease { name } if name == self.name => {
                Input::LeaseRead { note: self.lease.read(cache).await?, name }
            }
            Action::ReadLease { name } => {
                Input::LeaseRead { note: Lease::new(&name, &settings.rules.fingerprint()).read(cache).await?, name }
            }
            Action::FindCheckpoint { name } => {
                let nodes = CheckpointStore::new(&name, &settings.rules).load(cache, false).await?;
                Input::CheckpointFound { name, nodes }
            }
            Action::LoadCheckpoint => Input::CheckpointLoaded(self.checkpoint.load(cache, true).await?),
            Action::LoadWatches => Input::WatchesLoaded(self.watches.load(cache, &settings.rules).await?),
            Action::SaveCheckpoint { record, shapes, signatures, watches } => {
                // A replay would not find again the values with a colon, or the watched keys, from before the checkpoint.
                let has_watches = self.watches.save(cache, &settings.rules, &watches).await?;
                let mut checkpoint = Saved::NotTaken;
                if has_watches && colons.save(cache).await? {
                    checkpoint = self.checkpoint.write(cache, *record, &shapes, &signatures).await?;
                }
                Input::Saved { checkpoint, has_watches }
            }
            _ => unreachable!("other actions go to other tasks"),
        })
    }
}

/// A dry run stores nothing. It shows what happens from its start on, and must not follow a real daemon's past.
fn pretend(action: &Action) -> Input {
    match action {
        Action::LoadCheckpoint => Input::CheckpointLoaded(Vec::new()),
        Action::LoadWatches => Input::WatchesLoaded(Vec::new()),
        Action::SaveCheckpoint { .. } => Input::Saved { checkpoint: Saved::Everywhere, has_watches: true },
        _ => unreachable!("a daemon that always has the lease is never a standby"),
    }
}
