//! `unstale check`: every problem in one run, each with its remedy. A part that fails hides no other part's findings.

mod keys;
mod mysql;
mod redis;
mod report;
mod rows;

use crate::config::{Environment, Settings};
use crate::observe::logging;
use crate::rules::KeyShapes;
use report::{Report, RuleReport};

/// Whether there is no problem. `problems` are those of the settings.
pub async fn run(environment: &Environment, settings: Settings, problems: Vec<String>, json: bool) -> bool {
    let mut report = Report::default();
    let of_logging = logging::subscriber(environment).err().map(|error| error.to_string());
    problems.into_iter().chain(of_logging).for_each(|problem| report.problem("settings", problem));
    environment.unknown_name_warnings().into_iter().for_each(|warning| report.warning("settings", warning));
    if settings.dry_run {
        report.warning("settings", "UNSTALE_DRY_RUN is on, so the daemon deletes nothing. Unset it to go live");
    }
    report.rules =
        settings.rules.iter().map(|rule| RuleReport { rule: rule.to_string(), ..RuleReport::default() }).collect();

    // An example costs a query, so only rules that will be shown get one.
    let examples = if json { usize::MAX } else { report::MOST_RULES };
    let mut shapes = KeyShapes::unknown(&settings.rules);
    let schema = mysql::check(&settings, examples, &mut shapes, &mut report).await;
    let schema = schema.map_err(|error| report.failure("mysql", "UNSTALE_MYSQL_URL", error)).unwrap_or_default();
    mysql::check_replicas(&settings, &mut report).await;
    if let Err(error) = redis::check(&settings, &schema, shapes, &mut report).await {
        report.failure("redis", "UNSTALE_REDIS_URL", error);
    }
    report.ok = report.problems.is_empty();
    if json {
        super::output::say_json(&report)
    } else {
        report.show()
    }
    report.ok
}
