//! The task that reads and writes the lease and the checkpoint, one action at a time.

use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::tasks::Inputs;
use crate::cache::{CheckpointStore, Lease};
use crate::engine::{Action, Input};
use crate::error::Result;
use crate::jobs::Context;
use crate::model::{Claim, Saved};

pub async fn serve(
    context: Rc<Context>,
    name: Rc<str>,
    lease: Rc<Lease>,
    mut actions: UnboundedReceiver<Action>,
    inputs: Inputs,
) {
    let rules = &context.settings.rules;
    let mut store =
        Store { context: &context, name: &name, lease: &lease, checkpoint: CheckpointStore::new(&name, rules) };
    while let Some(action) = actions.recv().await {
        inputs.send_or_fail(if context.settings.dry_run {
            Ok(pretend(&action))
        } else {
            store.carry_out(action).await
        });
    }
}

struct Store<'a> {
    context: &'a Context,
    name: &'a str,
    lease: &'a Lease,
    checkpoint: CheckpointStore,
}

impl Store<'_> {
    async fn carry_out(&mut self, action: Action) -> Result<Input> {
        let Context { cache, colons, settings, .. } = self.context;
        Ok(match action {
            Action::ClaimLease(note) => Input::Claimed(self.lease.claim(cache, &note).await?),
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
            Action::SaveCheckpoint { record, shapes, signatures } => {
                // A replay would not find again the values with a colon from before the checkpoint.
                if colons.save(cache).await? {
                    Input::Saved(self.checkpoint.write(cache, *record, &shapes, &signatures).await?)
                } else {
                    Input::Saved(Saved::NotTaken)
                }
            }
            _ => unreachable!("other actions go to other tasks"),
        })
    }
}

/// A dry run stores nothing. It shows what happens from its start on, and must not follow a real daemon's past.
fn pretend(action: &Action) -> Input {
    match action {
        Action::ClaimLease(_) => Input::Claimed(Claim::Ours { standby_called: false }),
        Action::LoadCheckpoint => Input::CheckpointLoaded(Vec::new()),
        Action::SaveCheckpoint { .. } => Input::Saved(Saved::Everywhere),
        _ => unreachable!("a daemon that always has the lease is never a standby"),
    }
}
