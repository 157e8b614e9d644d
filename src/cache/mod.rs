//! Everything that is known about Redis. Commands go out as one pipeline for each node.
//!
//! No connection is replaced: after a break Redis may hold older data, which only a fresh start from its checkpoint can
//! make good. A shard that fails is left out meanwhile, so that it holds up no other.

mod access;
mod address;
mod batch;
mod bloom;
mod checkpoint;
mod colons;
mod greeting;
mod inspect;
mod kinds;
mod lease;
mod scan;
pub mod scripts;
mod sentinel;
mod slots;
mod topology;
mod values;

use std::sync::OnceLock;

use futures_util::future::join_all;
use parking_lot::RwLock;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, Value, cmd};

pub use address::{Address, Endpoint};
pub use batch::{Batch, Refusal};
pub use bloom::{BloomBuild, BloomState};
pub use checkpoint::{Checkpoint, Record, RuleShapes, Stored};
pub use colons::ColonSet;
pub use inspect::{Content, Lifetime};
pub use kinds::KeyKind;
pub use lease::{Claim, Lease};
pub use scan::Scan;
pub use values::Observed;

use crate::error::{Error, Result};

/// Errors that are about the node's state, not the command.
const OUT_OF_SERVICE: [&str; 9] =
    ["LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "BUSY", "MISCONF", "NOREPLICAS", "NOAUTH", "REDIRECT"];
const MOST_REDIRECTS: usize = 16;

pub struct Cache {
    endpoint: Endpoint,
    nodes: Vec<Node>,
    /// Only on a Cluster.
    shards: Option<RwLock<Shards>>,
    /// Under Sentinel, that of the master.
    epoch: u64,
}

struct Node {
    member: Option<slots::Member>,
    host: address::Host,
    connection: Option<MultiplexedConnection>,
    /// Why it is down, once it is.
    failure: OnceLock<Error>,
}

impl Node {
    fn new(member: Option<slots::Member>, host: address::Host, connection: Result<MultiplexedConnection>) -> Self {
        match connection {
            Ok(connection) => Self { member, host, connection: Some(connection), failure: OnceLock::new() },
            Err(error) => Self { member, host, connection: None, failure: error.into() },
        }
    }

    fn is_down(&self) -> bool {
        self.failure.get().is_some()
    }
}

struct Shards {
    /// The node of each slot.
    owners: Vec<u16>,
    moves: u64,
    is_migrating: bool,
}

impl Shards {
    fn assign(&mut self, slot: u16, node: usize) {
        self.moves += u64::from(std::mem::replace(&mut self.owners[usize::from(slot)], node as u16) != node as u16);
    }
}

/// A command, and the slot of its keys.
#[derive(Clone)]
pub struct Order {
    slot: u16,
    command: Cmd,
}

#[derive(Debug)]
pub enum Reply {
    Done(Value),
    /// The error's code alone, since its text may quote a key.
    Refused(String),
    /// The shard is down.
    Lost,
}

impl Reply {
    pub fn read<T: FromRedisValue>(self) -> Option<T> {
        if let Self::Done(value) = self { T::from_redis_value(value).ok() } else { None }
    }

    /// For a command that its sender cannot do without.
    pub fn expect<T: FromRedisValue>(self, command: &str) -> Result<T> {
        match self {
            Self::Refused(code) if code == "NOPERM" || code == "ERR" => {
                Err(Error::Settings(access::refusal(command, &code)))
            }
            Self::Refused(code) => Err(Error::Redis(format!("{command} is refused with {code}"))),
            reply => reply.read().ok_or(Error::Redis(format!("{command} got no usable answer"))),
        }
    }
}

impl Cache {
    fn slot(&self, key: &[u8]) -> u16 {
        if self.shards.is_some() { slots::slot(key) } else { 0 }
    }

    pub fn is_cluster(&self) -> bool {
        self.shards.is_some()
    }

    pub fn order(&self, key: &[u8], command: Cmd) -> Order {
        Order { slot: self.slot(key), command }
    }

    /// Sends one command to the node that holds `key`.
    pub async fn call(&self, key: impl AsRef<[u8]>, command: &mut Cmd) -> Result<Reply> {
        Ok(self
            .send(vec![self.order(key.as_ref(), command.take())])
            .await?
            .pop()
            .map_or(Reply::Lost, |(_, reply)| reply))
    }

    /// Sends one command to every node.
    pub async fn broadcast(&self, command: &Cmd) -> Result<Vec<Reply>> {
        let ask = |node| self.send_to(node, vec![Order { slot: 0, command: command.clone() }]);
        let answers = join_all((0..self.nodes.len()).map(ask)).await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(answers.into_iter().flatten().map(|(_, reply)| reply).collect())
    }

    /// Gives back each order with its reply, in the same sequence, which each node keeps too.
    pub async fn send(&self, orders: Vec<Order>) -> Result<Vec<(Order, Reply)>> {
        let Some(shards) = &self.shards else { return self.send_to(0, orders).await };
        let mut by_node = vec![Vec::new(); self.nodes.len()];
        let route = {
            let owners = &shards.read().owners;
            orders.iter().map(|order| usize::from(owners[usize::from(order.slot)])).collect::<Vec<_>>()
        };
        orders.into_iter().zip(&route).for_each(|(order, node)| by_node[*node].push(order));
        let answers = join_all(by_node.into_iter().enumerate().map(|(node, orders)| self.send_to(node, orders))).await;
        let mut answers = answers.into_iter().map(|answer| answer.map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
        Ok(route.into_iter().filter_map(|node| answers[node].next()).collect())
    }

    async fn send_to(&self, node: usize, orders: Vec<Order>) -> Result<Vec<(Order, Reply)>> {
        let values = self.exchange(node, orders.iter().map(|order| &order.command)).await?;
        let mut values = values.into_iter();
        let mut replies = Vec::with_capacity(orders.len());
        for order in orders {
            let reply = self.settle(&order, values.next()).await?;
            replies.push((order, reply));
        }
        Ok(replies)
    }

    /// No values if the node is a shard that is down.
    async fn exchange(&self, node: usize, commands: impl Iterator<Item = &Cmd>) -> Result<Vec<Value>> {
        let Node { connection, host: (host, port), .. } = &self.nodes[node];
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command.clone());
        }
        let Some(mut connection) = connection.clone().filter(|_| !self.nodes[node].is_down() && !pipeline.is_empty())
        else {
            return Ok(Vec::new());
        };
        let outage = |value: &Value| match value {
            Value::ServerError(error) => OUT_OF_SERVICE.into_iter().find(|code| *code == error.code()),
            _ => None,
        };
        let failure = match connection.req_packed_commands(&pipeline, 0, pipeline.len()).await {
            Ok(values) => match values.iter().find_map(outage) {
                None => return Ok(values),
                Some(code) => format!("{host}:{port} answers {code}"),
            },
            Err(error) => format!("{host}:{port}: {error}"),
        };
        self.nodes[node].failure.get_or_init(|| Error::Redis(failure.clone()));
        if self.nodes.iter().all(Node::is_down) {
            return Err(Error::Redis(failure));
        }
        tracing::warn!("Redis: {failure}; going on without that shard");
        Ok(Vec::new())
    }

    /// Follows a Cluster's redirects.
    async fn settle(&self, order: &Order, mut value: Option<Value>) -> Result<Reply> {
        for _ in 0..MOST_REDIRECTS {
            let error = match value {
                Some(Value::ServerError(error)) => error,
                other => return Ok(other.map_or(Reply::Lost, Reply::Done)),
            };
            let (code, target) = (error.code(), error.details().and_then(|details| details.split_once(' ')));
            let (Some(shards), "MOVED" | "ASK", Some((_, target))) = (&self.shards, code, target) else {
                return match code {
                    "MOVED" | "ASK" => Err(Error::Settings(access::refusal("CLUSTER|NODES", "NOPERM"))),
                    _ => Ok(Reply::Refused(code.into())),
                };
            };
            let is_target = |node: &Node| {
                let names = node.member.iter().flat_map(|member| &member.names).map(String::as_str);
                names.chain([""]).any(|name| format!("{name}:{}", node.host.1) == target)
            };
            let node =
                self.nodes.iter().position(is_target).ok_or(Error::Redis("the Cluster has a new primary".into()))?;
            if code == "MOVED" {
                shards.write().assign(order.slot, node);
            }
            value = self
                .exchange(node, [&cmd("ASKING"), &order.command].into_iter().skip((code == "MOVED").into()))
                .await?
                .pop();
        }
        Err(Error::Redis("the Cluster's nodes do not agree on who holds a slot".into()))
    }
}
