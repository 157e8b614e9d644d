//! The index of cached keys that fit `match` rules, by which a changed row's keys are found without a SCAN.
//!
//! [`keep`] seeds it with one scan and follows Redis's tracking. [`delete`] uses it, and hands on to a sweep whatever
//! it cannot be sure of.

mod delete;
mod entries;
mod templates;

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

pub(super) use delete::delete;
use entries::Entries;
use templates::Templates;
use tokio::sync::{Notify, watch};

use super::Context;
use crate::cache::tracking::Tracker;
use crate::cache::{Lifetime, Scan, inspect, topology};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{Slots, Topology};
use crate::rules::{KeyShapes, RuleId};

/// Keys that one round trip asks about, when those that are gone are removed.
const PRUNED_AT_ONCE: usize = 500;
/// Below this many bytes, that is not worth its commands.
const LEAST_PRUNED: usize = 4 << 20;

pub struct KeyIndex {
    templates: RefCell<Templates>,
    state: watch::Sender<State>,
    /// Asks [`keep`] to seed it, for the first time or anew.
    seed_wanted: Notify,
}

enum State {
    Unusable,
    Seeding,
    Ready(Rc<Tracked>),
}

/// Every key that was cached when tracking began, or has been named by it since.
struct Tracked {
    tracker: Tracker,
    entries: Rc<RefCell<Entries>>,
    grown: Notify,
    /// As they were when it began. A key may since have moved to a node that is not tracked.
    slots: Slots,
}

/// Why there is no index for now.
enum Obstacle {
    Redis(Error),
    Resharding,
    TooLarge,
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Redis(error)
    }
}

impl Obstacle {
    /// In words, and how long to wait before the next attempt, which may cost a scan.
    fn explain(&self) -> (String, Duration) {
        let (words, seconds) = match self {
            Self::Redis(error @ Error::Settings(_)) => (format!("{error}. `unstale check` names the grants"), 30),
            Self::Redis(error) => (error.to_string(), 2),
            Self::Resharding => ("the Cluster is being resharded".into(), 2),
            Self::TooLarge => ("their keys do not fit in UNSTALE_INDEX_MEMORY".into(), 600),
        };
        (words, Duration::from_secs(seconds))
    }
}

impl KeyIndex {
    pub(super) fn new(settings: &Settings) -> Self {
        let is_wanted = settings.index_memory > 0 && !settings.dry_run;
        let ids = settings.rules.ids().filter(|id| is_wanted && settings.rules[*id].key.has_star());
        Self {
            templates: RefCell::new(Templates::new(&settings.rules, ids)),
            state: watch::Sender::new(State::Unusable),
            seed_wanted: Notify::new(),
        }
    }

    fn seed_anew(&self) {
        self.state.send_replace(State::Seeding);
        self.seed_wanted.notify_one();
    }
}

/// Has [`keep`] begin, if there is a `match` rule. From now on, deletes wait for the seed.
pub fn start(context: &Context, shapes: &KeyShapes) {
    if widen(context, context.settings.rules.ids(), shapes) {
        context.index.seed_anew();
    }
}

/// Makes the index take all keys that these rules now fit. Returns whether it may have left some out so far.
fn widen(context: &Context, ids: impl Iterator<Item = RuleId>, shapes: &KeyShapes) -> bool {
    context.index.templates.borrow_mut().widen(&context.settings.rules, ids, shapes, &context.colons.known())
}

/// The index, once it has every key of these rules that was written before this call. `None` if it cannot.
async fn caught_up(
    context: &Context,
    ids: impl Iterator<Item = RuleId>,
    shapes: &KeyShapes,
) -> Result<Option<Rc<RefCell<Entries>>>> {
    let index = &context.index;
    if widen(context, ids, shapes) && !matches!(*index.state.borrow(), State::Unusable) {
        index.seed_anew();
    }
    let tracked = match index.state.subscribe().wait_for(|state| !matches!(state, State::Seeding)).await.as_deref() {
        Ok(State::Ready(tracked)) => tracked.clone(),
        _ => return Ok(None),
    };
    let (heard, topology) = tokio::join!(
        tracked.tracker.catch_up(|keys| tracked.add(context, keys)),
        topology::review_slots(&context.cache)
    );
    if topology? != Topology::Same(tracked.slots) {
        index.seed_anew();
        return Ok(None);
    }
    Ok(heard.is_ok().then(|| tracked.entries.clone()))
}

/// Runs for as long as the connections to Redis last.
pub async fn keep(context: Rc<Context>) {
    let index = &context.index;
    index.seed_wanted.notified().await;
    let mut last_words = String::new();
    loop {
        let Err(obstacle) = tokio::select! {
            biased;
            () = index.seed_wanted.notified() => continue,
            result = track(&context) => result,
        };
        let was_ready = matches!(index.state.send_replace(State::Unusable), State::Ready(_));
        let (words, pause) = obstacle.explain();
        if was_ready || words != last_words {
            tracing::warn!("each change under a \"match\" rule needs a SCAN for now: {words}");
        }
        last_words = words;
        tokio::select! {
            () = index.seed_wanted.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

async fn track(context: &Context) -> Result<Infallible, Obstacle> {
    let slots = still_slots(context).await?;
    let prefixes = context.index.templates.borrow().prefixes();
    // Tracking comes first, so a key that is written behind the scan is named by it.
    let tracker = Tracker::start(&context.cache, prefixes.iter().map(String::as_str)).await?;
    let tracked = Rc::new(Tracked { tracker, entries: Rc::default(), grown: Notify::new(), slots });
    context.index.state.send_replace(State::Seeding);
    let seed_and_prune = async {
        tracked.seed(context, &prefixes).await?;
        if still_slots(context).await? != slots {
            return Err(Obstacle::Resharding);
        }
        tracing::info!(keys = tracked.entries.borrow().len(), "indexed the keys of \"match\" rules");
        context.index.state.send_replace(State::Ready(tracked.clone()));
        tracked.prune_as_it_grows(context).await
    };
    tokio::select! {
        Err(error) = tracked.tracker.follow(|keys| tracked.add(context, keys)) => Err(error.into()),
        result = seed_and_prune => result,
    }
}

async fn still_slots(context: &Context) -> Result<Slots, Obstacle> {
    match topology::review_slots(&context.cache).await? {
        _ if !context.cache.is_whole() => Err(Error::Redis("a shard is down".into()).into()),
        Topology::Same(slots @ Slots::Still { .. }) => Ok(slots),
        _ => Err(Obstacle::Resharding),
    }
}

impl Tracked {
    fn add(&self, context: &Context, keys: Vec<Vec<u8>>) {
        let (templates, mut entries) = (context.index.templates.borrow(), self.entries.borrow_mut());
        for key in keys.iter().filter(|key| context.settings.may_sweep(key)) {
            templates.each_bucket_of_key(key, |bucket| entries.add(bucket, key));
        }
        self.grown.notify_one();
    }

    /// Returns the bytes that it takes.
    fn demand_room(&self, context: &Context) -> Result<usize, Obstacle> {
        Some(self.entries.borrow().size())
            .filter(|size| *size <= context.settings.index_memory)
            .ok_or(Obstacle::TooLarge)
    }

    async fn seed(&self, context: &Context, prefixes: &[String]) -> Result<(), Obstacle> {
        let mut scan = Scan::of_prefixes(&context.cache, prefixes.iter().map(String::as_str));
        while let Some(keys) = scan.next().await? {
            self.add(context, keys);
            self.demand_room(context)?;
        }
        Ok(())
    }

    /// Tracking names a key that expires or is deleted just as it names one that is written, so such keys pile up.
    /// They are removed whenever the index has doubled, or used half of the room that it had left.
    async fn prune_as_it_grows(&self, context: &Context) -> Result<Infallible, Obstacle> {
        let limit = context.settings.index_memory;
        loop {
            let size = self.demand_room(context)?;
            let growth = size.max(LEAST_PRUNED).min((limit - size) / 2);
            // An index that is nearly full would otherwise be pruned without pause.
            let growth = growth.max(size / 20).max(1);
            while self.demand_room(context)? < size + growth {
                self.grown.notified().await;
            }
            self.prune(context).await?;
        }
    }

    async fn prune(&self, context: &Context) -> Result<(), Obstacle> {
        let mut last = None;
        loop {
            self.demand_room(context)?;
            let (some, listed_at) = {
                let entries = self.entries.borrow();
                (entries.after(last.as_ref()).take(PRUNED_AT_ONCE).cloned().collect::<Vec<_>>(), entries.now())
            };
            if some.is_empty() {
                return Ok(());
            }
            let lifetimes = inspect::lifetimes(&context.cache, some.iter().map(|entry| &*entry.key)).await?;
            let gone = some.iter().zip(lifetimes).filter(|(_, lifetime)| *lifetime == Lifetime::NotCached);
            self.entries.borrow_mut().forget(gone.map(|(entry, _)| entry), listed_at);
            last = some.into_iter().next_back();
        }
    }
}
