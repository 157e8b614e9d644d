//! Has each node of Redis name the keys that are written, on connections of their own.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{PushInfo, PushKind, RedisError, Value, cmd};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::Cache;
use super::address::{Address, Host};
use crate::error::{Error, Result};
use crate::rules::Rules;

pub const CHANNEL: &str = "__redis__:invalidate";
/// Redis holds each write against every prefix.
const MOST_PREFIXES: usize = 16;
const PING_EVERY: Duration = Duration::from_secs(1);

/// Calls `started` once every node is tracking, and then `written` with each message. Returns when one connection fails:
/// with [`Error::Settings`] if Redis refuses.
pub async fn follow(
    cache: &Cache,
    rules: &Rules,
    started: impl FnOnce(),
    written: impl Fn(Vec<Vec<u8>>),
) -> Result<Infallible> {
    let address = cache.endpoint.address()?;
    let prefixes = prefixes(rules.iter().filter(|rule| rule.kind.caches_rows()).map(|rule| rule.key.prefix()));
    let (sender, mut pushes) = unbounded_channel();
    let nodes = cache.nodes.iter().filter(|node| !node.is_down());
    let mut connections =
        try_join_all(nodes.map(|node| subscribe(&address, &node.route, &prefixes, sender.clone()))).await?;
    started();
    let listen = async {
        while let Some(PushInfo { kind, data }) = pushes.recv().await {
            match (kind, data.into_iter().next()) {
                (PushKind::Disconnection, _) => break,
                // After a flush there is no list, and no value either.
                (PushKind::Invalidate, Some(Value::Array(keys))) => {
                    written(keys.into_iter().filter_map(bytes).collect())
                }
                _ => {}
            }
        }
        Err(Error::Redis("the connection for tracking closed".into()))
    };
    // Silence may also be a connection that has died.
    let ping = async {
        loop {
            tokio::time::sleep(PING_EVERY).await;
            for connection in &mut connections {
                connection.subscribe(CHANNEL).await.map_err(failure)?;
            }
        }
    };
    tokio::select! {
        result = listen => result,
        result = ping => result,
    }
}

/// Whether the first node that is up lets us track.
pub async fn is_available(cache: &Cache) -> bool {
    let (Ok(address), Some(node)) = (cache.endpoint.address(), cache.nodes.iter().find(|node| !node.is_down())) else {
        return false;
    };
    subscribe(&address, &node.route, &[b"unstale:probe"], unbounded_channel().0).await.is_ok()
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

async fn subscribe(
    address: &Address,
    (host, certified): &(Host, String),
    prefixes: &[&[u8]],
    pushes: UnboundedSender<PushInfo>,
) -> Result<MultiplexedConnection> {
    let mut connection = address.dial(host, certified, &address.login, Some(pushes)).await.map_err(failure)?;
    // Only subscribers have an output buffer limit by default. Without one, a frozen daemon would fill Redis's memory.
    connection.subscribe(CHANNEL).await.map_err(failure)?;
    let mut command = cmd("CLIENT");
    command.arg("TRACKING").arg("ON").arg("BCAST");
    for prefix in prefixes {
        command.arg("PREFIX").arg(prefix);
    }
    command.exec_async(&mut connection).await.map_err(failure)?;
    Ok(connection)
}

fn failure(error: RedisError) -> Error {
    if error.is_io_error() {
        Error::Redis(format!("tracking failed: {error}"))
    } else {
        Error::Settings(format!("Redis refuses tracking ({})", error.code().unwrap_or("no RESP3")))
    }
}

/// A few prefixes that cover all of these and do not overlap, which Redis would refuse.
fn prefixes<'a>(all: impl Iterator<Item = &'a str>) -> Vec<&'a [u8]> {
    let mut prefixes: Vec<_> = all.map(str::as_bytes).collect();
    prefixes.sort_unstable();
    loop {
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
        if prefixes.len() <= MOST_PREFIXES {
            return prefixes;
        }
        let longest = prefixes.iter().map(|prefix| prefix.len()).max().unwrap_or(0);
        for prefix in &mut prefixes {
            *prefix = &prefix[..prefix.len().min(longest - 1)];
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_key_has_exactly_one_of_a_few_prefixes(all in prop::collection::vec("[a-eé:]{0,5}", 0..80)) {
            let few = prefixes(all.iter().map(String::as_str));
            prop_assert!(few.len() <= MOST_PREFIXES);
            for key in &all {
                prop_assert_eq!(few.iter().filter(|prefix| key.as_bytes().starts_with(prefix)).count(), 1);
            }
        }
    }
}
