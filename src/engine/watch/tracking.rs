//! Decides when Redis is asked to name the keys that are written. That costs it on every write, so it is asked only while
//! some key is watched.

use std::time::{Duration, Instant};

use crate::engine::{Action, Outbox};
use crate::error::Error;

const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub struct Tracking {
    state: State,
    has_warned: bool,
}

enum State {
    Off { until: Instant },
    Starting,
    On,
}

impl Tracking {
    pub fn new(now: Instant) -> Self {
        Self { state: State::Off { until: now }, has_warned: false }
    }

    pub fn is_on(&self) -> bool {
        matches!(self.state, State::On)
    }

    pub fn poll(&mut self, is_wanted: bool, out: &mut Outbox) {
        match self.state {
            State::Off { until } if is_wanted && out.is_due_else_wake(until) => {
                self.state = State::Starting;
                out.push(Action::StartTracking);
            }
            State::On if !is_wanted => {
                self.state = State::Off { until: out.now };
                out.push(Action::StopTracking);
            }
            _ => {}
        }
    }

    pub fn started(&mut self) {
        if matches!(self.state, State::Starting) {
            self.state = State::On;
            self.has_warned = false;
        }
    }

    pub fn ended(&mut self, error: &Error, now: Instant) {
        let is_refused = matches!(error, Error::Settings(_));
        self.state = State::Off { until: now + if is_refused { RETRY_AFTER_REFUSAL } else { RETRY_AFTER_FAILURE } };
        if !self.has_warned {
            self.has_warned = true;
            tracing::warn!("{error}; watched keys are polled meanwhile, so a late write is served for longer");
        }
    }
}
