//! Starts a session: reads the checkpoint, vets new rules, opens the stream and sets the tasks going.

use std::cmp::Ordering::{self, Greater, Less};
use std::sync::Arc;

use tokio::task::{AbortHandle, JoinSet};

use super::ledger::Ledger;
use super::reader::Reader;
use super::session::Session;
use super::stream::{Join, Start, Stream};
use super::{Daemon, Resume, prover, review, table_check, vet};
use crate::cache::{Cache, Checkpoint};
use crate::config::StartFrom;
use crate::error::{Error, MOST_PROBLEMS_SHOWN, Result};
use crate::invalidate::Invalidator;
use crate::mysql::binlog::Cursor;
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, GtidSet, Head, Point, Position, UnloggedReplication};
use crate::plan::{Planner, Reason, Speed, Work};
use crate::rules::{Action, RuleId, Rules};

pub struct Running {
    pub session: Arc<Session>,
    pub tasks: JoinSet<Result<()>>,
    pub reader: AbortHandle,
}

impl Daemon {
    pub(super) async fn start(&self, cache: Arc<Cache>, checkpoint: &mut Checkpoint) -> Result<Running> {
        let (settings, rules) = (&self.settings, &self.settings.rules);
        if !self.has_streamed && !settings.dry_run {
            Error::unless_empty(cache.access_problems(rules).await?)?;
        }
        // A dry run shows what happens from its start on, and must not follow a real daemon's past.
        let records = if settings.dry_run { Vec::new() } else { checkpoint.load(&cache, true).await? };
        let mut resume = Resume::new(rules, &records);
        if self.has_run {
            resume.owed.append(&mut resume.new);
        }

        let mut mysql = Connection::open(&settings.mysql).await?;
        let mut problems = mysql.logging_problems(&settings.mysql).await?;
        if resume.new.is_empty() {
            problems.drain(..).for_each(|problem| tracing::warn!("{problem}"));
        }
        Error::unless_empty(problems)?;
        mysql.demand_binlog_files().await?;
        mysql.binlog_filter().await?.warning().iter().for_each(|warning| tracing::warn!("{warning}"));
        // The schema is read after the head, so that DDL in between is in the stream.
        let head = mysql.head().await.map_err(|error| settings.mysql.explain(error, "REPLICATION CLIENT"))?;
        let may_be_evicted = self.may_be_evicted(&cache, &resume).await?;
        let first_swept = self.needing_a_first_sweep(&resume, &head, may_be_evicted);
        let start = self.starting_point(&resume, &head);
        let replication = mysql.unlogged_replication().await?;
        let vetted = async {
            let schema = Schema::load(&mut mysql, rules).await?;
            Error::unless_empty(vet::rule_problems(settings, &mut mysql, &schema, &resume.new).await?)?;
            Ok((vet::survey(settings, &schema).await?, schema))
        };
        let ((mut survey, schema), Stream { binlog, cursor, join }) =
            tokio::try_join!(vetted, Stream::open(settings, start, &head))?;
        resume.shapes.iter().chain(&self.shapes).for_each(|(id, shapes)| survey.remember(*id, shapes));
        survey.spared.clone_from(&resume.spared);
        for id in survey.incomplete().take(MOST_PROBLEMS_SHOWN) {
            tracing::warn!(rule = %rules[id], "a rule has lost its table or a column");
        }
        for problem in vet::blind_spots(rules, &schema, |_| true).values().take(MOST_PROBLEMS_SHOWN) {
            tracing::error!("{problem}");
        }

        let invalidator = Arc::new(Invalidator::new(settings.clone(), cache, survey));
        *invalidator.queries.server.lock() = Some(mysql.server.clone());
        invalidator.colons.load(&invalidator.cache).await?;
        let mut planner = Planner::new(rules.clone(), schema, mysql.server.mariadb);
        let is_same_server = resume.from.as_ref().is_some_and(|from| from.point.server == head.point.server);
        if let Some(stored) = resume.signatures.take().filter(|_| is_same_server && join == Join::SameLog) {
            planner.recall_signatures(stored, &resume.new);
        }
        table_check::note_rows_at_start(settings, &mut mysql, &mut planner).await?;
        let signatures = planner.known.signatures.clone();
        let reader = Reader::new(settings.clone(), mysql, cursor, planner, head);
        let (delays, replicas) =
            if settings.dry_run { (&[][..], &[][..]) } else { (&settings.delays[..], &settings.replicas[..]) };
        let ledger = Ledger::new(reader.tip(), delays, replicas.len());
        let session = Session::new(invalidator.clone(), ledger, self.watch.clone(), signatures);
        let has_applied = |mark: &String| UnloggedReplication::has_applied(mark, replication.as_ref());
        match join {
            Join::Gap(reason) => session.owe(rules.ids().collect(), reason),
            _ if is_same_server && resume.replicated.iter().any(has_applied) => {
                tracing::warn!("the server has applied another's changes without logging them");
                session.owe(rules.ids().collect(), Reason::LostLog);
            }
            _ => {
                session.owe(resume.owed, Reason::Start);
                // After an eviction the keys are not just possibly stale, so they cannot wait.
                let speed = if may_be_evicted { Speed::Full } else { Speed::Rising };
                session.owe_work(first_swept.clone(), sweeps(rules, first_swept.clone(), speed, Reason::Start));
                session.rising.lock().extend(first_swept.into_iter().filter(|_| speed == Speed::Rising));
                invalidator
                    .submit(&sweeps(rules, resume.gentle, Speed::Gentle, Reason::NewColumn).sweeps, &mut Vec::new());
            }
        }

        let mut tasks = JoinSet::new();
        tasks.spawn_local(session.clone().send_first_deletes());
        tasks.spawn_local(session.clone().send_second_deletes());
        tasks.spawn_local(review::review(session.clone()));
        for (source, endpoint) in [&settings.mysql].into_iter().chain(replicas).enumerate() {
            tasks.spawn_local(prover::prove(session.clone(), source, endpoint.clone()));
        }
        let finished = session.clone();
        invalidator.start(&mut tasks, move || finished.update(Ledger::retire));
        for id in rules.ids().filter(|id| self.is_bloom(*id) && !settings.dry_run) {
            let (invalidator, name, is_current) = (invalidator.clone(), self.name.clone(), session.clone().currency());
            tasks.spawn_local(async move { invalidator.keep_bloom(id, &name, is_current).await });
        }
        if !resume.spared.is_empty() {
            tasks.spawn_local(async move { invalidator.review_spared(resume.spared).await });
        }
        let reader = tasks.spawn_local(reader.run(session.clone(), binlog));
        let mut state = self.watch.state.lock();
        (state.session, state.stream_failure) = (Arc::downgrade(&session), None);
        state.has_checkpoint = resume.new.is_empty() && resume.from.is_some();
        Ok(Running { session, tasks, reader })
    }

    fn is_bloom(&self, id: RuleId) -> bool {
        matches!(self.settings.rules[id].action, Action::Bloom(_))
    }

    /// Whether `UNSTALE_START_FROM=now` may be meeting a lost checkpoint, and not a first start.
    async fn may_be_evicted(&self, cache: &Cache, resume: &Resume) -> Result<bool> {
        if self.settings.start_from != StartFrom::Now || !resume.is_missing || resume.new.is_empty() {
            return Ok(false);
        }
        let has_evicted = cache.has_evicted().await?;
        match has_evicted {
            Some(true) => tracing::warn!(
                "there is no checkpoint, and Redis has evicted keys, so it may have been among them. Sweeping in spite \
                 of UNSTALE_START_FROM=now. To keep a cache that is known to be right, run `unstale adopt` once instead"
            ),
            None => tracing::warn!(
                "there is no checkpoint, and Redis does not tell whether it evicts keys. If this is no first start, \
                 run `unstale sweep`. Allow +info, or unset UNSTALE_START_FROM and run `unstale adopt` once instead"
            ),
            Some(false) => {}
        }
        Ok(has_evicted == Some(true))
    }

    /// The new rules that `UNSTALE_START_FROM` does not spare a sweep.
    fn needing_a_first_sweep(&self, resume: &Resume, head: &Head, may_be_evicted: bool) -> Vec<RuleId> {
        let is_placed = match self.settings.start_from {
            StartFrom::Now => !may_be_evicted,
            _ => self.asked_start(resume, head).is_some(),
        };
        // A filter left by an earlier run of the same rule lacks the rows since.
        resume
            .new
            .iter()
            .copied()
            .filter(|id| !is_placed || self.is_bloom(*id))
            .chain(resume.rising.iter().copied())
            .collect()
    }

    /// The checkpoint, or an earlier place that `UNSTALE_START_FROM` names for new rules.
    fn starting_point(&self, resume: &Resume, head: &Head) -> Start {
        match (self.asked_start(resume, head), &resume.from) {
            (Some((asked, Less)), _) => asked,
            (_, Some(from)) => Start::At(Cursor::at(from.clone()).into()),
            (_, None) => Start::Present(None),
        }
    }

    /// The place that `UNSTALE_START_FROM` names for new rules, and its order against the checkpoint, if they compare.
    fn asked_start(&self, resume: &Resume, head: &Head) -> Option<(Start, Ordering)> {
        let from = resume.from.as_ref();
        match &self.settings.start_from {
            _ if resume.new.is_empty() => None,
            StartFrom::File(file, offset) => {
                let point = Point { file: file.as_str().into(), offset: (*offset).into(), ..head.point.clone() };
                let order = from.map_or(Some(Less), |from| point.partial_cmp(&from.point))?;
                Some((Start::At(Cursor::at(Position { point, created: None, gtids: None }).into()), order))
            }
            StartFrom::Gtids(gtids) => {
                let compare =
                    |done: &GtidSet| done.includes(gtids).then_some(Less).or(gtids.includes(done).then_some(Greater));
                let order = from.map_or(Some(Less), |from| from.gtids.as_ref().and_then(compare))?;
                Some((Start::After(gtids.clone()), order))
            }
            StartFrom::Now | StartFrom::Sweep => None,
        }
    }
}

impl Running {
    /// Returns when a task fails.
    pub async fn failure(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            // A panic ends the process, so a task that could not be joined was aborted.
            ended.unwrap_or(Ok(()))?;
        }
        Ok(())
    }
}

fn sweeps(rules: &Rules, ids: impl IntoIterator<Item = RuleId>, speed: Speed, reason: Reason) -> Work {
    let mut work = Work::default();
    for id in ids {
        work.sweep_at(speed, id, &rules[id], None, reason);
    }
    work
}
