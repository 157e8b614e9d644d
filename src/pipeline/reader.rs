//! The task that reads the binlog through the planner, across any number of MySQL's outages.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use super::held::Holds;
use super::kept_schema::KeptSchema;
use super::past::{Answer, Past};
use super::snapshots::Progress;
use super::stream::Stream;
use super::table_check::TableCheck;
use super::tasks::Inputs;
use crate::counters::RowCounters;
use crate::engine::{Input, Join, Read, ReaderProgress, Rejoined, StartSweeps, Started, StreamRequest};
use crate::error::{Error, MOST_PROBLEMS_SHOWN, Result};
use crate::jobs::Context;
use crate::model::{LogEnd, Point, Position, TableName};
use crate::mysql::binlog::{Binlog, Cursor, Event, STREAM_TIMED_OUT};
use crate::mysql::schema::{BlindSpot, TablesRead};
use crate::mysql::statement::Statement;
use crate::mysql::stored_code::StoredCode;
use crate::mysql::{Connection, server, unlogged};
use crate::plan::{Planner, Reason, RuleFit, Stretch, Work};
use crate::retry::{Backoff, TIMEOUT};
use crate::rules::KeyShapes;

/// After being refused this often at one place in the log, the reader gives that part up and sweeps.
const MOST_REFUSALS: u32 = 3;
/// In a backlog more is on its way, and larger batches cost both servers less.
const BACKLOG_BATCH: Duration = Duration::from_millis(5);
/// A trigger can be made outside the log, so a look at them is not trusted for long.
const STORED_CODE_LASTS: Duration = Duration::from_secs(2);

/// All that passes between the reader and the rest of the pipeline.
pub struct ReaderLink {
    pub inputs: Inputs,
    pub read_more: UnboundedReceiver<()>,
    pub log_ends: watch::Receiver<Option<LogEnd>>,
    pub schema: KeptSchema,
}

pub struct Reader {
    context: Rc<Context>,
    link: ReaderLink,
    /// For the schema.
    mysql: Connection,
    cursor: Cursor,
    planner: Planner,
    holds: Holds,
    past: Past,
    /// The end of the log when a snapshot was last asked.
    past_asked_until: Option<Point>,
    stored_code_read_at: Instant,
    fit: RuleFit,
    table_check: TableCheck,
    /// The end of the log on connecting. What lies before it is backlog.
    first_log_end: Point,
    log_end: LogEnd,
    /// When the schema was last read, until the reader has passed all DDL that it shows.
    schema_read_at: Option<Instant>,
    sent_at: Instant,
    rows: RowCounters,
}

impl Reader {
    pub fn new(
        context: Rc<Context>,
        link: ReaderLink,
        mysql: Connection,
        cursor: Cursor,
        mut planner: Planner,
        fit: RuleFit,
        log_end: LogEnd,
    ) -> Self {
        planner.start_before(&log_end.point);
        Self {
            rows: context.counters.rows(&context.tables),
            holds: Holds::new(&cursor),
            past: Past::new(context.clone()),
            past_asked_until: None,
            stored_code_read_at: Instant::now(),
            context,
            link,
            mysql,
            cursor,
            table_check: TableCheck::new(&planner),
            planner,
            fit,
            first_log_end: log_end.point.clone(),
            log_end,
            schema_read_at: Some(Instant::now()),
            sent_at: Instant::now(),
        }
    }

    /// Opens the first snapshot, so that the first cascade is exact too.
    pub async fn await_snapshot(&mut self) {
        if self.planner.past.is_needed() {
            self.planner.past.want_snapshot();
            self.end_stretch();
            while self.holds.awaits_past() {
                self.holds.release(self.past.answer().await.number);
            }
        }
    }

    pub fn announce_start(&self, shapes: KeyShapes, sweeps: StartSweeps) {
        let signatures = self.planner.known.signatures.clone();
        let started = Started { position: self.position(), fit: self.fit.clone(), shapes, signatures, sweeps };
        self.link.inputs.send(Input::Started(started.into()));
    }

    /// For a start that has not noted which tables have rows. Until they are, an unlogged TRUNCATE cannot show.
    pub fn check_tables_soon(&mut self) {
        self.table_check.hurry_to(Instant::now() + Duration::from_secs(1));
    }

    fn position(&self) -> ReaderProgress {
        let held = self.holds.oldest();
        let is_backlog = !held.boundary.reaches(&self.first_log_end) && self.cursor.seconds > 0;
        ReaderProgress {
            commits: self.cursor.commits(),
            boundary: held.boundary.clone(),
            resume_at: held.resume_at.clone(),
            log_end: self.log_end.point.clone(),
            log_end_asked: self.log_end.asked,
            backlog_since: if is_backlog { self.mysql.server.moment(self.cursor.seconds) } else { None },
        }
    }

    pub async fn run(mut self, mut binlog: Binlog) -> Infallible {
        let mut backoff = Backoff::default();
        let mut failed_at = self.cursor.boundary();
        let mut refusals = 0;
        loop {
            let connected_at = Instant::now();
            let Err(mut error) = self.read(binlog).await;
            self.link.inputs.send(Input::StreamFailed(error.clone()));
            self.send_work().await;
            while self.holds.awaits_past() {
                let answer = self.past.answer().await;
                self.take_answer(answer).await;
            }
            // Its snapshots may be of a server that is gone.
            self.past = Past::new(self.context.clone());
            if connected_at.elapsed() > TIMEOUT {
                backoff.reset();
            }
            if failed_at != self.cursor.boundary() {
                failed_at = self.cursor.boundary();
                refusals = 0;
            }
            refusals += u32::from(error.is_lasting_refusal());
            binlog = loop {
                sleep_until(backoff.after(&error, Instant::now()).into()).await;
                match self.reconnect(refusals >= MOST_REFUSALS).await {
                    Ok(binlog) => break binlog,
                    Err(next) => error = next,
                }
                self.link.inputs.send(Input::StreamFailed(error.clone()));
            };
            tracing::info!("the binlog streams again");
        }
    }

    async fn reconnect(&mut self, gives_up: bool) -> Result<Binlog> {
        let settings = self.context.settings.clone();
        self.mysql = Connection::open(&settings.mysql).await?;
        unlogged::demand_binlog_files(&mut self.mysql).await?;
        let log_end = server::log_end(&mut self.mysql).await?;
        let request = if gives_up {
            StreamRequest::at_end(&log_end, Join::Gap(Reason::LostLog))
        } else {
            let seen = self.cursor.commits().gtids;
            StreamRequest::going_on(&self.cursor.position(), &seen, &log_end, settings.lossless_failover)
        };
        // The cursor also has a count of the transactions read, which the proof of visibility goes on from.
        let cursor = if request.join == Join::SameLog { self.cursor.clone() } else { Cursor::at(request.position) };
        let Stream { binlog, cursor, join } = Stream::open_at(&settings, cursor, request.join, &log_end).await?;
        if join != Join::SameLog {
            let tables = self.planner.schema.read_all(&mut self.mysql, &settings.rules).await?;
            self.update_schema(tables);
            self.planner.leave_log(&self.cursor.boundary());
            // That work belongs to the old log.
            let work = std::mem::take(&mut self.planner.work);
            self.send(work).await;
            self.holds = Holds::new(&cursor);
        }
        self.holds.end_stretch(&cursor, self.planner.is_waiting(&cursor.boundary()));
        self.planner.resume(&cursor.boundary(), &log_end.point, self.mysql.server.mariadb);
        self.table_check = TableCheck::RestingUntil(Instant::now());
        self.cursor = cursor;
        self.past_asked_until = self.past_asked_until.take().map(|_| log_end.point.clone());
        self.first_log_end = log_end.point.clone();
        self.log_end = log_end;
        self.context.queries.server.replace(Some(self.mysql.server.clone()));
        let rejoined = Rejoined { join, position: self.position(), signatures: self.planner.known.signatures.clone() };
        self.link.inputs.send(Input::Rejoined(rejoined.into()));
        Ok(binlog)
    }

    async fn read(&mut self, mut binlog: Binlog) -> Result<Infallible> {
        let mut silence = std::pin::pin!(sleep(TIMEOUT));
        loop {
            self.plan_events(&mut binlog).await?;
            if self.sent_at.elapsed() >= BACKLOG_BATCH || self.cursor.boundary().reaches(&self.log_end.point) {
                self.send_work().await;
            }
            silence.as_mut().reset((Instant::now() + TIMEOUT).into());
            loop {
                tokio::select! {
                    biased;
                    answer = self.past.answer() => self.take_answer(answer).await,
                    Ok(()) = self.link.log_ends.changed() => self.take_log_end().await?,
                    filled = binlog.fill() => break filled?,
                    () = &mut silence => return Err(Error::mysql(STREAM_TIMED_OUT)),
                }
            }
        }
    }

    /// Plans all events that have arrived.
    async fn plan_events(&mut self, binlog: &mut Binlog) -> Result<()> {
        // A statement may be left from before an outage.
        self.read_outdated_tables().await?;
        while let Some(event) = binlog.next(&mut self.cursor)? {
            match event {
                Event::Quiet => continue,
                Event::TableMap { id, body } => self.planner.table_map(id, body),
                Event::Rows(rows) => {
                    if let Some((rule, count)) = self.planner.rows(&rows) {
                        self.rows.count(rule, rows.op, count);
                    }
                }
                Event::Statement(statement, ran) => self.plan_statement(*statement, ran).await?,
                Event::ServerStart => self.planner.server_start(),
                Event::Xa(step) => self.planner.xa(*step),
                Event::Unknown(kind) => {
                    tracing::warn!(kind, position = %self.cursor.boundary(), "a binlog event is not understood");
                    self.planner.sweep_all(Reason::UnknownEvent);
                }
            }
            self.planner.work.sweeps.reasons.place(|| self.cursor.boundary());
            if self.planner.outdated.is_urgent {
                self.read_outdated_tables().await?;
            } else if self.planner.work.is_full() || self.planner.past.is_full() {
                self.send_work().await;
            }
        }
        self.read_outdated_tables().await?;
        if self.cursor.is_at_boundary() {
            self.planner.tidy();
        }
        Ok(())
    }

    async fn plan_statement(&mut self, statement: Statement, ran: RangeInclusive<u64>) -> Result<()> {
        let at = self.cursor.boundary();
        self.past_asked_until.take_if(|until| at.reaches(until));
        self.planner.past.is_asked_ahead = self.holds.asks_snapshot() || self.past_asked_until.is_some();
        let Some(write) = self.planner.statement(statement, ran, &at) else { return Ok(()) };
        if self.planner.is_ignored(&write, &self.context.settings.ignore_statements_on) {
            return Ok(());
        }
        let known =
            self.planner.stored_code.as_ref().filter(|_| self.stored_code_read_at.elapsed() < STORED_CODE_LASTS);
        if known.is_none_or(|code| code.is_confined(&write).is_none()) {
            let named = write.tables.iter().chain(&write.functions).map(|name| &name.database);
            let databases = named.chain(known.into_iter().flat_map(StoredCode::databases)).cloned().collect();
            self.send_work().await;
            let code =
                self.context.queries.run_on_new("tables", async |mysql| StoredCode::read(mysql, databases).await).await;
            self.planner.stored_code =
                code.inspect_err(|error| tracing::debug!("{error}; could not look for triggers")).ok();
            self.stored_code_read_at = Instant::now();
        }
        self.planner.write(&write);
        Ok(())
    }

    /// Reads the tables that the planner waits for, and has it finish their statements.
    async fn read_outdated_tables(&mut self) -> Result<()> {
        let outdated = &self.planner.outdated;
        if outdated.is_empty() {
            return Ok(());
        }
        let (names, may_be_unlogged) =
            ((!outdated.is_total).then(|| outdated.tables.clone()), outdated.may_be_unlogged);
        self.reload(names.as_ref()).await?;
        self.planner.finish_statements();
        if may_be_unlogged {
            self.table_check.hurry_to(Instant::now());
        }
        self.send_work().await;
        Ok(())
    }

    /// Hands the planned work to the engine, and waits until that has room for more.
    async fn send_work(&mut self) {
        let work = self.end_stretch();
        self.send(work).await;
        while self.past.is_full() {
            if let Ok(answer) = timeout(BACKLOG_BATCH, self.past.answer()).await {
                self.take_answer(answer).await;
            }
        }
        // In a backlog the socket never runs dry, and the other sockets need their turn.
        tokio::task::yield_now().await;
    }

    /// Returns the work for the log since the last call, but for what it sends to the past.
    fn end_stretch(&mut self) -> Work {
        self.cursor.learn(&self.log_end);
        let boundary = self.cursor.boundary();
        self.planner.pass(&boundary);
        let mut work = std::mem::take(&mut self.planner.work);
        let start = self.holds.end_stretch(&self.cursor, self.planner.is_waiting(&boundary));
        work.set_origin(|rules| Stretch {
            from: Position { gtids: None, point: start.resume_at.point.clone(), created: start.resume_at.created },
            after: start.point.clone(),
            until: self.cursor.point().clone(),
            signatures: self.planner.known.signatures.clone(),
            rules,
        });
        let is_past_wanted =
            self.past.has_snapshot() || self.planner.past.is_needed() && !self.position().is_far_behind();
        if let Some(changes) = self.planner.past.take(&mut work, is_past_wanted) {
            if changes.is_answered() {
                self.holds.await_past(start.clone(), changes.needs_past());
            }
            self.past.send(start.number, start.boundary, changes);
        }
        self.past
            .note_progress(self.planner.past.is_on().then(|| Progress { boundary, commits: self.cursor.commits() }));
        self.sent_at = Instant::now();
        work
    }

    async fn send(&mut self, mut work: Work) {
        self.context.colons.remember(&self.context.settings.rules, std::mem::take(&mut work.colons));
        let read = Read { work, position: self.position(), signatures: self.planner.known.signatures.clone() };
        self.link.inputs.send(Input::Read(read.into()));
        self.link.read_more.recv().await;
    }

    async fn take_answer(&mut self, Answer { number, mut works, asked_until }: Answer) {
        self.past_asked_until = asked_until.or(self.past_asked_until.take());
        let last = works.pop().unwrap_or_default();
        for work in works {
            self.send(work).await;
        }
        self.holds.release(number);
        self.send(last).await;
    }

    async fn take_log_end(&mut self) -> Result<()> {
        let latest = self.link.log_ends.borrow_and_update().clone();
        let Some(log_end) = latest.filter(|latest| latest.asked >= self.log_end.asked) else { return Ok(()) };
        if !log_end.point.reaches(&self.log_end.point) {
            return Err(Error::mysql("the server at the address no longer has the binlog that was being read"));
        }
        self.log_end = log_end;
        self.send_work().await;
        if self.schema_read_at.is_some_and(|at| at < self.log_end.asked)
            && self.cursor.boundary().reaches(&self.log_end.point)
        {
            self.schema_read_at = None;
            self.fit = RuleFit::of(&self.context.settings.rules, &self.planner.schema);
            self.link.inputs.send(Input::SchemaSettled(self.fit.shapes.clone()));
        }
        self.check_tables().await
    }

    /// Sweeps the tables that have changed outside the log.
    async fn check_tables(&mut self) -> Result<()> {
        let read = self.cursor.boundary();
        let Some(result) = self.table_check.poll(&self.context.settings, &mut self.planner, &read) else {
            return Ok(());
        };
        self.context.counters.count_query("tables", &result);
        let observation = match result {
            Ok(observation) => observation,
            Err(error) => {
                tracing::warn!("{error}; could not look for unlogged DDL");
                return Ok(());
            }
        };
        let changed = self.planner.known.unexplained(&observation, &self.planner.schema);
        let unreadable =
            self.planner.schema.tables().filter(|(_, it)| matches!(it.blind_spot, Some(BlindSpot::Unreadable(_))));
        let outdated: BTreeSet<_> = unreadable.map(|(name, _)| name).chain(&changed).cloned().collect();
        if !outdated.is_empty() {
            self.reload(Some(&outdated)).await?;
            let (rules, sweeps) = self.planner.sweeps_for_unlogged_ddl(&changed);
            if let Some(table) = changed.first().filter(|_| !rules.is_empty()) {
                tracing::warn!(%table, tables = changed.len(), "a table has changed outside the binlog");
            }
            self.link.inputs.send(Input::UnloggedDdl { rules, sweeps: sweeps.into() });
        }
        self.planner.known.accept(observation, &changed, &self.planner.schema);
        Ok(())
    }

    /// Reads these tables again, or all.
    async fn reload(&mut self, names: Option<&BTreeSet<TableName>>) -> Result<()> {
        // Earlier commits need not wait for it.
        self.send_work().await;
        let tables = match names {
            Some(names) => self.planner.schema.read_settled(&mut self.mysql, names).await?,
            None => self.planner.schema.read_all(&mut self.mysql, &self.context.settings.rules).await?,
        };
        self.update_schema(tables);
        Ok(())
    }

    fn update_schema(&mut self, tables: TablesRead) {
        let names: Vec<_> = tables.keys().cloned().collect();
        self.planner.update(tables);
        let rules = &self.context.settings.rules;
        let schema = &self.planner.schema;
        let were_incomplete = self.fit.incomplete();
        let were_blind = self.fit.blind();
        for name in schema.with_descendants(names) {
            self.fit.update(&name, rules, schema);
            if let Some((table, blind_spot)) = schema.blind_spot(&name)
                && rules.on(&name, schema.case).iter().any(|id| !were_blind.contains(id))
            {
                tracing::error!("keys of {name} can go stale, since {table} {blind_spot}");
            }
        }
        for id in self.fit.incomplete().difference(&were_incomplete).take(MOST_PROBLEMS_SHOWN) {
            tracing::warn!(rule = %rules[*id], "a rule has lost its table or a column, so it now sweeps when it cannot work out a key. `unstale check` says which");
        }
        self.schema_read_at = Some(Instant::now());
        self.link.inputs.send(Input::SchemaRead(self.fit.clone()));
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.link.schema.put_back(&mut self.planner, self.holds.oldest().resume_at.clone());
    }
}
