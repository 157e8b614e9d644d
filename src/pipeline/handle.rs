//! How other tasks talk to a running pipeline.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};

use crate::config::Settings;
use crate::counters::Counters;
use crate::engine::{Input, Status};

pub(super) enum Message {
    Input(Input),
    Status(oneshot::Sender<Status>),
}

#[derive(Clone)]
pub struct Handle {
    sender: UnboundedSender<Message>,
    caught_up: watch::Receiver<Option<Instant>>,
    pub counters: Counters,
    pub is_dry_run: bool,
    /// Each read replica's host and port.
    pub replicas: std::sync::Arc<[String]>,
}

impl Handle {
    pub(super) fn new(
        settings: &Settings,
        sender: UnboundedSender<Message>,
        caught_up: watch::Receiver<Option<Instant>>,
        counters: Counters,
    ) -> Self {
        let replicas = settings.replicas.iter().map(|replica| replica.host_and_port.clone()).collect();
        Self { sender, caught_up, counters, is_dry_run: settings.dry_run, replicas }
    }

    pub async fn status(&self) -> Status {
        let (reply, status) = oneshot::channel();
        let _ = self.sender.send(Message::Status(reply));
        status.await.unwrap_or_else(|_| Status { reason: Some("it has stopped".into()), ..Status::default() })
    }

    /// Returns whether all that was committed before the call has had its first delete within `limit`.
    pub async fn sync(&mut self, limit: Duration) -> bool {
        let called = Instant::now();
        let until = called + limit;
        let _ = self.sender.send(Message::Input(Input::Sync { until }));
        let caught_up = self.caught_up.wait_for(|caught_up| *caught_up >= Some(called));
        matches!(tokio::time::timeout_at(until.into(), caught_up).await, Ok(Ok(_)))
    }

    /// The pipeline sends the second deletes that are soon due, saves its checkpoint, and ends.
    pub fn stop(&self) {
        let _ = self.sender.send(Message::Input(Input::Stop));
    }
}
