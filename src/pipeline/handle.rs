//! How other tasks talk to a running pipeline.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};

use crate::config::Settings;
use crate::counters::Counters;
use crate::engine::{Input, Status};
use crate::rules::{RuleId, Rules};

pub(super) enum Message {
    Input(Input),
    Status(oneshot::Sender<Status>),
    TableSync(TableSync),
}

/// A caller of `/sync` who waits for some rules only.
pub(super) struct TableSync {
    pub rules: Vec<RuleId>,
    pub called: Instant,
    pub done: oneshot::Sender<()>,
}

/// One for each cache: that of the pipeline which now speaks for it.
pub type Handles = watch::Receiver<Vec<Handle>>;

#[derive(Clone)]
pub struct Handle {
    pub(super) sender: UnboundedSender<Message>,
    pub(super) caught_up: watch::Receiver<Option<Instant>>,
    /// Why the pipeline has ended.
    pub(super) failure: Option<String>,
    /// New rules are starting, and `/sync` must speak for those.
    pub is_being_replaced: bool,
    pub cache: String,
    pub rules: Arc<Rules>,
    pub counters: Counters,
    pub is_dry_run: bool,
    /// Each read replica's host and port.
    pub replicas: Arc<[String]>,
}

impl Handle {
    pub(super) fn new(
        settings: &Settings,
        sender: UnboundedSender<Message>,
        caught_up: watch::Receiver<Option<Instant>>,
        counters: Counters,
    ) -> Self {
        let replicas = settings.replicas.iter().map(|replica| replica.host_and_port.clone()).collect();
        let (cache, rules) = (settings.redis.name.clone(), settings.rules.clone());
        Self {
            sender,
            caught_up,
            failure: None,
            is_being_replaced: false,
            cache,
            rules,
            counters,
            is_dry_run: settings.dry_run,
            replicas,
        }
    }

    pub async fn status(&self) -> Status {
        let (reply, status) = oneshot::channel();
        let _ = self.sender.send(Message::Status(reply));
        let reason = || self.failure.clone().or(Some("it has stopped".into()));
        status.await.unwrap_or_else(|_| Status { cache: self.cache.clone(), reason: reason(), ..Status::default() })
    }

    /// Waits until all that was committed before the call has had its first delete, for these rules or for all. It may
    /// never return once it is past `until`.
    pub async fn sync(&self, rules: Option<Vec<RuleId>>, until: Instant) {
        if self.is_being_replaced {
            return std::future::pending().await;
        }
        let (called, (done, is_done)) = (Instant::now(), oneshot::channel());
        if let Some(rules) = rules.clone() {
            let _ = self.sender.send(Message::TableSync(TableSync { rules, called, done }));
        }
        let _ = self.sender.send(Message::Input(Input::Sync { until, rules }));
        let mut caught_up = self.caught_up.clone();
        let has_all = async { caught_up.wait_for(|caught_up| *caught_up >= Some(called)).await.map(drop) };
        tokio::select! {
            Ok(()) = has_all => {}
            Ok(()) = is_done => {}
            else => std::future::pending().await,
        }
    }

    /// The pipeline sends the second deletes that are soon due, saves its checkpoint, and ends.
    pub fn stop(&self) {
        let _ = self.sender.send(Message::Input(Input::Stop));
    }
}
