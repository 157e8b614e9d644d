//! Work that waits long for its last delete need not stay in memory: most of it can be had from the log again.

use std::sync::Arc;

use super::Work;
use crate::model::{Point, Position, Signatures};
use crate::rules::{RuleId, Rules};

/// A part of the log.
#[derive(Debug, Clone)]
pub struct Stretch {
    /// The start of its first transaction.
    pub from: Position,
    /// The ends of the event before it, and of its last.
    pub after: Point,
    pub until: Point,
    /// The tables as they were when it was read.
    pub signatures: Arc<Signatures>,
    /// The rules that it has work for, in order.
    pub rules: Vec<RuleId>,
}

impl Stretch {
    /// Takes in a later stretch and the log between them, if they can be read as one.
    pub fn extend(&mut self, later: &Self) -> bool {
        let is_later = later.from.order_in_one_log(&self.from).is_some_and(|order| order.is_ge());
        let is_one = is_later && later.after.reaches(&self.until) && Arc::ptr_eq(&self.signatures, &later.signatures);
        if is_one {
            self.until = later.until.clone();
            self.rules.extend(&later.rules);
            self.rules.sort_unstable();
            self.rules.dedup();
        }
        is_one
    }
}

/// Where some work can be had again.
#[derive(Debug)]
pub struct Origin {
    pub stretch: Stretch,
    /// The part of the work that the stretch does not give.
    pub rest: Work,
}

impl Work {
    /// All of `works` in one.
    pub fn joined<'a>(works: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut all, mut rest, mut stretch) = (Self::default(), Self::default(), None::<Stretch>);
        for work in works {
            all.absorb(work);
            let origin = work.origin.as_ref().filter(|origin| match &mut stretch {
                Some(stretch) => stretch.extend(&origin.stretch),
                none => none.replace(origin.stretch.clone()).is_none(),
            });
            rest.absorb(origin.map_or(work, |origin| &origin.rest));
        }
        all.origin = stretch.map(|stretch| Box::new(Origin { stretch, rest: rest.sealed() }));
        all
    }

    /// What stands for `works` in little memory: stretches to read again, and up to `room` bytes of what those do not
    /// give. Beyond that, sweeps take its place.
    pub fn shrunk<'a>(works: impl IntoIterator<Item = &'a Self>, rules: &Rules, room: usize) -> Self {
        let (mut rest, mut stretches) = (Self::default(), Vec::new());
        for work in works {
            rest.absorb(work.origin.as_ref().map_or(work, |origin| &origin.rest));
            stretches.append(&mut rest.rereads);
            stretches.extend(work.origin.iter().map(|origin| origin.stretch.clone()));
        }
        stretches.dedup_by(|later, earlier| earlier.extend(later));
        rest.sweeps.reasons = Default::default();
        if rest.size() > room {
            rest = Self::covering([&rest], rules);
        }
        rest.rereads = stretches;
        if rest.size() > room { Self::covering([&rest], rules) } else { rest }
    }
}
