//! The checks that ask Redis: its policy, the account, and whether the rules fit the keys that are there.

use std::time::Duration;

use super::Report;
use crate::cache::{Cache, Lifetime, access, inspect, topology};
use crate::commands::output::count;
use crate::commands::sample::{Limits, Sample};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::jobs::startup;
use crate::model::{Value, printable};
use crate::plan::Sweeps;
use crate::rules::{KeyShapes, Rule};

const SCAN: Limits = Limits { kept: 50, looked_at: 100_000, time: Duration::from_secs(5), is_census: true };
const SPARED_REMEDY: &str = "If it is no cache, list it in UNSTALE_PROTECT. If it is, give it a TTL or add \
    \"type\": \"set\" (or list, zset, stream) to the rule. Telling a TTL needs +type +pttl in the ACL";

pub async fn check(settings: &Settings, mut shapes: KeyShapes, report: &mut Report) -> Result<()> {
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
                format!("the rule {rule}: Redis bars its keys. Allow them with ACL SETUSER <user> ~{glob} +unlink"),
            );
        }
    }
    // A refusal here leaves the rest worth trying.
    match startup::read_checkpoint(settings, &cache).await {
        Err(Error::Settings(problem)) => report.problem("redis", problem),
        resume => resume?.add_shapes_to(&mut shapes),
    }
    let wanted = Sweeps::of_all_keys(&settings.rules, settings.rules.ids());
    let sample = Sample::take(settings, &cache, &shapes, &wanted, SCAN).await?;
    check_keys(settings, &cache, sample, report).await?;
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
    if has("maxmemory_policy", "noeviction") {
        report.warning(
            "redis",
            "maxmemory-policy is noeviction, so a full Redis refuses writes, where LRU or LFU would keep the hot keys. \
             If it holds only cache, set maxmemory and run: CONFIG SET maxmemory-policy allkeys-lfu",
        );
    } else if !nodes.iter().any(|info| info.contains_key("maxmemory_policy")) {
        report.warning(
            "redis",
            "Redis does not tell its eviction policy. See that maxmemory-policy is LRU or LFU, or run: \
             ACL SETUSER <user> +info",
        );
    }
    Ok(())
}

fn made_up_key(rule: &Rule) -> Vec<u8> {
    let value = |name: &str| rule.table.0.value_of(name).unwrap_or(Value::integer("1"));
    rule.key.rendered(&rule.key.placeholders.iter().map(|it| value(&it.name)).collect::<Vec<_>>())
}

async fn check_keys(settings: &Settings, cache: &Cache, mut sample: Sample, report: &mut Report) -> Result<()> {
    (report.sampled_keys, report.sampled_all_keys) = (Some(sample.seen), sample.is_whole);
    for (id, rule) in settings.rules.iter().enumerate() {
        let mut fitting = sample.by_rule.remove(&id).unwrap_or_default();
        report.rules[id].fitting_keys = Some(fitting.count);
        if let Some(key) = &fitting.spared {
            let key = printable(key);
            report.problem(
                "spared keys",
                format!(
                    "the rule {rule}: {key:.200} fits it, but is a list, set, sorted set or stream without a TTL, which \
                     sweeps spare. {SPARED_REMEDY}"
                ),
            );
        }
        // Counters and filters are meant to last, and need not be there yet.
        if !rule.kind.caches_rows() {
            continue;
        }
        if fitting.count == 0 && !sample.strays.is_empty() && rule.key.constant().is_none() {
            let word = rule.key.prefix().trim_matches(|it: char| !it.is_alphanumeric()).as_bytes();
            let alike =
                sample.strays.iter().find(|key| !word.is_empty() && key.windows(word.len()).any(|it| it == word));
            let hint = alike.map(|key| format!(", but there is {:.200}", printable(key))).unwrap_or_default();
            report.warning(
                "unused rules",
                format!(
                    "the rule {rule}: no sampled key fits it{hint}. Check its prefix, and the URL's database number"
                ),
            );
        }
        fitting.keys.retain(|key| !settings.protect.matches(key));
        let lifetimes = inspect::lifetimes(cache, fitting.keys.iter().map(Vec::as_slice)).await?;
        if lifetimes.contains(&Lifetime::Unknown) {
            report.warning("redis", "Redis does not tell which keys lack a TTL. Run: ACL SETUSER <user> +pttl");
        }
        let endless: Vec<_> = fitting.keys.iter().zip(lifetimes).filter(|(_, it)| *it == Lifetime::Endless).collect();
        report.rules[id].keys_without_ttl = endless.len();
        if let Some((key, _)) = endless.first() {
            report.warning(
                "lifetimes",
                format!(
                    "the rule {rule}: no TTL on {} of {} tried, such as {:.200}. \
                     If they are not cache, narrow the rule or list them in UNSTALE_PROTECT",
                    endless.len(),
                    count(fitting.keys.len(), "key"),
                    printable(key)
                ),
            );
        }
    }
    Ok(())
}
