//! Reads the binlog through the planner into the ledger, across any number of MySQL's outages.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ledger::Tip;
use super::session::Session;
use super::stream::{Join, Start, Stream};
use super::table_check::TableCheck;
use crate::config::Settings;
use crate::error::{Error, MOST_PROBLEMS_SHOWN, Result};
use crate::mysql::binlog::{Binlog, Cursor, Event};
use crate::mysql::schema::{BlindSpot, Tables};
use crate::mysql::{Connection, Head, Point};
use crate::observe::{METRICS, Pulse, RowCounters};
use crate::patience::{Backoff, SILENCE};
use crate::plan::{Planner, Reason, Survey};
use crate::rules::TableName;

/// After failing this often at one place in the log, the reader gives that part up and sweeps.
const MOST_ATTEMPTS: u32 = 3;
const BACKLOG_BATCH: Duration = Duration::from_millis(5);

pub struct Reader {
    settings: Arc<Settings>,
    /// For the schema.
    mysql: Connection,
    cursor: Cursor,
    planner: Planner,
    table_check: TableCheck,
    /// The end of the log on connecting, and when last asked.
    first_head: Head,
    head: Head,
    /// When the schema last changed, until the shapes from before that have been forgotten.
    reshaped_at: Option<Instant>,
    flushed_at: Instant,
    rows: RowCounters,
    pulse: Pulse,
}

impl Reader {
    pub fn new(settings: Arc<Settings>, mysql: Connection, cursor: Cursor, planner: Planner, head: Head) -> Self {
        let (rows, pulse) = (RowCounters::new(&settings.rules), Pulse::new("binlog reader"));
        Self {
            settings,
            mysql,
            cursor,
            table_check: TableCheck::new(&planner),
            planner,
            first_head: head.clone(),
            head,
            reshaped_at: Some(Instant::now()),
            flushed_at: Instant::now(),
            rows,
            pulse,
        }
    }

    pub fn tip(&self) -> Tip {
        let boundary = self.cursor.boundary();
        let is_backlog = !boundary.reaches(&self.first_head.point) && self.cursor.seconds > 0;
        Tip {
            mark: self.cursor.mark(),
            position: self.cursor.position(),
            head: self.head.point.clone(),
            backlog: is_backlog.then(|| self.mysql.server.moment(self.cursor.seconds)).flatten(),
            boundary,
        }
    }

    pub async fn run(mut self, session: Arc<Session>, mut binlog: Binlog) -> Result<()> {
        let (mut backoff, mut failures) = (Backoff::default(), None::<(Point, u32)>);
        loop {
            let connected_at = Instant::now();
            let Err(mut error) = self.read(&session, binlog).await;
            if matches!(error, Error::Redis(_)) {
                return Err(error);
            }
            session.watch.state.lock().stream_failure = Some(error.to_string());
            self.flush(&session).await;
            if connected_at.elapsed() > SILENCE {
                backoff.reset();
            }
            let (place, is_unreadable) = (self.cursor.boundary(), error.is_lasting_refusal());
            let attempts =
                u32::from(is_unreadable) + failures.filter(|(last, _)| *last == place).map_or(0, |(_, count)| count);
            failures = Some((place, attempts));
            binlog = loop {
                self.pulse.beat(Instant::now());
                backoff.after(&error).await;
                match self.reconnect(&session, attempts >= MOST_ATTEMPTS).await {
                    Ok(binlog) => break binlog,
                    Err(next) => error = next,
                }
                session.watch.state.lock().stream_failure = Some(error.to_string());
            };
            session.watch.state.lock().stream_failure = None;
        }
    }

    async fn reconnect(&mut self, session: &Session, gives_up: bool) -> Result<Binlog> {
        self.mysql = Connection::open(&self.settings.mysql).await?;
        self.mysql.demand_binlog_files().await?;
        let head = self.mysql.head().await?;
        let start =
            if gives_up { Start::Present(Some(Reason::LostLog)) } else { Start::At(self.cursor.clone().into()) };
        let Stream { binlog, cursor, join } = Stream::open(&self.settings, start, &head).await?;
        if join != Join::SameLog {
            let tables = self.planner.schema.read_all(&mut self.mysql, &self.settings.rules).await?;
            self.take_up(session, tables);
            self.planner.trust_schema();
            *session.signatures.lock() = self.planner.known.signatures.clone();
        }
        self.table_check = TableCheck::RestingUntil(Instant::now());
        (self.cursor, self.first_head, self.head) = (cursor, head.clone(), head);
        self.planner.resume(self.mysql.server.mariadb);
        *session.invalidator.queries.server.lock() = Some(self.mysql.server.clone());
        if join != Join::SameLog {
            session.ledger.lock().jump(self.tip(), join != Join::ByGtids);
        }
        if let Join::Gap(reason) = join {
            session.owe(self.settings.rules.ids().collect(), reason);
        }
        Ok(binlog)
    }

    async fn read(&mut self, session: &Session, mut binlog: Binlog) -> Result<Infallible> {
        let mut heads = session.watch.freshness.heads.subscribe();
        let mut silence = std::pin::pin!(sleep(SILENCE));
        loop {
            self.drain(session, &mut binlog).await?;
            let now = Instant::now();
            // In a backlog more is on its way, and larger batches cost both servers less.
            if now >= self.flushed_at + BACKLOG_BATCH || self.cursor.boundary().reaches(&self.head.point) {
                self.flush(session).await;
                // In a backlog the socket never runs dry, and the deletes need their turn.
                tokio::task::yield_now().await;
            }
            silence.as_mut().reset(Instant::now() + SILENCE);
            loop {
                tokio::select! {
                    biased;
                    _ = heads.changed() => {
                        let head = heads.borrow_and_update().clone();
                        head.map_or(Ok(()), |head| self.take_head(session, head))?;
                        if !self.planner.work.is_empty() {
                            self.flush(session).await;
                        }
                        self.check_tables(session).await?;
                    }
                    filled = binlog.fill() => break filled?,
                    () = &mut silence => return Err(Error::mysql("the binlog stream has gone silent")),
                }
            }
        }
    }

    /// Plans all events that have arrived.
    async fn drain(&mut self, session: &Session, binlog: &mut Binlog) -> Result<()> {
        while let Some(event) = binlog.next(&mut self.cursor)? {
            match event {
                Event::Quiet => continue,
                Event::TableMap { id, body } => {
                    // The schema may have been changed outside the log.
                    if let Some(in_doubt) = self.planner.table_map(id, body) {
                        self.reload(session, Some(&in_doubt)).await?;
                        self.table_check.hurry();
                    }
                    continue;
                }
                Event::Rows(rows) => {
                    if let Some((rule, count)) = self.planner.rows(&rows) {
                        self.rows.count(rule, rows.op, count);
                    }
                }
                Event::Statement(statement, ran) => {
                    if let Some(upheaval) = self.planner.consider(statement, &self.settings.ignore_statements_on) {
                        self.reload(session, (!upheaval.is_total).then_some(&upheaval.reload)).await?;
                        self.planner.conclude(upheaval, &ran);
                    }
                }
                Event::ServerStart => self.planner.server_start(),
                Event::Xa(step) => self.planner.xa(step),
                Event::Unknown(kind) => {
                    tracing::warn!(kind, position = %self.cursor.boundary(), "an event is not understood");
                    self.planner.sweep_all(Reason::UnknownEvent);
                }
            }
            if self.planner.work.is_full() {
                self.flush(session).await;
                tokio::task::yield_now().await;
            }
        }
        if self.cursor.is_at_boundary() {
            self.planner.tidy();
        }
        Ok(())
    }

    /// Hands the planned work to the ledger, and waits until that has room for more.
    async fn flush(&mut self, session: &Session) {
        let mut work = std::mem::take(&mut self.planner.work);
        let rules = &self.settings.rules;
        session.invalidator.colons.remember(rules, std::mem::take(&mut work.colons));
        METRICS.count_sweeps(work.sweeps.reasons);
        self.cursor.learn(&self.head);
        self.flushed_at = Instant::now();
        session.signatures.lock().clone_from(&self.planner.known.signatures);
        session.update(|ledger| ledger.admit(work, self.tip(), self.flushed_at));
        session.when(&self.pulse, |ledger, now| if ledger.make_room(rules, now) { Ok(()) } else { Err(None) }).await;
    }

    /// Sweeps the tables that have changed outside the log.
    async fn check_tables(&mut self, session: &Session) -> Result<()> {
        let read = self.cursor.boundary();
        let Some(observation) = self.table_check.poll(&self.settings, &mut self.planner, &read) else { return Ok(()) };
        let queries = &METRICS.queries;
        queries.with_label_values(&["tables", if observation.is_ok() { "ok" } else { "error" }]).inc();
        let Ok(observation) =
            observation.inspect_err(|error| tracing::warn!("{error}; could not look for unlogged DDL"))
        else {
            return Ok(());
        };
        let changed = self.planner.known.unexplained(&observation, &self.planner.schema);
        let unreadable =
            self.planner.schema.tables().filter(|(_, it)| matches!(it.blind_spot, Some(BlindSpot::Unreadable(_))));
        let outdated: BTreeSet<_> = unreadable.map(|(name, _)| name).chain(&changed).cloned().collect();
        if !outdated.is_empty() {
            self.reload(session, Some(&outdated)).await?;
            let (ids, sweeps) = self.planner.sweeps_for_unlogged_ddl(&changed);
            if let Some(table) = changed.first().filter(|_| !ids.is_empty()) {
                tracing::warn!(%table, tables = changed.len(), "a table has changed outside the binlog");
            }
            session.owe_work(ids, sweeps);
        }
        self.planner.known.accept(observation, &changed, &self.planner.schema);
        session.signatures.lock().clone_from(&self.planner.known.signatures);
        Ok(())
    }

    /// Reads these tables again, or all.
    async fn reload(&mut self, session: &Session, names: Option<&BTreeSet<TableName>>) -> Result<()> {
        // Earlier commits need not wait for it.
        self.flush(session).await;
        let tables = match names {
            Some(names) => self.planner.schema.read_settled(&mut self.mysql, names).await?,
            None => self.planner.schema.read_all(&mut self.mysql, &self.settings.rules).await?,
        };
        self.take_up(session, tables);
        Ok(())
    }

    fn take_up(&mut self, session: &Session, tables: Tables) {
        let names: Vec<_> = tables.keys().cloned().collect();
        self.planner.update(tables);
        let (rules, schema) = (&self.settings.rules, &self.planner.schema);
        let mut survey = session.invalidator.survey.lock();
        let incomplete: BTreeSet<_> = survey.incomplete().collect();
        let mut once_blind: BTreeSet<_> = survey.blind().collect();
        for name in schema.with_descendants(names) {
            survey.take_up(&name, rules, schema);
            let mut ids = rules.on(&name, schema.case).into_iter();
            if let Some((table, blind_spot)) =
                schema.blind_spot(&name).filter(|_| ids.any(|id| !once_blind.contains(&id)))
            {
                tracing::error!("keys of {name} can go stale, since {table} {blind_spot}");
            }
        }
        for id in survey.incomplete().filter(|id| !incomplete.contains(id)).take(MOST_PROBLEMS_SHOWN) {
            tracing::warn!(rule = %rules[id], "a rule has lost its table or a column, and now sweeps where it cannot tell a key");
        }
        for id in survey.blind() {
            once_blind.remove(&id);
        }
        drop(survey);
        if !once_blind.is_empty() {
            session.owe(once_blind.into_iter().collect(), Reason::LostLog);
        }
        self.reshaped_at = Some(Instant::now());
    }

    fn take_head(&mut self, session: &Session, head: Head) -> Result<()> {
        if head.asked < self.head.asked {
            return Ok(());
        }
        if !head.point.reaches(&self.head.point) {
            return Err(Error::mysql("the log at the address is no longer the one being read"));
        }
        // Once all DDL up to here has had its sweeps, no key has a shape from before it.
        let is_settled = self.cursor.boundary().reaches(&head.point) && session.invalidator.deferred().is_empty();
        if self.reshaped_at.take_if(|at| *at < head.asked && is_settled && session.ledger.lock().is_idle()).is_some() {
            session.invalidator.survey.lock().narrow_to(Survey::of(&self.settings.rules, &self.planner.schema));
        }
        self.head = head;
        Ok(())
    }
}
