//! The keys that a sweep's scan has caught and its deletes have yet to reach. The two run side by side, so that neither
//! waits for the other's round trips.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::sync::Notify;

use crate::engine::Refusals;
use crate::error::Result;
use crate::jobs::delete::Pacer;
use crate::rules::{RuleId, Rules};

/// Fewer keys than this wait for more, for up to [`GATHERING`], to save round trips.
const FEW: usize = 100;
const GATHERING: Duration = Duration::from_millis(5);

pub struct Backlog {
    keys: RefCell<VecDeque<(RuleId, Vec<u8>)>>,
    most: usize,
    is_closed: Cell<bool>,
    grown: Notify,
    shrunk: Notify,
    pub deleted: Cell<u64>,
}

impl Backlog {
    /// It holds about as many keys as `rate` lets through in half a second.
    pub fn new(rate: u32) -> Self {
        Self {
            keys: RefCell::default(),
            most: (rate as usize / 2).clamp(10, 50_000),
            is_closed: Cell::new(false),
            grown: Notify::new(),
            shrunk: Notify::new(),
            deleted: Cell::new(0),
        }
    }

    pub fn add(&self, caught: &mut Vec<(RuleId, Vec<u8>)>) {
        let mut keys = self.keys.borrow_mut();
        keys.extend(caught.drain(..));
        if keys.len() >= FEW {
            self.grown.notify_one();
        }
    }

    /// No more keys will come.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.grown.notify_one();
    }

    pub fn is_full(&self) -> bool {
        self.keys.borrow().len() > self.most
    }

    pub async fn wait_for_room(&self) {
        while self.is_full() {
            self.shrunk.notified().await;
        }
    }

    /// Drops the keys of the rules that have the most, until it is half empty. Returns those rules.
    pub fn drop_largest_rules(&self) -> BTreeSet<RuleId> {
        let mut keys = self.keys.borrow_mut();
        let mut counts = BTreeMap::<_, usize>::new();
        for (rule, _) in keys.iter() {
            *counts.entry(*rule).or_default() += 1;
        }
        let mut by_count: Vec<_> = counts.into_iter().map(|(rule, count)| (count, rule)).collect();
        by_count.sort_unstable();
        let (mut dropped, mut left) = (BTreeSet::new(), keys.len());
        while left > self.most / 2
            && let Some((count, rule)) = by_count.pop()
        {
            dropped.insert(rule);
            left -= count;
        }
        keys.retain(|(rule, _)| !dropped.contains(rule));
        dropped
    }

    /// Deletes keys as they come, until it is closed and empty.
    pub async fn delete_all(&self, rules: &Rules, mut pacer: Pacer<'_>, refused: &mut Refusals) -> Result<()> {
        loop {
            if self.keys.borrow().len() < FEW && !self.is_closed.get() {
                let _ = tokio::time::timeout(GATHERING, self.grown.notified()).await;
            }
            let waiting = self.keys.borrow().len();
            if waiting == 0 && self.is_closed.get() {
                return Ok(());
            } else if waiting == 0 {
                continue;
            }
            let admitted = pacer.admit(waiting).await;
            let taken: Vec<_> = std::iter::from_fn(|| self.keys.borrow_mut().pop_front()).take(admitted).collect();
            self.shrunk.notify_one();
            let list: Vec<_> = taken.iter().map(|(id, key)| (*id, rules[*id].kind.for_key(key))).collect();
            pacer.send_admitted(&list, refused).await?;
            self.deleted.set(self.deleted.get() + list.len() as u64);
        }
    }
}
