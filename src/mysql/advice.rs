//! Server settings that the daemon can work with, but that cost sweeps or safety.

use std::collections::BTreeMap;

use super::Connection;
use crate::error::Result;

const LEAST_RETENTION_HOURS: f64 = 24.0;
const RDS_REMEDY: &str = "CALL mysql.rds_set_configuration('binlog retention hours', 72)";
const SWEEPS_ALL: &str = "A daemon that is down for longer sweeps every rule";

/// Each with its remedy.
pub async fn warnings(mysql: &mut Connection) -> Result<Vec<String>> {
    let variables = mysql
        .variables("'basedir', 'binlog_expire_logs_seconds', 'expire_logs_days', 'sync_binlog', 'binlog_row_image'")
        .await?;
    let mut warnings = Vec::from_iter(retention_warning(mysql, &variables).await?);
    if variables.get("sync_binlog").is_some_and(|every| every == "0") {
        warnings.push(
            "sync_binlog is 0, so a crash of the host can lose commits from the binlog before they are read. \
             Run: SET GLOBAL sync_binlog = 1"
                .into(),
        );
    }
    if let Some(image) = variables.get("binlog_row_image").filter(|image| !image.starts_with("FULL")) {
        warnings.push(format!(
            "binlog_row_image is {image}, so the columns that it leaves out cost a query, or a sweep if the daemon is \
             over 10 s behind. Run: SET GLOBAL binlog_row_image = 'FULL'"
        ));
    }
    Ok(warnings)
}

/// Whether the rows that a foreign key changes are in the log, as they are by default from MySQL 9.6 on.
pub async fn logs_cascades(mysql: &mut Connection) -> Result<bool> {
    Ok(mysql.variables("'innodb_native_foreign_keys'").await?.values().any(|native| native == "OFF"))
}

async fn retention_warning(mysql: &mut Connection, variables: &BTreeMap<String, String>) -> Result<Option<String>> {
    // RDS and Aurora purge by a setting of their own, where NULL means as soon as possible.
    let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
    match mysql.rows::<Option<String>>(sql).await {
        Ok(rows) => {
            let hours = rows.into_iter().flatten().find_map(|hours| hours.parse().ok()).unwrap_or(0.0);
            return Ok((hours < LEAST_RETENTION_HOURS)
                .then(|| format!("RDS keeps the binlog for {hours} hours. {SWEEPS_ALL}. Run: {RDS_REMEDY}")));
        }
        Err(error) if error.mysql_code().is_none() => return Err(error),
        Err(_) if variables.get("basedir").is_some_and(|path| path.starts_with("/rdsdbbin")) => {
            return Ok(Some(format!(
                "the account cannot read how long RDS keeps the binlog, which by default is hardly at all. \
                 If CALL mysql.rds_show_configuration shows NULL, run: {RDS_REMEDY}"
            )));
        }
        Err(_) => {}
    }
    let number = |name: &str| variables.get(name)?.parse::<f64>().ok().filter(|number| *number > 0.0);
    let seconds = number("binlog_expire_logs_seconds").or(number("expire_logs_days").map(|days| days * 86400.0));
    // Only servers that count in seconds can keep the log for less than a day.
    Ok(seconds.filter(|seconds| *seconds < LEAST_RETENTION_HOURS * 3600.0).map(|seconds| {
        format!(
            "the binlog is kept for {}. {SWEEPS_ALL}. Run: SET GLOBAL binlog_expire_logs_seconds = 259200",
            humantime::format_duration(std::time::Duration::from_secs(seconds as u64))
        )
    }))
}
