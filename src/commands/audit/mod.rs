//! `unstale audit`: measures staleness. A key is stale only if it differs from MySQL, and neither side changes for as
//! long as the daemon may take to delete it.

mod bloom;
mod family;
mod neighbours;
mod report;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use super::output::{Progress, count};
use super::row::RowKey;
use super::sample::{Aim, Limits, Sample, Sampler};
use super::servers::{Servers, demand_done, tables_by_rule};
use crate::config::Settings;
use crate::engine::JobReport;
use crate::error::{Error, Result};
use crate::jobs::{Context, delete};
use crate::model::printable;
use crate::mysql::Connection;
use crate::mysql::schema::QUOTING;
use crate::plan::{Speed, Sweeps};
use crate::rate::RateLimiter;
use crate::rules::{KeyShapes, RuleId, Rules, Template};
use family::Family;
use report::{Report, Stale, Tally};
use verdict::{GONE, Verdict};

pub const STALE: &str = "cached and STALE";
const LOOKS_PER_SECOND: u32 = 2000;
/// A row that flips between two values can look the same twice by chance, but hardly this often.
const FURTHER_LOOKS: u32 = 6;
/// What the daemon gets beyond the delay.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The sample is drawn from the keys that a scan meets in this time.
const LONGEST_SCAN: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Only the rules on these tables
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Compare this key, and no sample. May be given several times
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<OsString>,
    /// Delete the stale keys
    #[arg(long)]
    fix: bool,
    /// Print the whole report as JSON
    #[arg(long)]
    pub json: bool,
    /// The most keys to compare for each rule
    #[arg(long, value_name = "KEYS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
}

#[derive(PartialEq)]
struct Look {
    verdict: Verdict,
    /// A hash of what Redis and MySQL held.
    seen: u64,
}

struct Subject<'a> {
    /// Its index among the families.
    family: usize,
    target: RowKey,
    item: Option<bloom::Item<'a>>,
}

struct Auditor<'a> {
    context: &'a Context,
    families: Vec<Family<'a>>,
    rate: RateLimiter,
}

/// Whether no key is stale, as far as any could be compared.
pub async fn run(settings: Settings, options: Options) -> Result<bool> {
    let (report, fixed) = examine(settings, &options).await?;
    if options.json {
        super::output::say_json(&report)
    } else {
        report.show()
    }
    fixed.map(|()| report.ok)
}

/// Whether the key is cached, and if so whether it is right, in words.
pub async fn state_of(settings: Settings, key: &OsStr) -> Result<String> {
    let options = Options { tables: Vec::new(), keys: vec![key.into()], fix: false, json: false, sample: 1000 };
    let (report, _) = examine(settings, &options).await?;
    let cause = report.rules.iter().find_map(|tally| tally.not_compared.keys().next());
    Ok(match (report.stale.first(), cause) {
        (Some(stale), _) => format!("{STALE}: {}", stale.reason),
        _ if report.rules.iter().any(|tally| tally.fresh > 0) => "cached and fresh".into(),
        (_, Some(cause)) => format!("cached, but not compared with MySQL: {cause}"),
        _ if report.rules.iter().any(|tally| tally.elsewhere > 0) => {
            "cached, and its row may be on another primary".into()
        }
        _ => "not cached".into(),
    })
}

/// With how `--fix` went.
async fn examine(settings: Settings, options: &Options) -> Result<(Report, Result<()>)> {
    let mut servers = Servers::connect(settings, &options.tables, options.fix).await?;
    let ids = servers.ids();
    let Servers { context, schema, shapes, .. } = &mut servers;
    let Context { settings, cache, .. } = &*context;
    let (rules, most) = (&settings.rules, options.sample as usize);
    let is_bloom = |id: RuleId| rules[id].is_bloom();

    let mut sample = pick_keys(context, shapes, &ids, options).await?;

    let (groups, tables) = (families(rules, &ids), tables_by_rule(rules, schema));
    let mut mysql = Connection::open(&settings.mysql).await?;
    mysql.run(QUOTING).await?;
    let in_use = groups.iter().filter(|group| group.iter().any(|id| sample.by_rule.contains_key(id)));
    for table in in_use.flatten().flat_map(|id| &tables[*id]).collect::<BTreeSet<_>>() {
        schema.read_unique_keys(&mut mysql, table).await?;
    }
    let server = mysql.server.clone();
    mysql.close().await;
    let colons = context.colons.load(cache).await?;
    let families = groups.iter().map(|ids| Family::new(context, schema, shapes, &tables, ids, &colons)).collect();
    let mut auditor = Auditor { context, families, rate: RateLimiter::new(LOOKS_PER_SECOND) };

    let mut report = Report { sampled_all_keys: sample.is_whole, ..Report::default() };
    let mut subjects = Vec::new();
    for (family, group) in groups.iter().enumerate() {
        report.rules.push(Tally { rules: group.iter().map(|id| rules[*id].to_string()).collect(), ..Tally::default() });
        let fitting = group.iter().filter_map(|id| sample.by_rule.remove(id));
        let keys: BTreeSet<_> = fitting.flat_map(|fitting| fitting.keys).collect();
        let mut keys = Vec::from_iter(keys);
        fastrand::shuffle(&mut keys);
        auditor.families[family].find_hidden_rows(&keys).await?;
        let (first, before) = (group[0], subjects.len());
        for key in keys {
            if subjects.len() - before >= most {
                report.sampled_all_keys = false;
                break;
            }
            if is_bloom(first) {
                let items = bloom::sample(context, schema, &rules[first], &tables[first], most).await?;
                let target = |item| RowKey { key: key.clone(), detail: Some(item) };
                subjects.extend(items.into_iter().map(|(text, item)| Subject {
                    family,
                    target: target(text),
                    item: Some(item),
                }));
            } else {
                let targets = auditor.families[family].targets(key).await?;
                // A hash is read only in part if it is large.
                report.sampled_all_keys &= targets.len() < most.min(500) || targets.len() == 1;
                subjects.extend(targets.into_iter().take(most).map(|target| Subject { family, target, item: None }));
            }
        }
    }

    let stale = auditor.compare(subjects, &mut report).await?;
    let shared = match stale.iter().any(|(_, reason)| reason == GONE) {
        true => neighbours::shared_rules(context, &server).await?,
        false => BTreeSet::new(),
    };
    let mut to_fix = Vec::new();
    for (Subject { family, target, .. }, reason) in stale {
        if reason == GONE && groups[family].iter().any(|id| shared.contains(id)) {
            report.rules[family].elsewhere += 1;
            continue;
        }
        let id = groups[family].iter().copied().find(|id| ids.contains(id)).unwrap_or(groups[family][0]);
        let fix = match options.fix {
            false => None,
            true if settings.protect.matches(&target.key) => Some("protected"),
            true if settings.dry_run => Some("would be deleted"),
            true => {
                to_fix.push((id, target.clone()));
                Some("deleted")
            }
        };
        report.rules[family].stale += 1;
        let (key, part) = (printable(&target.key), target.detail.as_deref().map(printable));
        report.stale.push(Stale { key, part, rule: rules[id].to_string(), reason, fix });
    }
    let fixed = fix(context, &to_fix).await;
    if fixed.is_err() {
        report
            .stale
            .iter_mut()
            .filter(|it| it.fix == Some("deleted"))
            .for_each(|it| it.fix = Some("may not be deleted"));
    }
    if !options.keys.is_empty() {
        report.rules.retain(|tally| !tally.is_empty());
    }
    report.ok = report.stale.is_empty() && fixed.is_ok() && !report.compared_none();
    Ok((report, fixed))
}

/// Those that were asked for, or else a sample.
async fn pick_keys(context: &Context, shapes: &KeyShapes, ids: &BTreeSet<RuleId>, options: &Options) -> Result<Sample> {
    let (settings, cache, rules) = (&*context.settings, &context.cache, &context.settings.rules);
    if !options.keys.is_empty() {
        let keys = options.keys.iter().map(|key| key.as_encoded_bytes());
        let wanted = &Sweeps::of_all_keys(rules, ids.iter().copied());
        let sample = Sampler { settings, cache, shapes, wanted }.of_keys(keys.clone()).await?;
        let fits = |key: &&[u8]| sample.by_rule.values().any(|fitting| fitting.keys.iter().any(|it| it == key));
        return match keys.into_iter().find(|key| !fits(key)) {
            Some(key) => Err(Error::Settings(format!(
                "no rule fits the key {}, so nothing deletes it. `unstale keys --suggest` may find one",
                printable(key)
            ))),
            None => Ok(sample),
        };
    }
    let wanted = &Sweeps::of_all_keys(rules, ids.iter().copied().filter(|id| rules[*id].key.constant().is_none()));
    let limits = Limits { kept: options.sample as usize, looked_at: u64::MAX, time: LONGEST_SCAN, aim: Aim::Sample };
    let mut sample = match wanted.is_empty() {
        true => Sample { is_whole: true, ..Sample::default() },
        false => Sampler { settings, cache, shapes, wanted }.take(limits, |_, _| {}).await?,
    };
    sample.is_whole &= sample.by_rule.values().all(|fitting| fitting.count <= options.sample.into());
    for (id, key) in ids.iter().filter_map(|id| Some((*id, rules[*id].key.constant()?))) {
        sample.by_rule.entry(id).or_default().keys.push(key.into());
    }
    Ok(sample)
}

/// Groups of rules with the same form of key, of which at least one is among `ids`.
fn families(rules: &Rules, ids: &BTreeSet<RuleId>) -> Vec<Vec<RuleId>> {
    let mut by_form = BTreeMap::<_, Vec<_>>::new();
    for (id, rule) in rules.iter().enumerate() {
        let stands_alone =
            !rule.kind.caches_rows() || rule.key.has_star() || rule.placeholders().any(|it| !it.is_column());
        by_form
            .entry((rule.key.glob(), rule.kind.detail().map(Template::glob), stands_alone.then_some(id)))
            .or_default()
            .push(id);
    }
    let mut groups: Vec<_> = by_form.into_values().filter(|group| group.iter().any(|id| ids.contains(id))).collect();
    groups.sort();
    groups
}

/// At the rate of a sweep.
async fn fix(context: &Context, stale: &[(RuleId, RowKey)]) -> Result<()> {
    let list: Vec<_> =
        stale.iter().map(|(id, target)| (*id, target.invalidation(&context.settings.rules[*id]))).collect();
    let mut report = JobReport::default();
    delete::Pacer::new(context, Speed::Full).send(&list, &mut report.refused).await?;
    demand_done(context, &report)
}

impl Auditor<'_> {
    async fn look(&self, subject: &Subject<'_>) -> Result<Look> {
        self.rate.take(1).await;
        match &subject.item {
            Some(item) => item.look(self.context, &subject.target.key).await,
            None => self.families[subject.family].look(&subject.target).await,
        }
    }

    /// Returns the stale ones with the reason, and counts the others.
    async fn compare<'s>(&self, subjects: Vec<Subject<'s>>, report: &mut Report) -> Result<Vec<(Subject<'s>, String)>> {
        let progress = Progress::new("comparing", Some(subjects.len() as u64));
        let mut suspects = Vec::new();
        for (done, subject) in (1..).zip(subjects) {
            match self.look(&subject).await? {
                look @ Look { verdict: Verdict::Stale(_), .. } => suspects.push((subject, look)),
                look => report.rules[subject.family].add(look.verdict),
            }
            progress.show(done, || format!("{}, {} differ", count(done, "key"), suspects.len()));
        }
        drop(progress);

        let wait = LONGEST_WAIT.min(self.context.settings.delays.last().copied().unwrap_or_default()) + GRACE;
        let progress = Progress::new("looking again", Some(FURTHER_LOOKS.into()));
        for round in 0..FURTHER_LOOKS {
            if suspects.is_empty() {
                break;
            }
            tokio::time::sleep(wait / FURTHER_LOOKS).await;
            for (subject, first) in std::mem::take(&mut suspects) {
                let tally = &mut report.rules[subject.family];
                match self.look(&subject).await? {
                    look if look == first => suspects.push((subject, first)),
                    Look { verdict: Verdict::NotCompared(cause), .. } => tally.add(Verdict::NotCompared(cause)),
                    _ => tally.add(Verdict::NotCompared("it changed during the audit".into())),
                }
                progress.show(round.into(), || count(suspects.len(), "key"));
            }
        }
        let reason = |(subject, look): (_, Look)| match look.verdict {
            Verdict::Stale(reason) => Some((subject, reason)),
            _ => None,
        };
        Ok(suspects.into_iter().filter_map(reason).collect())
    }
}
