//! Finds the rules whose keys another primary's daemon keeps in this Redis too. Such a key may well have no row here.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cache::{Lease, all_checkpoints, since_1970};
use crate::error::Result;
use crate::jobs::Context;
use crate::model::Checkpoint;
use crate::mysql::server::Server;
use crate::mysql::unlogged;
use crate::rules::{Rule, RuleId};

/// A stopped daemon's checkpoint that is older than this is taken for a former primary's.
const ABANDONED: Duration = Duration::from_secs(3600);

pub async fn shared_rules(context: &Context, own: &Server) -> Result<BTreeSet<RuleId>> {
    let (rules, mut shared) = (&context.settings.rules, BTreeSet::new());
    // To a replica, the daemon of its own primary would look like another's.
    if context.queries.run("tables", async |mysql| unlogged::is_replica(mysql).await).await? {
        return Ok(shared);
    }
    let now = since_1970();
    for (name, set, checkpoint) in all_checkpoints(&context.cache).await? {
        // Only the lease tells apart servers with the same id. An old record of our name predates a failover.
        let is_another_primarys = match Lease::new(&name, &set).read(&context.cache).await?.server {
            Some(instance) => instance != *own.instance,
            None => {
                name != context.settings.name
                    && checkpoint.record.position.point.server != own.id
                    && Duration::from_millis(checkpoint.record.written) + ABANDONED > now
            }
        };
        if is_another_primarys {
            shared.extend(rules.ids().filter(|id| has_rule(&checkpoint, &rules[*id])));
        }
    }
    Ok(shared)
}

/// The other primary may have the table in a database of another name, which gives the rule another fingerprint.
fn has_rule(checkpoint: &Checkpoint, rule: &Rule) -> bool {
    let databases: BTreeSet<_> = checkpoint.tables.iter().flatten().map(|(name, _)| &name.database).collect();
    databases.into_iter().chain([&rule.table.0.database]).any(|database| {
        rule.written
            .fingerprints_on(&rule.table.in_database(database))
            .any(|known| checkpoint.rules.contains_key(&known))
    })
}
