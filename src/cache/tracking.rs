//! Has each node of Redis name the keys that are written, on connections of their own.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{PushInfo, PushKind, RedisError, Value, cmd};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Cache;
use super::address::{Address, Host};
use crate::error::{Error, Result};
use crate::rules::Rules;

pub const CHANNEL: &str = "__redis__:invalidate";
/// Redis holds each write against every prefix.
const MOST_PREFIXES: usize = 16;
const PING_EVERY: Duration = Duration::from_secs(1);

/// Tracks the keys of rules that cache rows. Calls `started` once every node is tracking, and then `written` with each
/// message. Returns when one connection fails: with [`Error::Settings`] if Redis refuses.
pub async fn follow(
    cache: &Cache,
    rules: &Rules,
    started: impl FnOnce(),
    written: impl Fn(Vec<Vec<u8>>),
) -> Result<Infallible> {
    let watched =
        rules.iter().filter_map(|it| it.kind.member_prefix().or(it.kind.caches_rows().then(|| it.key.prefix())));
    let tracker = Tracker::start(cache, watched).await?;
    started();
    tracker.follow(written).await
}

/// A connection to each node that is up. One that breaks is never replaced, since its messages are lost.
pub struct Tracker {
    connections: Vec<MultiplexedConnection>,
    pushes: RefCell<UnboundedReceiver<PushInfo>>,
}

impl Tracker {
    /// Tracks at least the keys that begin with any of `wanted`. If Redis refuses, the error is [`Error::Settings`].
    pub async fn start(cache: &Cache, wanted: impl Iterator<Item = &str>) -> Result<Self> {
        let (address, prefixes) = (cache.endpoint.address()?, prefixes(wanted));
        let (sender, pushes) = unbounded_channel();
        let nodes = cache.nodes.iter().filter(|node| !node.is_down());
        let connections =
            try_join_all(nodes.map(|node| subscribe(&address, &node.route, &prefixes, sender.clone()))).await?;
        Ok(Self { connections, pushes: RefCell::new(pushes) })
    }

    /// Calls `written` with each message, until one connection fails.
    pub async fn follow(&self, written: impl Fn(Vec<Vec<u8>>)) -> Result<Infallible> {
        let listen = async {
            loop {
                let push = poll_fn(|task| self.pushes.borrow_mut().poll_recv(task)).await;
                deliver(push.ok_or_else(closed)?, &written)?;
            }
        };
        // Silence may also be a connection that has died.
        let ping = async {
            loop {
                tokio::time::sleep(PING_EVERY).await;
                self.round_trip().await?;
            }
        };
        tokio::select! {
            result = listen => result,
            result = ping => result,
        }
    }

    /// Returns once every write that Redis acknowledged before this call has been named, here or to [`Self::follow`].
    /// Redis queues a write's message before it answers the writer, and so ahead of its answer to us.
    pub async fn catch_up(&self, written: impl Fn(Vec<Vec<u8>>)) -> Result<()> {
        self.round_trip().await?;
        while let Ok(push) = self.pushes.borrow_mut().try_recv() {
            deliver(push, &written)?;
        }
        Ok(())
    }

    /// It subscribes again, since the account may not be allowed PING.
    async fn round_trip(&self) -> Result<()> {
        let ask = async |mut connection: MultiplexedConnection| connection.subscribe(CHANNEL).await;
        try_join_all(self.connections.iter().cloned().map(ask)).await.map(drop).map_err(failure)
    }
}

fn deliver(PushInfo { kind, data }: PushInfo, written: impl Fn(Vec<Vec<u8>>)) -> Result<()> {
    match (kind, data.into_iter().next()) {
        (PushKind::Disconnection, _) => return Err(closed()),
        // After a flush there is no list, and no value either.
        (PushKind::Invalidate, Some(Value::Array(keys))) => written(keys.into_iter().filter_map(bytes).collect()),
        _ => {}
    }
    Ok(())
}

fn closed() -> Error {
    Error::Redis("the CLIENT TRACKING connection closed".into())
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
        Error::Redis(format!("CLIENT TRACKING failed: {error}"))
    } else {
        Error::Settings(format!("Redis refuses CLIENT TRACKING ({})", error.code().unwrap_or("no RESP3")))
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
