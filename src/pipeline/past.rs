//! The task that looks in the past. It takes the reader's batches of changes in order, and answers those that need it
//! with exact keys, or else with their sweeps. Other keys do not wait for it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{timeout, timeout_at};

use super::snapshots::{CHECK_EVERY, OpenSnapshot, Progress, Shared, Snapshots};
use crate::error::{Error, Result};
use crate::jobs::{Context, lookup};
use crate::model::{Point, Value};
use crate::mysql::results;
use crate::mysql::schema::listing;
use crate::plan::past::{Changes, History, Question, Replay, Unanswerable};
use crate::plan::{Reason, Work};
use crate::rules::{Age, Invalidation, RuleId, TablePattern};

/// The reader waits while more rows than this do.
const MOST_QUEUED: usize = 20_000;
/// Batches that wait are joined up to this many rows, so that they share round trips.
const MOST_JOINED: usize = 2000;
/// A longer history is given up, along with its snapshots.
const MOST_HISTORY: usize = 400_000;
const REST_AFTER_OVERFLOW: Duration = Duration::from_secs(1);
/// How long an answer waits for a new snapshot, after DDL or a change that has left a gap in the history.
const LONGEST_RENEWAL: Duration = Duration::from_millis(500);
const REST_AFTER_FAILED_LOOKUP: Duration = Duration::from_secs(10);
/// Values that one query asks for.
const AT_ONCE: usize = 512;
/// More rows than this are walked on another thread, since the lease is renewed on this one.
const MOST_INLINE: usize = 20_000;

struct Batch {
    number: u64,
    /// Its first transaction begins at or after this point.
    start: Point,
    changes: Changes,
}

pub struct Answer {
    /// It is for all batches up to this one.
    pub number: u64,
    pub works: Vec<Work>,
    /// The end of the log after the snapshot was asked.
    pub asked_until: Option<Point>,
}

/// The reader's end. To drop it ends the task.
pub struct Past {
    batches: UnboundedSender<Batch>,
    answers: UnboundedReceiver<Answer>,
    shared: Rc<Shared>,
    _task: JoinSet<()>,
}

impl Past {
    pub fn new(context: Rc<Context>) -> Self {
        let (batches, received) = unbounded_channel();
        let (sender, answers) = unbounded_channel();
        let shared = Rc::new(Shared::default());
        let task = Task {
            snapshots: Snapshots::new(context.clone(), shared.clone()),
            context,
            shared: shared.clone(),
            history: History::default(),
            answers: sender,
            lookup_tables: HashMap::default(),
            lookups_rest_until: HashMap::default(),
            asked_until: None,
        };
        let mut tasks = JoinSet::new();
        tasks.spawn_local(task.run(received));
        Self { batches, answers, shared, _task: tasks }
    }

    pub fn has_snapshot(&self) -> bool {
        self.shared.has_snapshot.get()
    }

    pub fn send(&self, number: u64, start: Point, changes: Changes) {
        self.shared.queued_rows.update(|rows| rows + changes.len());
        let _ = self.batches.send(Batch { number, start, changes });
    }

    /// To be called once all changes up to there have been sent. `None` if later ones are not recorded.
    pub fn note_progress(&self, progress: Option<Progress>) {
        self.shared.progress.replace(progress);
    }

    pub fn is_full(&self) -> bool {
        self.shared.queued_rows.get() > MOST_QUEUED
    }

    /// It may be cancelled without loss.
    pub async fn answer(&mut self) -> Answer {
        self.answers.recv().await.expect("the task lasts as long as this")
    }
}

struct Task {
    context: Rc<Context>,
    shared: Rc<Shared>,
    snapshots: Snapshots,
    history: History,
    answers: UnboundedSender<Answer>,
    /// For each rule with a lookup, the tables whose writes can change its result. `None` if they are not known.
    lookup_tables: HashMap<RuleId, Option<BTreeSet<String>>>,
    lookups_rest_until: HashMap<RuleId, Instant>,
    asked_until: Option<Point>,
}

impl Task {
    async fn run(mut self, mut batches: UnboundedReceiver<Batch>) {
        let mut next = None;
        loop {
            let Some(mut batch) = next.take().or_else(|| batches.try_recv().ok()) else {
                self.renew(None, false);
                let is_idle = self.snapshots.is_empty() && self.shared.progress.borrow().is_none();
                tokio::select! {
                    biased;
                    () = self.snapshots.changed() => {}
                    batch = batches.recv() => next = batch,
                    () = tokio::time::sleep(CHECK_EVERY), if !is_idle => {}
                }
                continue;
            };
            while next.is_none()
                && let Ok(more) = batches.try_recv()
            {
                if more.changes.loses_any() || batch.changes.len() + more.changes.len() > MOST_JOINED {
                    next = Some(more);
                } else {
                    batch.number = more.number;
                    batch.changes.append(more.changes);
                }
            }
            let rows = batch.changes.len();
            let answer = self.take(batch).await;
            self.shared.queued_rows.update(|queued| queued.saturating_sub(rows));
            if let Some((answer, is_exact)) = answer {
                // So that a change which follows a `/sync` is exact again.
                let deadline = Instant::now() + LONGEST_RENEWAL;
                while !is_exact
                    && !self.snapshots.is_sound(&self.history)
                    && self.snapshots.may_open()
                    && Instant::now() < deadline
                {
                    next = next.or_else(|| batches.try_recv().ok());
                    self.renew(next.as_ref(), true);
                    let _ = timeout(CHECK_EVERY / 10, self.snapshots.changed()).await;
                }
                let _ = self.answers.send(answer);
            }
            // In a backlog the queue never runs dry.
            tokio::task::yield_now().await;
            self.snapshots.changed().now_or_never();
            next = next.or_else(|| batches.try_recv().ok());
            self.renew(next.as_ref(), false);
        }
    }

    /// `next` is the oldest batch that waits.
    fn renew(&mut self, next: Option<&Batch>, is_urgent: bool) {
        let boundary = self.shared.progress.borrow().as_ref().map(|progress| progress.boundary.clone());
        match next.map(|batch| batch.start.clone()).or(boundary) {
            Some(point) => self.snapshots.renew(&point, &mut self.history, is_urgent),
            None => {
                self.snapshots.end_all(Duration::ZERO);
                self.shared.has_snapshot.set(false);
            }
        }
    }

    /// Also returns whether the batch was free of DDL, and had its exact keys.
    async fn take(&mut self, Batch { number, start, mut changes }: Batch) -> Option<(Answer, bool)> {
        let is_answered = changes.is_answered();
        self.history.begin(&changes);
        if changes.has_statement {
            self.lookup_tables.clear();
        }
        self.asked_until = None;
        let replayed = self.replay(&start, &mut changes).await;
        let is_exact = replayed.is_some() && !changes.has_ddl;
        let mut works = replayed.unwrap_or_else(|| vec![std::mem::take(&mut changes.fallback)]);
        for work in &mut works {
            changes.take_old_lookups(work);
        }
        works.extend(self.look_up(&start, &changes).await);
        if self.history.size() > MOST_HISTORY {
            self.history.lose_all();
            self.snapshots.end_all(REST_AFTER_OVERFLOW);
        }
        is_answered.then(|| (Answer { number, works, asked_until: self.asked_until.take() }, is_exact))
    }

    /// The exact work for the batch's rows, if it can be had.
    async fn replay(&mut self, start: &Point, changes: &mut Changes) -> Option<Vec<Work>> {
        let is_recorded = !self.snapshots.is_empty();
        let held = self.snapshots.before(start, &mut self.history);
        let mut replay =
            Replay::new(self.context.settings.rules.clone(), changes, held.as_ref().map_or(0, |it| it.since));
        let Some(held) = held else {
            if is_recorded {
                replay.give_up(&mut self.history);
            }
            return None;
        };
        let deadline = held.deadline();
        let mut is_asked = false;
        let outcome = loop {
            let questions;
            (replay, questions) = advance(replay, &mut self.history).await;
            let questions = match questions {
                Ok(questions) if questions.is_empty() => break Ok(()),
                Ok(questions) => questions,
                Err(Unanswerable) => break Err(None),
            };
            is_asked = true;
            let asked = within(deadline, ask(held, &questions, &mut replay)).await;
            self.context.counters.count_query("past", &asked);
            if let Err(error) = asked {
                break Err(Some(error));
            }
        };
        let is_exact = match outcome {
            Err(Some(error)) => self.fail(&error),
            outcome => (!is_asked || self.finish_asking().await) && outcome.is_ok(),
        };
        let works = std::mem::take(&mut replay.works);
        replay.give_up(&mut self.history);
        is_exact.then_some(works)
    }

    /// The work for lookups of old values: the keys that they led to in the past, and each lookup again for the present.
    async fn look_up(&mut self, start: &Point, changes: &Changes) -> Vec<Work> {
        let mut by_rule = BTreeMap::<_, Vec<_>>::new();
        changes.old_lookups.each(|rule, lookup| {
            if let Invalidation::LookUp { inputs, .. } = lookup {
                by_rule.entry(rule).or_default().push(inputs.unpack());
            }
        });
        let mut works = Vec::new();
        for (id, rows) in by_rule {
            // A present lookup of an old value sweeps if it finds nothing, and one of a new value does not.
            let age = if self.look_up_rule(start, id, &rows, &mut works).await { Age::New } else { Age::Old };
            let mut again = Work::default();
            for inputs in &rows {
                again.add_row(id, &self.context.settings.rules[id], inputs, age, Reason::Lookup);
            }
            works.push(again);
        }
        works
    }

    /// Returns whether the snapshot had all that these rows can have led to.
    async fn look_up_rule(
        &mut self,
        start: &Point,
        id: RuleId,
        mut rows: &[Vec<Value>],
        works: &mut Vec<Work>,
    ) -> bool {
        let context = self.context.clone();
        let rule = &context.settings.rules[id];
        let is_resting = self.lookups_rest_until.get(&id).is_some_and(|until| Instant::now() < *until);
        let held = self.snapshots.before(start, &mut self.history).filter(|_| !is_resting);
        let (Some(held), Some(query)) = (held, &rule.lookup) else { return false };
        let (since, deadline) = (held.since, held.deadline());
        let snapshot = &mut held.snapshot;
        let queries = async {
            if let Entry::Vacant(unknown) = self.lookup_tables.entry(id) {
                unknown.insert(listing::tables_behind(&mut snapshot.mysql, &query.words()).await?);
            }
            while !rows.is_empty() {
                let (some, rest) = rows.split_at(lookup::count_for_one_query(rule, rows));
                let mut found = lookup::Found::default();
                lookup::find(&mut snapshot.mysql, id, rule, some, &mut found).await?;
                works.push(found.work);
                rows = rest;
            }
            Ok(())
        };
        let result = within(deadline, queries).await;
        context.counters.count_query("past", &result);
        if let Err(error) = result {
            self.lookups_rest_until.insert(id, Instant::now() + REST_AFTER_FAILED_LOOKUP);
            return self.fail(&error);
        }
        let is_unwritten = |tables: &BTreeSet<String>| !self.history.is_written(tables.iter(), since);
        let is_whole = self.lookup_tables.get(&id).is_some_and(|tables| tables.as_ref().is_some_and(is_unwritten));
        self.finish_asking().await && is_whole
    }

    /// Returns whether the snapshot's answers can be used.
    async fn finish_asking(&mut self) -> bool {
        match self.snapshots.finish_asking().await {
            Ok(log_end) => self.asked_until = Some(log_end),
            Err(error) => return self.fail(&error),
        }
        true
    }

    fn fail(&mut self, error: &Error) -> bool {
        tracing::debug!("{error}; the rows' earlier values cannot be read, so their rules are swept instead");
        self.snapshots.discard_oldest();
        false
    }
}

async fn advance(mut replay: Replay, history: &mut History) -> (Replay, Result<Vec<Question>, Unanswerable>) {
    if replay.size(history) <= MOST_INLINE {
        let questions = replay.advance(history);
        return (replay, questions);
    }
    let mut lent = std::mem::take(history);
    let walk = tokio::task::spawn_blocking(move || (replay.advance(&mut lent), replay, lent));
    let (questions, replay, lent) = walk.await.expect("the walk does not panic");
    *history = lent;
    (replay, questions)
}

async fn ask(held: &mut OpenSnapshot, questions: &[Question], replay: &mut Replay) -> Result<()> {
    for question in questions {
        for some in question.values.chunks(AT_ONCE) {
            let (count, parameters) = results::padded(some.iter().map(Vec::as_slice));
            let tail = format!("WHERE {}", results::is_among(&question.search(), count));
            let mysql = &mut held.snapshot.mysql;
            let mut selection = results::select_from(
                mysql,
                (&TablePattern::of(question.table().clone()), question.table()),
                &question.columns(),
                &tail,
                &parameters,
            )
            .await?;
            while let Some(row) = selection.next().await? {
                replay
                    .answers
                    .learn(question, row)
                    .map_err(|Unanswerable| Error::mysql("the query returned too many rows, or unexpected ones"))?;
                // Deletes share this thread.
                tokio::task::coop::consume_budget().await;
            }
        }
    }
    // Walking so many rows takes a while. MariaDB cannot unlock its tables and go on.
    if replay.answers.rows > MOST_INLINE && !held.snapshot.mysql.server.mariadb {
        held.snapshot.unlock_tables().await?;
    }
    Ok(())
}

async fn within(deadline: Instant, queries: impl Future<Output = Result<()>>) -> Result<()> {
    timeout_at(deadline.into(), queries).await.unwrap_or(Err(Error::mysql("the queries take too long")))
}
