//! Sends commands to the nodes that hold their keys, as one pipeline for each node.
//!
//! No connection is replaced: after a break Redis may hold older data, which only a fresh start from its checkpoint can
//! make good. A shard that fails is left out meanwhile, so that it holds up no other.

use std::cell::{OnceCell, RefCell};

use futures_util::future::join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Arg, Cmd, FromRedisValue, Value, cmd};

use super::greeting::Greeting;
use super::slots::tag_for;
use super::{Endpoint, access, address, slots};
use crate::error::{Error, Result};
use crate::model::RedisCommand;

/// Errors that are about the node's state, not the command.
const OUT_OF_SERVICE: [&str; 9] =
    ["LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "BUSY", "MISCONF", "NOREPLICAS", "NOAUTH", "REDIRECT"];
const MOST_REDIRECTS: usize = 16;

pub struct Cache {
    pub(super) endpoint: Endpoint,
    pub(super) nodes: Vec<Node>,
    /// Only on a Cluster.
    pub(super) shards: Option<RefCell<Shards>>,
    /// Under Sentinel, that of the master.
    pub(super) epoch: u64,
}

pub(super) struct Node {
    pub(super) member: Option<slots::Member>,
    pub(super) host: address::Host,
    /// Where it was reached, and the name that its certificate lists, for further connections.
    pub(super) route: (address::Host, String),
    connection: Option<MultiplexedConnection>,
    /// Why it is down, once it is.
    pub(super) failure: OnceCell<Error>,
}

impl Node {
    pub(super) fn new(member: Option<slots::Member>, host: address::Host, greeting: Result<Greeting>) -> Self {
        match greeting {
            Ok(Greeting { host: reached, certified, connection, .. }) => Self {
                member,
                host,
                route: (reached, certified),
                connection: Some(connection),
                failure: OnceCell::new(),
            },
            Err(error) => Self { member, host, route: Default::default(), connection: None, failure: error.into() },
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.failure.get().is_some()
    }
}

pub(super) struct Shards {
    /// The node of each slot.
    pub(super) owners: Vec<u16>,
    pub(super) moves: u64,
    pub(super) is_migrating: bool,
}

impl Shards {
    pub(super) fn assign(&mut self, slot: u16, node: usize) {
        self.moves += u64::from(std::mem::replace(&mut self.owners[usize::from(slot)], node as u16) != node as u16);
    }
}

/// A command, and the slot of its keys.
#[derive(Clone)]
pub struct Request {
    pub(super) slot: u16,
    pub(super) command: Cmd,
}

impl Request {
    pub(super) fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.command.args_iter().filter_map(|it| if let Arg::Simple(bytes) = it { Some(bytes) } else { None })
    }

    pub fn to_command(&self) -> RedisCommand {
        RedisCommand { slot: self.slot, arguments: self.arguments().map(Vec::from).collect() }
    }

    pub fn from_command(command: &RedisCommand) -> Self {
        Self { slot: command.slot, command: Cmd::new().arg(&command.arguments).take() }
    }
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
    pub(super) fn slot(&self, key: &[u8]) -> u16 {
        if self.shards.is_some() { slots::slot(key) } else { 0 }
    }

    pub fn is_cluster(&self) -> bool {
        self.shards.is_some()
    }

    pub fn request(&self, key: &[u8], command: Cmd) -> Request {
        Request { slot: self.slot(key), command }
    }

    /// One of our own keys on each node that has slots.
    pub(super) fn key_on_each_node(&self, name: &str) -> Vec<String> {
        let Some(shards) = &self.shards else { return vec![format!("unstale:{name}")] };
        let owners = &shards.borrow().owners;
        let first_slots =
            (0..self.nodes.len()).filter_map(|node| owners.iter().position(|owner| usize::from(*owner) == node));
        first_slots.map(|slot| format!("unstale:{{{}}}:{name}", tag_for(slot as u16))).collect()
    }

    /// One of our own keys, which a script can use together with `key`.
    pub(super) fn key_beside(&self, key: &[u8], name: &str) -> Vec<u8> {
        let tag = if self.shards.is_some() { format!("{{{}}}:", tag_for(slots::slot(key))) } else { String::new() };
        [format!("unstale:{tag}{name}:").as_bytes(), key].concat()
    }

    /// Whether every node is taking commands.
    pub fn is_whole(&self) -> bool {
        !self.nodes.iter().any(Node::is_down)
    }

    /// The nodes that are not, each with the reason.
    pub fn down_shards(&self) -> Vec<String> {
        let describe = |node: &Node| Some(format!("{}:{} ({})", node.host.0, node.host.1, node.failure.get()?));
        self.nodes.iter().filter_map(describe).collect()
    }

    /// Fails if a shard has been left out of anything so far.
    pub fn demand_whole(&self) -> Result<()> {
        match self.down_shards().join(", ") {
            down if down.is_empty() => Ok(()),
            down => Err(Error::Redis(format!(
                "a shard is down, and its keys were left out: {down}. Run the command again once it is back"
            ))),
        }
    }

    /// Sends one command to the node that holds `key`.
    pub async fn call(&self, key: impl AsRef<[u8]>, command: &mut Cmd) -> Result<Reply> {
        Ok(self
            .send(vec![self.request(key.as_ref(), command.take())])
            .await?
            .pop()
            .map_or(Reply::Lost, |(_, reply)| reply))
    }

    /// Sends one command to every node.
    pub async fn broadcast(&self, command: &Cmd) -> Result<Vec<Reply>> {
        let ask = |node| self.send_to(node, vec![Request { slot: 0, command: command.clone() }]);
        let answers = join_all((0..self.nodes.len()).map(ask)).await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(answers.into_iter().flatten().map(|(_, reply)| reply).collect())
    }

    /// Gives back each request with its reply, in the same sequence, which each node keeps too.
    pub async fn send(&self, requests: Vec<Request>) -> Result<Vec<(Request, Reply)>> {
        let Some(shards) = &self.shards else { return self.send_to(0, requests).await };
        let mut by_node = vec![Vec::new(); self.nodes.len()];
        let route = {
            let owners = &shards.borrow().owners;
            requests.iter().map(|request| usize::from(owners[usize::from(request.slot)])).collect::<Vec<_>>()
        };
        requests.into_iter().zip(&route).for_each(|(request, node)| by_node[*node].push(request));
        let answers =
            join_all(by_node.into_iter().enumerate().map(|(node, requests)| self.send_to(node, requests))).await;
        let mut answers = answers.into_iter().map(|answer| answer.map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
        Ok(route.into_iter().filter_map(|node| answers[node].next()).collect())
    }

    pub(super) async fn send_to(&self, node: usize, requests: Vec<Request>) -> Result<Vec<(Request, Reply)>> {
        let values = self.exchange(node, requests.iter().map(|request| &request.command)).await?;
        let mut values = values.into_iter();
        let mut replies = Vec::with_capacity(requests.len());
        for request in requests {
            let reply = self.settle(&request, values.next()).await?;
            replies.push((request, reply));
        }
        Ok(replies)
    }

    /// No values if the node is a shard that is down.
    async fn exchange(&self, node: usize, commands: impl Iterator<Item = &Cmd>) -> Result<Vec<Value>> {
        let Node { connection, host, .. } = &self.nodes[node];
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
                Some(code) => format!("{} answers {code}", address::place(host)),
            },
            Err(error) => format!("{}: {error}", address::place(host)),
        };
        self.nodes[node].failure.get_or_init(|| Error::Redis(failure.clone()));
        if self.nodes.iter().all(Node::is_down) {
            return Err(Error::Redis(failure));
        }
        tracing::warn!("Redis: {failure}; going on without that shard");
        Ok(Vec::new())
    }

    /// Follows a Cluster's redirects.
    async fn settle(&self, request: &Request, mut value: Option<Value>) -> Result<Reply> {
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
                shards.borrow_mut().assign(request.slot, node);
            }
            value = self
                .exchange(node, [&cmd("ASKING"), &request.command].into_iter().skip((code == "MOVED").into()))
                .await?
                .pop();
        }
        Err(Error::Redis("the Cluster's nodes disagree about which node owns a slot".into()))
    }
}
