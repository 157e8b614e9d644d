//! `unstale keys`: the families of keys in Redis, and for each the rule that covers it or the one that would.

mod catalogue;
mod evidence;
mod guesses;
mod report;
mod specimens;
mod suggest;
mod words;

use std::time::Duration;

use catalogue::Catalogue;
use report::{Line, Report};
use specimens::Specimens;
use suggest::Suggester;

use super::census::Census;
use super::output::{Progress, count, say_json};
use super::sample::{Aim, Limits, Sampler};
use crate::cache::{inspect, topology};
use crate::config::{Environment, Settings, variables};
use crate::counters::Counters;
use crate::error::Result;
use crate::jobs::QueryPool;
use crate::jobs::startup::{self, Tables};
use crate::model::{Shape, Shapes};
use crate::mysql::Connection;
use crate::plan::Sweeps;
use crate::rules::{Part, Pattern, Rule};

const SCAN: Limits = Limits { kept: 0, looked_at: u64::MAX, time: Duration::from_secs(15), aim: Aim::Census };
/// The largest families without a rule, for which tables are searched.
const MOST_SEARCHED: usize = 5000;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Print the whole list as JSON
    #[arg(long)]
    pub json: bool,
    /// Print a rules file, with a rule for each family of keys that was matched to a table's rows
    #[arg(long, conflicts_with = "json")]
    pub suggest: bool,
    /// Exit with 1 if neither a rule nor UNSTALE_PROTECT covers a family of keys
    #[arg(long)]
    fail_uncovered: bool,
}

pub async fn run(environment: &Environment, settings: Settings, options: Options) -> Result<bool> {
    let (mut mysql, cache) =
        tokio::try_join!(Connection::open(&settings.mysql), topology::connect(&settings.redis, false))?;
    let (rules, catalogue) = (&settings.rules, Catalogue::read(&settings, &mut mysql).await?);
    let mut shapes = Tables::read(&settings, &mut mysql).await?.shapes;
    mysql.close().await;
    if !rules.is_empty() {
        startup::read_checkpoint(&settings, &cache).await?.add_shapes_to(&mut shapes);
    }
    let sampler = Sampler {
        settings: &settings,
        cache: &cache,
        shapes: &shapes,
        wanted: &Sweeps::of_all_keys(rules, rules.ids()),
    };
    let Census { sample, covered, listed, protected, uncovered } =
        Census::take(&sampler, SCAN, catalogue.table_words()).await?;
    let total = inspect::size(&cache).await?.filter(|_| !sample.is_whole).unwrap_or(sample.seen);
    let mut report =
        Report { keys: total, sampled_keys: sample.seen, sampled_all_keys: sample.is_whole, families: Vec::new() };

    let all = covered.len() + listed.len() + protected.len() + uncovered.len();
    let progress = Progress::new("looking at families", Some(all as u64));
    let add = |report: &mut Report, line| {
        report.add(line);
        progress.show(report.families.len() as u64, || format!("{} of {all}", report.families.len()));
    };
    for (id, fitting) in &covered {
        let line = Line::new(
            pattern_of(&rules[*id], &shapes[*id]),
            fitting.count,
            &Specimens::read(&cache, &fitting.keys).await?,
        );
        add(&mut report, Line { rule: Some(rules[*id].to_string()), ..line });
    }
    for (family, rule) in
        listed.iter().map(|(family, id)| (family, Some(*id))).chain(protected.iter().map(|it| (it, None)))
    {
        let line = Line::new(family.to_string(), family.count, &Specimens::read(&cache, &family.keys).await?);
        add(&mut report, Line { rule: rule.map(|id| rules[id].to_string()), protected: rule.is_none(), ..line });
    }
    let queries = QueryPool::new(settings.mysql.clone(), Counters::default());
    let suggester = Suggester::new(&catalogue, &queries, &cache, &uncovered);
    for (place, family) in uncovered.iter().enumerate() {
        let specimens = Specimens::read(&cache, &family.keys).await?;
        let mut line = Line::new(family.to_string(), family.count, &specimens);
        if place < MOST_SEARCHED {
            line.take(suggester.suggest(family, &specimens).await?);
        }
        add(&mut report, line);
    }
    drop(progress);
    cache.demand_whole()?;

    report.families.sort_by(|one, other| (other.count, &one.pattern).cmp(&(one.count, &other.pattern)));
    let mut is_well = !options.fail_uncovered || uncovered.is_empty();
    if options.json {
        say_json(&report);
    } else if options.suggest {
        is_well &= report.show_rules(&environment.parse(&variables::RULES, |text| Ok(text.to_owned()))?);
    } else {
        report.show();
    }
    if options.fail_uncovered && !uncovered.is_empty() {
        note!("No rule covers {}.", count(uncovered.iter().map(|family| family.count).sum::<u64>(), "sampled key"));
    }
    Ok(is_well)
}

/// The rule's template as the patterns of other families are written.
fn pattern_of(rule: &Rule, shapes: &Shapes) -> String {
    let pattern = Pattern::of_rule(rule, shapes, Default::default());
    let piece = |part: &'_ Part| match part {
        Part::Literal(text) => text.clone(),
        Part::Star => "*".into(),
        Part::Placeholder(index) => match pattern.shapes_of(*index) {
            [Shape::Integer] => "{int}".into(),
            [Shape::Uuid] => "{uuid}".into(),
            [Shape::Hex(_)] => "{hex}".into(),
            [Shape::Date | Shape::Layouts(_)] => "{date}".into(),
            _ => "{text}".into(),
        },
    };
    rule.key.parts.iter().map(piece).collect()
}
