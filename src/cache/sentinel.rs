//! Asks Sentinel which server is the master.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{RedisResult, cmd};

use super::address::{Address, Host, Login, dial_failure};
use crate::error::{Error, Result};

/// All sentinels are asked at once, and a silent one must not hold up the others' answer.
const SENTINEL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Master {
    /// Rises with each failover.
    pub epoch: u64,
    pub host: Host,
}

/// The master of the latest epoch. A sentinel that is cut off together with the old master goes on naming that one.
pub async fn find_master(address: &Address, name: &str) -> Result<Master> {
    let in_time = async |host| {
        let answer = tokio::time::timeout(SENTINEL_TIMEOUT, ask(address, host, name)).await;
        answer.unwrap_or(Err(Error::Redis("a sentinel does not answer".into())))
    };
    let answers = join_all(address.hosts.iter().map(in_time)).await;
    let votes = |master: &Master| answers.iter().flatten().filter(|other| *other == master).count();
    let best = answers.iter().rev().max_by_key(|answer| answer.as_ref().ok().map(|it| (it.epoch, votes(it))));
    best.cloned().unwrap_or(Err(Error::Redis("no sentinel is listed".into())))
}

async fn ask(address: &Address, host: &Host, name: &str) -> Result<Master> {
    // SENTINEL MASTER has the epoch, but keeps the old address until every replica has followed a failover.
    let query = async |login: &Login| {
        let mut connection = address.dial(host, &host.0, login, None).await?;
        let ask = |question| cmd("SENTINEL").arg(question).arg(name).take();
        let fields: HashMap<String, String> = ask("MASTER").query_async(&mut connection).await?;
        let host: Host = ask("GET-MASTER-ADDR-BY-NAME").query_async(&mut connection).await?;
        RedisResult::Ok((fields, host))
    };
    let answer = match query(&address.sentinel_login).await {
        Err(error) if error.code() == Some("NOAUTH") => query(&Login { database: 0, ..address.login.clone() }).await,
        answer => answer,
    };
    let (fields, host) = answer.map_err(|error| match error.code() {
        Some("ERR" | "NOPERM") if !error.to_string().contains("max number") => Error::Settings(format!(
            "UNSTALE_REDIS_URL: Sentinel knows no master named \"{name}\". List sentinels, use a name from \
             SENTINEL MASTERS, and allow +sentinel|master +sentinel|get-master-addr-by-name"
        )),
        _ => match dial_failure(error) {
            Error::Settings(problem) => Error::Settings(format!(
                "{problem}. This was a sentinel: its own login goes in ?sentinel-username= and sentinel-password="
            )),
            error => error,
        },
    })?;
    let epoch = fields.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok(Master { epoch: epoch.ok_or(Error::Redis("a sentinel's answer lacks the epoch".into()))?, host })
}
