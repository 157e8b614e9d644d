//! The checks that hold the rules against the keys that are cached.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Report, rows};
use crate::cache::{Cache, Lifetime, inspect, topology};
use crate::commands::census::Census;
use crate::commands::families::Family;
use crate::commands::output::{count, some_of};
use crate::commands::sample::{Aim, Fitting, Limits, Sampler, listed_keys};
use crate::config::Settings;
use crate::error::Result;
use crate::model::printable;
use crate::mysql::schema::Schema;
use crate::plan::Sweeps;
use crate::rules::{Invalidation, KeyShapes, Rule};

const SCAN: Limits = Limits { kept: 100, looked_at: 100_000, time: Duration::from_secs(5), aim: Aim::Check };
const SCAN_ELSEWHERE: Limits = Limits { kept: 1, looked_at: 20_000, time: Duration::from_secs(1), aim: Aim::Examples };
const MOST_DATABASES: usize = 16;
/// Sets of one rule that are opened, and members of each.
const MOST_SETS: usize = 10;
const SPARED_REMEDY: &str = "If it is not cached data, list it in UNSTALE_PROTECT. If it is, give it a TTL or add \
    \"type\": \"set\" (or list, zset, stream) to the rule. Reading a key's type and TTL needs +type +pttl in the ACL";

pub async fn check(
    settings: &Settings,
    cache: &Cache,
    schema: &Schema,
    shapes: &KeyShapes,
    report: &mut Report,
) -> Result<()> {
    let rules = &settings.rules;
    let sampler = Sampler { settings, cache, shapes, wanted: &Sweeps::of_all_keys(rules, rules.ids()) };
    let tables = schema.tables().map(|(name, _)| name.table.to_lowercase()).collect();
    let Census { mut sample, uncovered, .. } = Census::take(&sampler, SCAN, tables).await?;
    (report.sampled_keys, report.sampled_all_keys) = (Some(sample.seen), sample.is_whole);
    sample.by_rule.values_mut().for_each(|fitting| fitting.keys.retain(|key| !settings.protect.matches(key)));
    let given = rows::check(settings, cache, schema, &sample.by_rule, report).await?;
    for (id, rule) in rules.iter().enumerate() {
        let fitting = sample.by_rule.remove(&id).unwrap_or_default();
        report.rules[id].fitting_keys = Some(fitting.count);
        if let Some(key) = fitting.spared.as_deref().map(printable) {
            let what = "is a list, set, sorted set or stream without a TTL, which sweeps do not delete";
            report.rule_problem("spared keys", rule, format!("{key:.200} fits it, but {what}. {SPARED_REMEDY}"));
        }
        check_sets(&sampler, rule, &fitting, report).await?;
        // Counters and filters are meant to last, and need not be there yet.
        if rule.kind.caches_rows() {
            report.rules[id].keys_without_ttl = check_lifetimes(cache, rule, &fitting, &given, report).await?;
        }
        if fitting.count == 0 && rule.key.constant().is_none() && (rule.kind.caches_rows() || rule.lists_keys()) {
            check_unused(rule, &uncovered, report);
        }
    }
    if !uncovered.is_empty() && !rules.is_empty() {
        let named =
            some_of(uncovered.iter().map(|family| format!("{:.100} ({})", family.to_string(), family.count)), 8);
        let remedy = "`unstale keys --suggest` finds rules. List keys that are not cached data in UNSTALE_PROTECT";
        report.warning("uncovered keys", format!("no rule covers {named}. {remedy}"));
    }
    check_other_databases(&sampler, report).await
}

fn check_unused(rule: &Rule, uncovered: &[Family], report: &mut Report) {
    let word = rule.key.prefix().trim_matches(|it: char| !it.is_alphanumeric()).as_bytes();
    let mut keys = uncovered.iter().flat_map(|family| family.keys.first());
    match keys.find(|key| !word.is_empty() && key.windows(word.len()).any(|it| it == word)).map(|key| printable(key)) {
        Some(key) => {
            let message = format!("no sampled key fits it, but there is {key:.200}. Check its prefix and filters");
            report.rule_warning("similar keys", rule, message);
        }
        None if uncovered.is_empty() => {}
        None => {
            report.rule_warning("unused rules", rule, "no sampled key fits it. If some are cached, check its prefix")
        }
    }
}

/// Returns how many have no TTL. That is a sign of data, but not in a key that a row gives.
async fn check_lifetimes(
    cache: &Cache,
    rule: &Rule,
    fitting: &Fitting,
    given: &BTreeSet<Vec<u8>>,
    report: &mut Report,
) -> Result<usize> {
    let lifetimes = inspect::lifetimes(cache, fitting.keys.iter().map(Vec::as_slice)).await?;
    if lifetimes.contains(&Lifetime::Unknown) {
        report.warning("redis", "Redis does not report which keys lack a TTL. Run: ACL SETUSER <user> +pttl");
    }
    let endless: Vec<_> = fitting.keys.iter().zip(lifetimes).filter(|(_, it)| *it == Lifetime::Endless).collect();
    let without_row = endless.iter().map(|(key, _)| *key).filter(|key| !given.contains(*key));
    if let Some(key) = rows::with_content(cache, without_row, 1).await?.first() {
        let (tried, key) = (count(fitting.keys.len(), "key"), printable(key));
        let remedy = "If they are not cached data, narrow the rule or list them in UNSTALE_PROTECT";
        let message = format!("no TTL on {} of {tried} tried, and no row maps to {key:.200}. {remedy}", endless.len());
        report.rule_warning("lifetimes", rule, message);
    }
    Ok(endless.len())
}

/// A set of other keys' names needs `members`, and `members` needs such sets.
async fn check_sets(sampler: &Sampler<'_>, rule: &Rule, fitting: &Fitting, report: &mut Report) -> Result<()> {
    let cache = sampler.cache;
    let types = inspect::types(cache, fitting.keys.iter().map(Vec::as_slice)).await?;
    let is_set = |kind: &Option<String>| matches!(kind.as_deref(), Some("set" | "zset"));
    let (sets, others): (Vec<_>, Vec<_>) = fitting.keys.iter().zip(&types).partition(|(_, kind)| is_set(kind));
    let mut listed = BTreeMap::new();
    for (set, _) in sets.iter().take(MOST_SETS) {
        listed.extend(
            listed_keys(cache, rule, set, MOST_SETS).await?.0.into_iter().take(MOST_SETS).map(|key| (key, *set)),
        );
    }
    let lifetimes = inspect::lifetimes(cache, listed.keys().map(Vec::as_slice)).await?;
    let is_cached = |(_, lifetime): &(_, Lifetime)| matches!(lifetime, Lifetime::Endless | Lifetime::Limited);
    let cached: Vec<_> = listed.keys().zip(lifetimes).filter(is_cached).map(|(key, _)| key).collect();
    if rule.lists_keys() {
        if let (Some((key, Some(kind))), true) = (others.first(), sets.is_empty()) {
            let message =
                format!("{:.200} is a {kind}, and lists no keys. Write \"key\" for \"members\"", printable(key));
            report.rule_problem("no sets", rule, message);
        } else if let Some(key) = listed.keys().next().filter(|_| cached.is_empty()).map(|key| printable(key)) {
            let remedy = "If the application puts a prefix before each name, give it as \"prefix\"";
            report.rule_warning(
                "members",
                rule,
                format!("its sets list no cached key, only such as {key:.200}. {remedy}"),
            );
        }
    } else if !cached.is_empty() && matches!(rule.kind.for_key(&[]), Invalidation::Delete { .. }) {
        // A set of the keys of rows is an ordinary cached list.
        let covered =
            sampler.of_keys(&cached).await?.by_rule.into_values().flat_map(|it| it.keys).collect::<BTreeSet<_>>();
        let Some(key) = cached.into_iter().find(|key| !covered.contains(*key) && sampler.settings.may_sweep(key))
        else {
            return Ok(());
        };
        let message = format!(
            "{:.200} lists cached keys such as {:.200}. Deleting the set leaves them cached, where nothing finds them \
             again. Write \"members\" for \"key\"",
            printable(listed[key]),
            printable(key)
        );
        report.rule_problem("sets of keys", rule, message);
    }
    Ok(())
}

async fn check_other_databases(sampler: &Sampler<'_>, report: &mut Report) -> Result<()> {
    let Sampler { settings, cache, shapes, wanted } = *sampler;
    let own = settings.redis.database()?;
    let others = inspect::databases(cache).await?.into_iter().filter(|number| *number != own && !wanted.is_empty());
    for number in others.take(MOST_DATABASES) {
        // An account or a proxy may allow no other database.
        let Ok(cache) = &topology::connect(&settings.redis.in_database(number)?, false).await else { continue };
        let Ok(sample) = Sampler { settings, cache, shapes, wanted }.take(SCAN_ELSEWHERE, |_, _| {}).await else {
            continue;
        };
        if let Some(key) = sample.by_rule.values().find_map(|fitting| fitting.keys.first()).map(|key| printable(key)) {
            report.warning(
                "databases",
                format!(
                    "Redis database {number} has keys of {}, such as {key:.200}, and the daemon deletes only in {own}. \
                     If the application caches there, end UNSTALE_REDIS_URL with /{number}",
                    count(sample.by_rule.len(), "rule")
                ),
            );
        }
    }
    Ok(())
}
