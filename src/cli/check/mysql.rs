//! The checks that ask MySQL: its log, the account, the rules against the schema, and the replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Report;
use crate::cli::output::count;
use crate::cli::row::{self, Target};
use crate::cli::servers::tables_by_rule;
use crate::config::Settings;
use crate::daemon::vet;
use crate::error::{Error, Result};
use crate::invalidate::TIME_LIMIT;
use crate::mysql::binlog::{Binlog, Cursor};
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, Endpoint, Mark, Point, Position};
use crate::plan::Survey;
use crate::rules::{Action, Filter, Placeholder, Rule, RuleId, TableName};

/// Rows and tables that are tried for an example, since some give no key.
const TRIES: usize = 5;
/// A replica has this long to apply what the primary had logged.
const CATCHING_UP: Duration = Duration::from_secs(2);

pub async fn check(settings: &Settings, examples: usize, survey: &mut Survey, report: &mut Report) -> Result<()> {
    let (rules, mut mysql) = (&settings.rules, Connection::open(&settings.mysql).await?);
    let (major, minor, patch) = mysql.server.version;
    let flavour = if mysql.server.mariadb { "MariaDB " } else { "" };
    report.mysql = Some(format!("{flavour}{major}.{minor}.{patch} at {}", settings.mysql.host_and_port));
    mysql.logging_problems(&settings.mysql).await?.into_iter().for_each(|it| report.problem("mysql", it));
    check_stream(&settings.mysql, report).await?;
    mysql.logging_warnings().await?.into_iter().for_each(|warning| report.warning("mysql", warning));
    if let Some(warning) = mysql.binlog_filter().await?.warning() {
        report.warning("mysql", warning);
    }
    if settings.lossless_failover && !mysql.server.has_gtids {
        report.warning(
            "mysql",
            "UNSTALE_LOSSLESS_FAILOVER needs GTIDs; without them a failover sweeps every rule. \
             Set gtid_mode = ON and enforce_gtid_consistency = ON",
        );
    }

    let schema = Schema::load(&mut mysql, rules).await?;
    *survey = vet::survey(settings, &schema).await?;
    let tables = tables_by_rule(rules, &schema);
    let problems = vet::rule_problems(settings, &mut mysql, &schema, &rules.ids().collect::<Vec<_>>()).await?;
    problems.into_iter().for_each(|problem| report.problem("rules", problem));
    let logs_cascades = mysql.logs_cascades().await?;
    mysql.close().await;

    let mut session = Connection::read_only(&settings.mysql, TIME_LIMIT).await?;
    for (id, (rule, tables)) in rules.iter().zip(&tables).enumerate() {
        report.rules[id].tables = Some(tables.len());
        if tables.is_empty() && rule.table.exact().is_none() {
            report
                .warning("rules", format!("the rule {rule}: no table matches it yet. Check the name, and the grants"));
        }
        check_case(rule, tables, &schema, report);
        if !logs_cascades {
            check_cascades(rule, tables, &schema, report);
        }
        if id >= examples {
            continue;
        }
        match example(&mut session, id, rule, tables).await {
            Ok(Some(target)) => {
                report.rules[id].example = Some(target.to_string());
                report.rules[id].example_key = Some(target.key);
            }
            Ok(None) => {}
            Err(error) => {
                if survey.broken().all(|broken| broken != id) {
                    report.warning("rules", format!("the rule {rule}: trying it on a real row failed: {error}"));
                }
                // The failure may have left the session in the middle of a result.
                if error.mysql_code().is_none() {
                    session = Connection::read_only(&settings.mysql, TIME_LIMIT).await?;
                }
            }
        }
    }
    session.close().await;
    Ok(())
}

/// Only asking for the log proves that it may be read.
async fn check_stream(endpoint: &Endpoint, report: &mut Report) -> Result<()> {
    let mut mysql = Connection::open(endpoint).await?;
    let head = mysql.head().await.ok();
    let oldest = Point { server: mysql.server.id.clone(), file: "".into(), offset: 4 };
    let point = head.as_ref().map_or(oldest, |head| head.point.clone());
    match Binlog::open(endpoint, mysql, &mut Cursor::at(Position { point, created: None, gtids: None }), None).await {
        Err(Error::Settings(problem)) => report.problem("mysql", problem),
        // Why there is no head has been reported.
        Err(error) if head.is_some() => report.problem(
            "mysql",
            format!("the binlog cannot be read: {error}. Point UNSTALE_MYSQL_URL at the server itself, not a proxy"),
        ),
        _ => {}
    }
    Ok(())
}

fn check_case(rule: &Rule, tables: &[TableName], schema: &Schema, report: &mut Report) {
    let is_folded = |it: &Placeholder| {
        matches!(it.filters.iter().find(|filter| **filter != Filter::Any), Some(Filter::Lower | Filter::Upper))
    };
    for placeholder in rule.placeholders().filter(|it| rule.lookup.is_none() && !is_folded(it)) {
        let name = &placeholder.name;
        let collation = tables.iter().find_map(|table| schema.table(table)?.column(name)?.kind.caseless_collation());
        let Some(collation) = collation else { continue };
        let harm = match rule.action {
            Action::Bloom(_) => "the filter denies a row that is asked for in another case",
            _ => "a key that is cached in another case than the row's is never deleted",
        };
        report.warning(
            "letter case",
            format!(
                "the rule {rule}: {name} ignores letter case ({collation}), so {harm}. \
                 Write {{{name}|lower}}, and lower the case in the application too"
            ),
        );
    }
}

fn check_cascades(rule: &Rule, tables: &[TableName], schema: &Schema, report: &mut Report) {
    let keys = tables.iter().filter_map(|name| schema.table(name)).flat_map(|table| &table.foreign_keys);
    let parents: BTreeSet<_> = keys.map(|key| &key.parent).collect();
    let Some(first) = parents.first().filter(|_| !matches!(rule.action, Action::Bloom(_))) else { return };
    let others = Some(parents.len() - 1).filter(|others| *others > 0);
    let others = others.map(|others| format!(" and {}", count(others, "other table"))).unwrap_or_default();
    report.warning(
        "cascades",
        format!(
            "changes to {first}{others} cascade into {} without being logged, so they can cost a sweep. \
             If they are frequent, change the child rows first, in the same transaction",
            rule.table
        ),
    );
}

async fn example(mysql: &mut Connection, id: RuleId, rule: &Rule, tables: &[TableName]) -> Result<Option<Target>> {
    for table in tables.iter().take(TRIES) {
        for inputs in row::select(mysql, table, &rule.inputs(), &format!("LIMIT {TRIES}"), &[]).await? {
            if let Some(target) = Target::all(rule, &row::work_for(mysql, id, rule, &inputs).await?).into_iter().next()
            {
                return Ok(Some(target));
            }
        }
    }
    Ok(None)
}

pub async fn check_replica(settings: &Settings, endpoint: &Endpoint, report: &mut Report) -> Result<()> {
    let mut replica = Connection::open(endpoint).await?;

    // What is wrong with the primary has been reported.
    if report.mysql.is_some()
        && let Ok(mut primary) = Connection::open(&settings.mysql).await
        && let Ok(head) = primary.head().await
    {
        let server = primary.server.clone();
        primary.close().await;
        let mut sight =
            replica.applied(&server).await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
        let mark = Mark { point: head.point, gtids: head.gtids.unwrap_or_default(), anonymous: 0 };
        while !sight.covers(&mark) && head.asked.elapsed() < CATCHING_UP {
            tokio::time::sleep(CATCHING_UP / 20).await;
            sight = replica.applied(&server).await?;
        }
        if !sight.covers(&mark) {
            report.warning(
                "replicas",
                format!(
                    "the replica {} is over {CATCHING_UP:?} behind, stopped, or follows another primary, and second \
                     deletes wait for it. Run on it: SHOW REPLICA STATUS",
                    endpoint.host_and_port
                ),
            );
        }
    }
    replica.close().await;
    Ok(())
}
