//! Reads Redis's hit rate for the metrics, and its size for the progress of sweeps.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::cache::inspect;
use crate::jobs::Context;

const READ_EVERY: Duration = Duration::from_secs(10);

/// It ends if Redis refuses INFO, or is lost, which other tasks report.
pub async fn follow(context: Rc<Context>) {
    let database = format!("db{}", context.settings.redis.database().unwrap_or_default());
    while let Some(nodes) = inspect::info(&context.cache).await.ok().filter(|nodes| !nodes.is_empty()) {
        let total = |name: &str| nodes.iter().map(|info| info.get(name)?.parse::<u64>().ok()).sum::<Option<u64>>();
        // A sum without one shard would look like a restart.
        if let Some((hits, misses)) = total("keyspace_hits").zip(total("keyspace_misses"))
            && context.cache.is_whole()
        {
            context.counters.set_redis_reads(hits, misses);
        }
        let keys = |info: &BTreeMap<String, String>| {
            info.get(&database)?.strip_prefix("keys=")?.split(',').next()?.parse::<u64>().ok()
        };
        context.counters.sweep_log.note_size(nodes.iter().filter_map(keys).sum());
        tokio::time::sleep(READ_EVERY).await;
    }
}
