//! Finds the nodes that hold keys: one server, the one that Sentinel names, or each shard of a Cluster.
//!
//! A [`Cache`] keeps its nodes and connections for life. Whenever another node comes into play, data may have gone
//! back in time, so the owner is told to start over from the checkpoint that the new nodes hold.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use redis::cmd;

use super::address::{Address, Host};
use super::client::{Node, Shards};
use super::endpoint::Members;
use super::greeting::{Greeting, greet, greet_member};
use super::sentinel::find_master;
use super::slots::{Member, SLOTS};
use super::{Cache, Endpoint, Reply, Request};
use crate::error::{Error, Result};
use crate::model::{Slots, Topology};

/// How long the other hosts of a URL get to show that they are not in the same Cluster.
const SEED_TIMEOUT: Duration = Duration::from_secs(1);

/// With `to_write`, a node that is loading or read-only counts as down.
pub async fn connect(endpoint: &Endpoint, to_write: bool) -> Result<Cache> {
    let address = endpoint.address()?;
    let master = match &address.master {
        Some(name) => Some(find_master(&address, name).await?),
        None => None,
    };
    let listed = master.as_ref().map_or(address.hosts.clone(), |master| vec![master.host.clone()]);
    let known =
        Some(endpoint.members.borrow().clone()).filter(|known| known.found_through == listed).unwrap_or_default();
    let seeds = listed.iter().map(|host| greet(&address, host).boxed_local());
    let remembered = known.members.iter().map(|member| greet_member(&address, member).boxed_local());
    let (first, _) = select_ok(seeds.chain(remembered)).await?;
    if known.members.is_empty() && are_apart(&address, &listed, &first).await {
        return Err(Error::Settings(
            "UNSTALE_REDIS_URL lists hosts that are no longer one Cluster. Restart, and each is a cache of its own"
                .into(),
        ));
    }
    let mut cache =
        Cache { endpoint: endpoint.clone(), nodes: Vec::new(), shards: None, epoch: master.map_or(0, |it| it.epoch) };
    if first.members.is_empty() {
        cache.nodes.push(Node::new(None, first.host.clone(), Ok(first)));
    } else {
        *endpoint.members.borrow_mut() = Members { found_through: listed.clone(), members: first.members.clone() };
        let dial = async |member: Member| {
            let greeting = if member.has_failed {
                Err(Error::Redis("the Cluster has marked it as failed".into()))
            } else {
                greet_member(&address, &member).await
            };
            Node::new(Some(member.clone()), member.host(), greeting)
        };
        cache.nodes = join_all(first.members.into_iter().filter(Member::holds_keys).map(dial)).await;
        let mut owners = vec![0; SLOTS];
        for (index, node) in cache.nodes.iter().enumerate() {
            for slot in node.member.iter().flat_map(|member| member.slots.iter().cloned().flatten()) {
                owners[usize::from(slot)] = index as u16;
            }
        }
        cache.shards = Some(RefCell::new(Shards { owners, moves: 0, is_migrating: false }));
    }
    if cache.nodes.iter().all(Node::is_down) {
        return Err(match cache.nodes.first().and_then(|node| node.failure.get()) {
            Some(error @ Error::Settings(_)) => error.clone(),
            _ => Error::Redis(format!("no shard of the Cluster can be reached: {}", cache.down_shards().join("; "))),
        });
    }
    if to_write {
        let probes = cache
            .key_on_each_node("probe")
            .into_iter()
            .map(|key| cache.request(key.as_bytes(), cmd("UNLINK").arg(&key).take()));
        cache.send(probes.collect()).await?;
    }
    Ok(cache)
}

/// Asks Sentinel or the Cluster whether these are still the nodes to talk to.
pub async fn review(cache: &Cache) -> Result<Topology> {
    let address = cache.endpoint.address()?;
    // Sentinels that cannot be asked say nothing against a server that works.
    if let Some(name) = &address.master
        && let Ok(master) = find_master(&address, name).await
        && master.epoch >= cache.epoch
        && master.host != cache.nodes[0].host
    {
        return Ok(Topology::Changed("Sentinel reports a new master"));
    }
    let topology = review_slots(cache).await?;
    if !cache.is_whole()
        && let Ok(fresh) = connect(&cache.endpoint, true).await
        && (fresh.is_whole() || !working_hosts(&fresh).is_subset(&working_hosts(cache)))
    {
        return Ok(Topology::Changed("a shard is back, or has been removed"));
    }
    Ok(topology)
}

/// Takes up the slots that have moved.
pub async fn review_slots(cache: &Cache) -> Result<Topology> {
    let Some(shards) = &cache.shards else { return Ok(Topology::Same(Slots::Still { moves: 0 })) };
    let ask = |node| cache.send_to(node, vec![Request { slot: 0, command: cmd("CLUSTER").arg("NODES").take() }]);
    let answers = join_all((0..cache.nodes.len()).map(ask)).await;
    let mut shards = shards.borrow_mut();
    shards.is_migrating = false;
    for (index, answer) in answers.into_iter().enumerate() {
        let Some(text) = answer?.pop().and_then(|(_, reply): (_, Reply)| reply.read::<String>()) else { continue };
        for member in Member::list(&text, &cache.nodes[index].host) {
            let known = cache.nodes.iter().any(|node| node.member.as_ref().is_some_and(|it| it.id == member.id));
            if known && !member.is_primary && member.is_myself || !known && !member.slots.is_empty() {
                return Ok(Topology::Changed("the Cluster's primaries have changed"));
            }
            // Only a node's word about itself is never out of date.
            if member.is_myself {
                shards.is_migrating |= member.is_migrating;
                member.slots.into_iter().flatten().for_each(|slot| shards.assign(slot, index));
            }
        }
    }
    Ok(Topology::Same(if shards.is_migrating { Slots::Moving } else { Slots::Still { moves: shards.moves } }))
}

fn working_hosts(cache: &Cache) -> BTreeSet<&Host> {
    cache.nodes.iter().filter(|node| !node.is_down()).map(|node| &node.host).collect()
}

/// The caches behind one URL: itself, unless it lists hosts that prove not to be one Cluster.
pub async fn caches(endpoint: &Endpoint) -> Vec<Endpoint> {
    let split = async {
        let address = endpoint.address().ok().filter(|it| it.hosts.len() > 1 && it.master.is_none())?;
        let (first, _) = select_ok(address.hosts.iter().map(|host| greet(&address, host).boxed_local())).await.ok()?;
        let each = BTreeSet::from_iter(&address.hosts).into_iter().map(|host| endpoint.at(host.clone()).ok());
        are_apart(&address, &address.hosts, &first).await.then(|| each.collect::<Option<Vec<_>>>())?
    };
    split.await.unwrap_or_else(|| vec![endpoint.clone()])
}

/// Whether the URL's hosts are not all one Cluster.
async fn are_apart(address: &Address, listed: &[Host], first: &Greeting) -> bool {
    let is_apart = async |host: &Host| {
        first.members.is_empty()
            || matches!(tokio::time::timeout(SEED_TIMEOUT, greet(address, host)).await,
                Ok(Ok(other)) if !other.shares_a_cluster_with(first))
    };
    let others = listed.iter().filter(|host| **host != first.host);
    join_all(others.map(is_apart)).await.contains(&true)
}
