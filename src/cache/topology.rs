//! Finds the nodes that hold keys: one server, the one that Sentinel names, or each shard of a Cluster.
//!
//! A [`Cache`] keeps its nodes and connections for life. Whenever another node comes into play, data may have gone
//! back in time, so the owner is told to start over from the checkpoint that the new nodes hold.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use parking_lot::RwLock;
use redis::cmd;

use super::address::{Address, Host, Members};
use super::greeting::{Greeting, greet, greet_member};
use super::sentinel::find_master;
use super::slots::{Member, SLOTS, tag_for};
use super::{Cache, Endpoint, Node, Order, Reply, Shards};
use crate::error::{Error, Result};

/// How long the other hosts of a URL get to show that they are not in the same Cluster.
const SEED_PATIENCE: Duration = Duration::from_secs(1);

impl Cache {
    /// With `to_write`, a node that is loading or read-only counts as down.
    pub async fn connect(endpoint: &Endpoint, to_write: bool) -> Result<Self> {
        let address = endpoint.address()?;
        let master = match &address.master {
            Some(name) => Some(find_master(&address, name).await?),
            None => None,
        };
        let listed = master.as_ref().map_or(address.hosts.clone(), |master| vec![master.host.clone()]);
        let known =
            Some(endpoint.members.lock().clone()).filter(|known| known.found_through == listed).unwrap_or_default();
        let seeds = listed.iter().map(|host| greet(&address, host).boxed_local());
        let remembered = known.members.iter().map(|member| greet_member(&address, member).boxed_local());
        let (first, _) = select_ok(seeds.chain(remembered)).await?;
        if known.members.is_empty() {
            demand_one_cache(&address, &listed, &first).await?;
        }
        let mut cache = Self {
            endpoint: endpoint.clone(),
            nodes: Vec::new(),
            shards: None,
            epoch: master.map_or(0, |it| it.epoch),
        };
        if first.members.is_empty() {
            cache.nodes.push(Node::new(None, first.host, Ok(first.connection)));
        } else {
            *endpoint.members.lock() = Members { found_through: listed.clone(), members: first.members.clone() };
            let dial = async |member: Member| {
                let connection = if member.has_failed {
                    Err(Error::Redis("the Cluster has marked it as failed".into()))
                } else {
                    greet_member(&address, &member).await.map(|greeting| greeting.connection)
                };
                Node::new(Some(member.clone()), member.host(), connection)
            };
            cache.nodes = join_all(first.members.into_iter().filter(Member::holds_keys).map(dial)).await;
            let mut owners = vec![0; SLOTS];
            for (index, node) in cache.nodes.iter().enumerate() {
                for slot in node.member.iter().flat_map(|member| member.slots.iter().cloned().flatten()) {
                    owners[usize::from(slot)] = index as u16;
                }
            }
            cache.shards = Some(RwLock::new(Shards { owners, moves: 0, is_migrating: false }));
        }
        if cache.nodes.iter().all(Node::is_down) {
            return Err(match cache.nodes.first().and_then(|node| node.failure.get()) {
                Some(error @ Error::Settings(_)) => error.clone(),
                _ => {
                    Error::Redis(format!("no shard of the Cluster can be reached: {}", cache.down_shards().join("; ")))
                }
            });
        }
        if to_write {
            let probes = cache
                .key_on_each_node("probe")
                .into_iter()
                .map(|key| cache.order(key.as_bytes(), cmd("UNLINK").arg(&key).take()));
            cache.send(probes.collect()).await?;
        }
        Ok(cache)
    }

    /// One of our own keys on each node that has slots.
    pub(super) fn key_on_each_node(&self, name: &str) -> Vec<String> {
        let Some(shards) = &self.shards else { return vec![format!("unstale:{name}")] };
        let owners = &shards.read().owners;
        let first_slots =
            (0..self.nodes.len()).filter_map(|node| owners.iter().position(|owner| usize::from(*owner) == node));
        first_slots.map(|slot| format!("unstale:{{{}}}:{name}", tag_for(slot as u16))).collect()
    }

    /// One of our own keys, which a script can use together with `key`.
    pub(super) fn key_beside(&self, key: &[u8], name: &str) -> Vec<u8> {
        let tag =
            if self.shards.is_some() { format!("{{{}}}:", tag_for(super::slots::slot(key))) } else { String::new() };
        [format!("unstale:{tag}{name}:").as_bytes(), key].concat()
    }

    /// As [`Self::review_shards`], and it also fails if this is no longer the set of nodes to talk to.
    pub async fn review(&self) -> Result<Option<u64>> {
        let address = self.endpoint.address()?;
        if let Some(master) = &address.master {
            // Sentinels that cannot be asked say nothing against a server that works.
            if find_master(&address, master)
                .await
                .is_ok_and(|it| it.epoch >= self.epoch && it.host != self.nodes[0].host)
            {
                return Err(Error::Redis("Sentinel names another master".into()));
            }
        }
        let moves = self.review_shards().await?;
        if !self.is_whole() {
            let working = |cache: &Self| {
                cache.nodes.iter().filter(|node| !node.is_down()).map(|node| node.host.clone()).collect::<Vec<_>>()
            };
            let before = working(self);
            if Self::connect(&self.endpoint, true)
                .await
                .is_ok_and(|fresh| fresh.is_whole() || working(&fresh).iter().any(|host| !before.contains(host)))
            {
                return Err(Error::Redis("a shard is back, or has been removed".into()));
            }
        }
        Ok(moves)
    }

    /// Takes up moved slots. Returns how often slots have moved so far, or `None` while some are moving.
    pub async fn review_shards(&self) -> Result<Option<u64>> {
        let Some(shards) = &self.shards else { return Ok(Some(0)) };
        let ask = |node| self.send_to(node, vec![Order { slot: 0, command: cmd("CLUSTER").arg("NODES").take() }]);
        let answers = join_all((0..self.nodes.len()).map(ask)).await;
        let mut shards = shards.write();
        shards.is_migrating = false;
        for (index, answer) in answers.into_iter().enumerate() {
            let Some(text) = answer?.pop().and_then(|(_, reply): (_, Reply)| reply.read::<String>()) else { continue };
            for member in Member::list(&text, &self.nodes[index].host) {
                let known = self.nodes.iter().any(|node| node.member.as_ref().is_some_and(|it| it.id == member.id));
                if known && !member.is_primary && member.is_myself || !known && !member.slots.is_empty() {
                    return Err(Error::Redis("the Cluster has other primaries now".into()));
                }
                // Only a node's word about itself is never out of date.
                if member.is_myself {
                    shards.is_migrating |= member.is_migrating;
                    member.slots.into_iter().flatten().for_each(|slot| shards.assign(slot, index));
                }
            }
        }
        Ok((!shards.is_migrating).then_some(shards.moves))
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
}

/// Fails unless all of the URL's hosts that answer are one Cluster. Otherwise only one of them would get the deletes.
async fn demand_one_cache(address: &Address, listed: &[Host], first: &Greeting) -> Result<()> {
    let is_apart = async |host: &Host| {
        first.members.is_empty()
            || matches!(tokio::time::timeout(SEED_PATIENCE, greet(address, host)).await,
                Ok(Ok(other)) if !other.shares_a_cluster_with(first))
    };
    let others = listed.iter().filter(|host| **host != first.host);
    if join_all(others.map(is_apart)).await.contains(&true) {
        return Err(Error::Settings(
            "UNSTALE_REDIS_URL lists several hosts that are not one Cluster, and only one would get the deletes. \
             Run a daemon for each Redis; of a primary and its replicas, name the primary or use redis+sentinel://"
                .into(),
        ));
    }
    Ok(())
}
