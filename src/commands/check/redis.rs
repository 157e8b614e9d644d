//! The checks that ask Redis about its policy and the account.

use super::{Report, keys};
use crate::cache::{Cache, access, inspect, topology};
use crate::commands::output::some_of;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::jobs::startup;
use crate::model::Value;
use crate::mysql::schema::Schema;
use crate::rules::{KeyShapes, Rule};

pub async fn check(settings: &Settings, schema: &Schema, mut shapes: KeyShapes, report: &mut Report) -> Result<()> {
    let cache = topology::connect(&settings.redis, false).await?;
    check_server(&cache, report).await?;
    access::problems(&cache, &settings.rules).await?.into_iter().for_each(|problem| report.problem("redis", problem));
    if !settings.watch_for.is_zero()
        && let Some(warning) = access::watch_warning(&cache).await?
    {
        report.warning("redis", warning);
    }
    if settings.index_memory > 0
        && settings.rules.iter().any(|rule| rule.key.has_star())
        && let Some(warning) = access::index_warning(&cache).await
    {
        report.warning("redis", warning);
    }
    for (id, rule) in settings.rules.iter().enumerate() {
        let key = report.rules[id].example_key.take().unwrap_or_else(|| made_up_key(rule));
        if !access::is_allowed(&cache, &key, &[&b"UNLINK"[..], &key]).await? {
            let glob = rule.key.glob();
            report.problem(
                "key access",
                format!("the rule {rule}: the Redis ACL denies access to its keys. Allow them with ACL SETUSER <user> ~{glob} +unlink"),
            );
        }
    }
    // A refusal here leaves the rest worth trying.
    match startup::read_checkpoint(settings, &cache).await {
        Err(Error::Settings(problem)) => report.problem("redis", problem),
        resume => resume?.add_shapes_to(&mut shapes),
    }
    keys::check(settings, &cache, schema, &shapes, report).await?;
    cache.demand_whole()
}

async fn check_server(cache: &Cache, report: &mut Report) -> Result<()> {
    let nodes = inspect::info(cache).await?;
    let version = nodes.first().and_then(|info| match info.get("valkey_version") {
        Some(version) => Some(format!("Valkey {version}")),
        None => info.get("redis_version").cloned(),
    });
    let kind = if cache.is_cluster() { " Cluster" } else { "" };
    report.redis = Some(format!("{}{kind}", version.as_deref().unwrap_or("unknown version")));
    let has = |name: &str, value: &str| nodes.iter().any(|info| info.get(name).is_some_and(|it| it == value));
    if has("role", "slave") {
        report.problem("redis", "UNSTALE_REDIS_URL names a replica. Point it at the primary, or at Sentinel");
    }
    let replicas: Vec<_> = nodes.iter().flatten().filter_map(|(name, facts)| replica_in(name, facts)).collect();
    if !replicas.is_empty() {
        report.warning(
            "redis replicas",
            format!(
                "Redis has replicas: {}. /sync waits for the primary alone, so a read from a replica can get a deleted \
                 value for as long as that replica lags. Read from the primary where you rely on /sync",
                some_of(replicas, 10)
            ),
        );
    }
    if has("maxmemory_policy", "noeviction") {
        report.warning(
            "redis",
            "maxmemory-policy is noeviction, so a full Redis refuses writes, where LRU or LFU would keep the hot keys. \
             If it holds only cache, set maxmemory and run: CONFIG SET maxmemory-policy allkeys-lfu",
        );
    } else if !nodes.iter().any(|info| info.contains_key("maxmemory_policy")) {
        report.warning(
            "redis",
            "Redis does not report its eviction policy. Check that maxmemory-policy is LRU or LFU, or run: \
             ACL SETUSER <user> +info",
        );
    }
    Ok(())
}

/// From a line of INFO such as `slave0:ip=10.0.0.2,port=6379,state=online`.
fn replica_in(name: &str, facts: &str) -> Option<String> {
    name.strip_prefix("slave")?.parse::<u32>().ok()?;
    let fact = |name| facts.split(',').find_map(|fact| fact.strip_prefix(name));
    Some(format!("{}:{}", fact("ip=")?, fact("port=")?))
}

fn made_up_key(rule: &Rule) -> Vec<u8> {
    let value = |name| rule.table.value_of(name, &rule.table.0).unwrap_or(Value::integer("1"));
    rule.key.rendered(&rule.key.names().into_iter().map(value).collect::<Vec<_>>())
}
