//! The checks that ask MySQL: its log, the account, the rules against the schema, and the replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Report;
use crate::commands::output::{count, some_of};
use crate::commands::row::{self, RowKey};
use crate::commands::servers::tables_by_rule;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::jobs::startup::Tables;
use crate::jobs::{TIME_LIMIT, validate};
use crate::model::{Commits, Point, Position, TableName, same_column};
use crate::mysql::binlog::{Binlog, Cursor};
use crate::mysql::schema::{ForeignKey, Schema};
use crate::mysql::{Connection, Endpoint, advice, server, unlogged, visibility};
use crate::rules::{Filter, KeyShapes, Placeholder, Rule, RuleId};

/// Rows and tables that are tried for an example, since some give no key.
const TRIES: usize = 5;
/// A replica has this long to apply what the primary had logged.
const CATCHING_UP: Duration = Duration::from_secs(2);

pub async fn check(
    settings: &Settings,
    examples: usize,
    shapes: &mut KeyShapes,
    report: &mut Report,
) -> Result<Schema> {
    let (rules, mut mysql) = (&settings.rules, Connection::open(&settings.mysql).await?);
    let (major, minor, patch) = mysql.server.version;
    let flavour = if mysql.server.mariadb { "MariaDB " } else { "" };
    report.mysql = Some(format!("{flavour}{major}.{minor}.{patch} at {}", settings.mysql.host_and_port));
    unlogged::problems(&mut mysql, &settings.mysql).await?.into_iter().for_each(|it| report.problem("mysql", it));
    check_stream(&settings.mysql, report).await?;
    advice::warnings(&mut mysql).await?.into_iter().for_each(|warning| report.warning("mysql", warning));
    if let Some(warning) = unlogged::binlog_filter(&mut mysql).await?.warning() {
        report.warning("mysql", warning);
    }
    if settings.lossless_failover && !mysql.server.has_gtids {
        report.warning(
            "mysql",
            "UNSTALE_LOSSLESS_FAILOVER needs GTIDs; without them a failover sweeps every rule. \
             Set gtid_mode = ON and enforce_gtid_consistency = ON",
        );
    }

    let Tables { schema, fit, shapes: found } = Tables::read(settings, &mut mysql).await?;
    *shapes = found;
    let broken = &fit.incomplete() | &fit.blind();
    let tables = tables_by_rule(rules, &schema);
    let problems = validate::rule_problems(settings, &mut mysql, &schema, &rules.ids().collect::<Vec<_>>()).await?;
    problems.into_iter().for_each(|problem| report.problem("rules", problem));
    let logs_cascades = advice::logs_cascades(&mut mysql).await?;
    mysql.close().await;

    let mut session = Connection::read_only(&settings.mysql, TIME_LIMIT).await?;
    for (id, (rule, tables)) in rules.iter().zip(&tables).enumerate() {
        report.rules[id].tables = Some(tables.len());
        if tables.is_empty() && rule.table.exact().is_none() {
            report.rule_warning("tables", rule, "no table matches it yet. Check the name, and the grants");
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
                if !broken.contains(&id) {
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
    Ok(schema)
}

/// Only asking for the log proves that it may be read.
async fn check_stream(endpoint: &Endpoint, report: &mut Report) -> Result<()> {
    let mut mysql = Connection::open(endpoint).await?;
    let log_end = server::log_end(&mut mysql).await.ok();
    let oldest = Point { server: mysql.server.id.clone(), file: "".into(), offset: Point::FILE_START };
    let point = log_end.as_ref().map_or(oldest, |log_end| log_end.point.clone());
    match Binlog::open(endpoint, mysql, &mut Cursor::at(Position { point, created: None, gtids: None }), None).await {
        Err(Error::Settings(problem)) => report.problem("mysql", problem),
        // Why there is no end of the log has been reported.
        Err(error) if log_end.is_some() => report.problem(
            "mysql",
            format!("the binlog cannot be read: {error}. Point UNSTALE_MYSQL_URL at the server itself, not a proxy"),
        ),
        _ => {}
    }
    Ok(())
}

fn check_case(rule: &Rule, tables: &[TableName], schema: &Schema, report: &mut Report) {
    let is_folded = |it: &Placeholder| {
        matches!(
            it.filters.iter().find(|filter| !matches!(filter, Filter::Any | Filter::Replace { .. })),
            Some(
                Filter::Lower
                    | Filter::Upper
                    | Filter::Uuid
                    | Filter::Date(_)
                    | Filter::Bool(..)
                    | Filter::Mod(_)
                    | Filter::Div(_)
            )
        )
    };
    let unfolded = rule.placeholders().filter(|it| rule.lookup.is_none() && !is_folded(it));
    for placeholder in unfolded.flat_map(Placeholder::with_inner).filter(|it| !is_folded(it)) {
        let name = &placeholder.name;
        let collation = tables.iter().find_map(|table| schema.table(table)?.column(name)?.kind.caseless_collation());
        let Some(collation) = collation else { continue };
        let (topic, harm) = if rule.is_bloom() {
            ("letter case in filters", "the filter denies a row that is asked for in another letter case")
        } else {
            ("letter case", "a key that is cached in a letter case other than the row's is never deleted")
        };
        let remedy = format!("Write {{{name}|lower}}, and use lower case in the application too");
        return report.rule_warning(
            topic,
            rule,
            format!("{name} ignores letter case ({collation}), so {harm}. {remedy}"),
        );
    }
}

fn check_cascades(rule: &Rule, tables: &[TableName], schema: &Schema, report: &mut Report) {
    let keys = tables.iter().filter_map(|name| schema.table(name)).flat_map(|table| &table.foreign_keys);
    // The parent's row gives such a key, unless the parent is itself changed by a cascade.
    let is_logged = |key: &&ForeignKey| {
        let is_given = |name: &str| name.starts_with('@') || key.columns.iter().any(|(own, _)| same_column(own, name));
        rule.inputs().into_iter().all(is_given)
            && schema.table(&key.parent).is_some_and(|it| it.foreign_keys.is_empty())
    };
    let parents: BTreeSet<_> = keys.filter(|key| !is_logged(key)).map(|key| &key.parent).collect();
    let Some(first) = parents.first().filter(|_| !rule.is_bloom()) else { return };
    let others = Some(parents.len() - 1).filter(|others| *others > 0);
    let others = others.map(|others| format!(" and {}", count(others, "other table"))).unwrap_or_default();
    report.rule_warning(
        "cascades",
        rule,
        format!(
            "changes to {first}{others} cascade into {} without being logged, so each costs a query, or a sweep \
             if the daemon is over 10 s behind or has just restarted",
            rule.table
        ),
    );
}

async fn example(mysql: &mut Connection, id: RuleId, rule: &Rule, tables: &[TableName]) -> Result<Option<RowKey>> {
    for table in tables.iter().take(TRIES) {
        for inputs in row::select(mysql, (&rule.table, table), &rule.inputs(), &format!("LIMIT {TRIES}"), &[]).await? {
            if let Some(target) = RowKey::all(rule, &row::work_for(mysql, id, rule, &inputs).await?).into_iter().next()
            {
                return Ok(Some(target));
            }
        }
    }
    Ok(None)
}

pub async fn check_replicas(settings: &Settings, report: &mut Report) {
    let mut listed = Vec::new();
    for replica in &settings.replicas {
        match check_replica(settings, replica, report).await {
            Ok(server_id) => listed.push(server_id),
            Err(error) => report.problem(
                "replicas",
                format!("the replica {}: {error}. See UNSTALE_MYSQL_REPLICA_URLS", replica.host_and_port),
            ),
        }
    }
    // What is wrong with the primary has been reported.
    if report.mysql.is_some()
        && let Ok(mut primary) = Connection::open(&settings.mysql).await
    {
        let mut others = server::replicas(&mut primary).await.unwrap_or_default();
        primary.close().await;
        others.retain(|[server_id, ..]| !listed.contains(server_id));
        if !others.is_empty() {
            let name = |[id, host, port]: &[String; 3]| format!("{host}:{port} (server_id {id})");
            report.warning(
                "replicas",
                format!(
                    "MySQL has replicas that UNSTALE_MYSQL_REPLICA_URLS does not list: {}. List those that the \
                     application reads from, or it may cache an old row from one after the deletes",
                    some_of(others.iter().map(name), 12)
                ),
            );
        }
    }
}

/// Returns its `server_id`.
async fn check_replica(settings: &Settings, endpoint: &Endpoint, report: &mut Report) -> Result<String> {
    let mut replica = Connection::open(endpoint).await?;

    // What is wrong with the primary has been reported.
    if report.mysql.is_some()
        && let Ok(mut primary) = Connection::open(&settings.mysql).await
        && let Ok(log_end) = server::log_end(&mut primary).await
    {
        let server = primary.server.clone();
        primary.close().await;
        let mut visible = visibility::on_replica(&mut replica, &server)
            .await
            .map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
        let logged = Commits { point: log_end.point, gtids: log_end.gtids.unwrap_or_default(), anonymous: 0 };
        while !visible.covers(&logged) && log_end.asked.elapsed() < CATCHING_UP {
            tokio::time::sleep(CATCHING_UP / 20).await;
            visible = visibility::on_replica(&mut replica, &server).await?;
        }
        if !visible.covers(&logged) {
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
    let server_id = replica.rows("SELECT @@server_id").await?.pop().unwrap_or_default();
    replica.close().await;
    Ok(server_id)
}
