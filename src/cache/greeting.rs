//! Connects to one server, and asks it whether it is part of a Cluster.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::cmd;

use super::address::{Address, Host, dial_failure, place};
use super::slots::Member;
use crate::error::{Error, Result};

/// How long a member's address is tried before its host name is tried too.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Greeting {
    pub host: Host,
    /// The name that its certificate lists.
    pub certified: String,
    pub connection: MultiplexedConnection,
    /// Empty unless it is in a Cluster.
    pub members: Vec<Member>,
}

impl Greeting {
    pub fn shares_a_cluster_with(&self, other: &Self) -> bool {
        self.members.iter().any(|member| other.members.iter().any(|theirs| theirs.id == member.id))
    }
}

pub async fn greet(address: &Address, host: &Host) -> Result<Greeting> {
    greet_as(address, host, &host.0).await
}

/// A member's host name may be the only way to it, or mere metadata that leads nowhere. So both ways are tried.
pub async fn greet_member(address: &Address, member: &Member) -> Result<Greeting> {
    let failures = RefCell::new(Vec::new());
    let try_name = async |(nth, name): (u32, &String)| {
        if nth > 0 {
            tokio::time::sleep(HEAD_START).await;
        }
        let greeting = greet_member_at(address, member, &(name.clone(), member.port)).await;
        greeting.map_err(|error| failures.borrow_mut().push(error))
    };
    match select_ok((0..).zip(&member.names).map(|name| Box::pin(try_name(name)))).await {
        Ok((greeting, _)) => Ok(greeting),
        Err(()) => Err(failures.borrow_mut().swap_remove(0)),
    }
}

async fn greet_member_at(address: &Address, member: &Member, host: &Host) -> Result<Greeting> {
    let mut greeting = greet(address, host).await;
    // Managed Clusters announce addresses, while their certificate lists only a name, often that of the URL.
    let other_names = member.names.iter().chain(address.hosts.iter().map(|(name, _)| name));
    for name in other_names.filter(|name| **name != host.0) {
        if !matches!(&greeting, Err(Error::Settings(problem)) if problem.contains("not valid for name")) {
            break;
        }
        greeting = greet_as(address, host, name).await;
    }
    let greeting = greeting?;
    if greeting.members.iter().any(|found| found.is_myself && found.id == member.id) {
        Ok(greeting)
    } else {
        Err(Error::Redis(format!(
            "the server at {}:{} is not the Cluster node that was expected there",
            host.0, host.1
        )))
    }
}

async fn greet_as(address: &Address, host: &Host, certified: &str) -> Result<Greeting> {
    let failure = |error| match dial_failure(error) {
        Error::Redis(problem) => Error::Redis(format!("{}: {problem}", place(host))),
        error => error,
    };
    let mut connection = address.dial(host, certified, &address.login, None).await.map_err(failure)?;
    let members = match cmd("CLUSTER").arg("NODES").query_async::<String>(&mut connection).await {
        Ok(text) => Member::list(&text, host),
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Vec::new(),
        Err(error) if error.is_connection_dropped() && is_choosy_proxy(address, host, certified).await => {
            return Err(Error::Settings(format!(
                "UNSTALE_REDIS_URL: {} answers PING, but closes the connection on other commands, as twemproxy does. \
                 Such a proxy cannot SCAN. List the Redis servers behind it instead, separated by spaces",
                place(host)
            )));
        }
        Err(error) => return Err(failure(error)),
    };
    if !members.is_empty() && members.iter().all(|member| member.slots.is_empty()) {
        return Err(Error::Redis(format!("{}:{} reports that no Cluster node has slots assigned", host.0, host.1)));
    }
    Ok(Greeting { host: host.clone(), certified: certified.into(), connection, members })
}

/// Whether it does so every time. A Redis that restarts drops a connection too.
async fn is_choosy_proxy(address: &Address, host: &Host, certified: &str) -> bool {
    for _ in 0..3 {
        let Ok(mut connection) = address.dial(host, certified, &address.login, None).await else { return false };
        let answers = cmd("PING").exec_async(&mut connection).await.is_ok();
        let scan = cmd("SCAN").arg(0).arg("COUNT").arg(1).exec_async(&mut connection).await;
        if !answers || !scan.is_err_and(|error| error.is_connection_dropped()) {
            return false;
        }
    }
    true
}
