//! Reads the recent binlog again, and plans each event as the daemon does, to find those that touched one key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant, UNIX_EPOCH};

use foldhash::HashMap;
use indicatif::HumanBytes;
use serde::Serialize;

use super::subject::{Effect, Subject};
use crate::commands::output::Progress;
use crate::commands::row::work_for;
use crate::config::Settings;
use crate::counters::Counters;
use crate::error::Result;
use crate::jobs::QueryPool;
use crate::model::{PackedValues, Point, Position, TableName, reads_column, some_of};
use crate::mysql::binlog::{Binlog, Cursor, Event, TableMap};
use crate::mysql::schema::{Column, Schema, Table};
use crate::mysql::statement::Statement;
use crate::mysql::{Connection, server};
use crate::plan::{Planner, Reason};
use crate::rules::{Invalidation, RuleId};

/// The latest of the changes that are certain, and of those that are not.
const MOST_CERTAIN: usize = 1000;
const MOST_POSSIBLE: usize = 20;
/// Changed rows whose lookups are kept, and the time that running them may take.
const MOST_LOOKUPS: usize = 20_000;
const LOOKUPS_FOR: Duration = Duration::from_secs(3);
const MOST_TABLE_MAPS: usize = 50_000;

#[derive(Default, Serialize)]
pub struct History {
    pub since: String,
    /// Whether MySQL still has the binlog for all the time that was asked for.
    pub reaches_back: bool,
    pub changes: Vec<Change>,
    pub left_out: usize,
    /// Tables that had other columns for part of the time.
    pub altered: BTreeSet<String>,
}

#[derive(Clone, Serialize)]
pub struct Change {
    pub time: String,
    pub position: String,
    #[serde(skip)]
    number: u64,
    #[serde(skip)]
    pub point: Point,
    pub table: String,
    pub operation: &'static str,
    pub effect: String,
    pub certain: bool,
    /// Whether the checkpoint is past it.
    pub handled: Option<bool>,
}

/// An event, before its effect is known.
#[derive(Clone)]
struct Occasion {
    /// Rises along the log.
    number: u64,
    seconds: u32,
    /// The start of its transaction, and its own end.
    start: Point,
    point: Point,
    table: String,
    operation: &'static str,
    is_guess: bool,
}

struct Mapped {
    body: Vec<u8>,
    name: TableName,
    /// The table had other columns than today.
    is_guess: bool,
}

struct Tracer<'a> {
    settings: &'a Settings,
    subject: &'a Subject<'a>,
    planner: Planner,
    today: HashMap<TableName, Table>,
    /// By the ids of table maps.
    tables: HashMap<u64, Mapped>,
    certain: VecDeque<Change>,
    possible: VecDeque<Change>,
    lookups: VecDeque<(Occasion, RuleId, Vec<u8>)>,
    left_out: usize,
    occasions: u64,
    altered: BTreeSet<String>,
}

impl History {
    pub async fn read(
        settings: &Settings,
        mysql: &mut Connection,
        schema: Schema,
        subject: &Subject<'_>,
        span: Duration,
    ) -> Result<Self> {
        let since = u32::try_from(mysql.server.now().saturating_sub(span.as_secs())).unwrap_or(u32::MAX);
        let end =
            server::log_end(mysql).await.map_err(|error| settings.mysql.explain(error, "REPLICATION CLIENT"))?.point;
        let mut files = server::log_files(mysql).await?;
        // Each file's header tells when it was begun.
        while files.len() > 1 {
            let middle = files.len() / 2;
            match open(settings, &files[middle]).await?.1.position().created < Some(since) {
                true => drop(files.drain(..middle)),
                false => files.truncate(middle),
            }
        }
        let start = files.pop().unwrap_or(end.clone());
        let (mut binlog, mut cursor) = open(settings, &start).await?;
        let begun = cursor.position().created.unwrap_or(since);

        let mut tracer = Tracer {
            settings,
            subject,
            today: schema.tables().map(|(name, table)| (name.clone(), table.clone())).collect(),
            planner: Planner::new(settings.rules.clone(), schema, mysql.server.mariadb),
            tables: HashMap::default(),
            certain: VecDeque::new(),
            possible: VecDeque::new(),
            lookups: VecDeque::new(),
            left_out: 0,
            occasions: 0,
            altered: BTreeSet::new(),
        };
        let (progress, mut has_begun) = (Progress::new("reading the binlog", None), false);
        while !cursor.boundary().reaches(&end) {
            while let Some(event) = binlog.next(&mut cursor)? {
                // A long statement has the time of its start, so the order of the log decides from here on.
                has_begun |= cursor.seconds >= since;
                if has_begun {
                    tracer.take(event, &cursor);
                }
            }
            if cursor.is_at_boundary() {
                tracer.tidy();
            }
            if !cursor.boundary().reaches(&end) {
                progress.show(0, || format!("{}, at {}", cursor.point().file, HumanBytes(cursor.point().offset)));
                binlog.fill_in_time().await?;
            }
        }
        tracer.run_lookups().await;
        let mut changes: Vec<_> = tracer.certain.into_iter().chain(tracer.possible).collect();
        changes.sort_by_key(|change| change.number);
        Ok(Self {
            since: time(since.max(begun)),
            reaches_back: begun <= since,
            changes,
            left_out: tracer.left_out,
            altered: tracer.altered,
        })
    }
}

async fn open(settings: &Settings, start: &Point) -> Result<(Binlog, Cursor)> {
    let mut cursor = Cursor::at(Position { point: start.clone(), created: None, gtids: None });
    let binlog = Binlog::open(&settings.mysql, Connection::open(&settings.mysql).await?, &mut cursor, None).await?;
    Ok((binlog, cursor))
}

fn time(seconds: u32) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.into())).to_string()
}

impl Tracer<'_> {
    fn take(&mut self, event: Event, cursor: &Cursor) {
        let (mut tables, mut doubt, mut table_id) = (Vec::new(), None, None);
        let operation = match event {
            Event::Quiet => return,
            Event::TableMap { id, body } => return self.table_map(id, body),
            Event::Rows(rows) => {
                self.planner.rows(&rows);
                table_id = Some(rows.table_id);
                rows.op.name()
            }
            Event::Statement(statement, _) => {
                (tables, doubt) = self.statement(*statement);
                cursor.verb
            }
            Event::Xa(step) => {
                self.planner.xa(*step);
                "xa commit"
            }
            Event::ServerStart => {
                self.planner.server_start();
                "restart"
            }
            Event::Unknown(_) => {
                self.planner.sweep_all(Reason::UnknownEvent);
                "unknown event"
            }
        };
        if self.planner.work.is_empty() {
            return;
        }
        let work = std::mem::take(&mut self.planner.work);
        let effect = self.subject.effect_of(&work, &self.settings.rules);
        if effect.is_none() && work.queries.is_empty() {
            return;
        }
        let mapped = table_id.and_then(|id| self.tables.get(&id));
        let is_guess = mapped.is_some_and(|it| it.is_guess);
        tables.extend(mapped.map(|it| it.name.clone()));
        let table = if tables.is_empty() { "any table".into() } else { some_of(tables, 5) };
        self.occasions += 1;
        let occasion = Occasion {
            number: self.occasions,
            is_guess,
            seconds: cursor.seconds,
            start: cursor.boundary(),
            point: cursor.point().clone(),
            table,
            operation,
        };
        match (effect, doubt) {
            (Some(_), Some(why)) => self
                .note(occasion, Effect { text: format!("may have deleted it in a sweep: {why}"), is_certain: false }),
            (Some(effect), None) => self.note(occasion, effect),
            (None, _) => work.queries.each(|id, query| {
                if let Invalidation::LookUp { inputs, .. } = query {
                    self.lookups.push_back((occasion.clone(), id, inputs.0.to_vec()));
                }
            }),
        }
        for (occasion, ..) in Vec::from_iter(self.lookups.drain(..self.lookups.len().saturating_sub(MOST_LOOKUPS))) {
            self.note(occasion, not_looked_up());
        }
    }

    /// Between transactions. A server gives a table a new id each time that it reopens it.
    fn tidy(&mut self) {
        self.planner.tidy();
        if self.tables.len() > MOST_TABLE_MAPS {
            self.tables.clear();
        }
    }

    fn table_map(&mut self, id: u64, body: &[u8]) {
        if self.tables.get(&id).is_none_or(|known| known.body != body)
            && let Some(map) = TableMap::parse(body)
        {
            let name = self.planner.schema.case.fold(map.name.clone());
            let mut is_guess = false;
            if let Some(today) = self.today.get(&name) {
                is_guess = map.layout(today).is_none();
                let table = if is_guess { self.as_it_was(&name, today, map.width()) } else { today.clone() };
                self.planner.update([(name.clone(), Some(table))]);
                self.altered.extend(is_guess.then(|| name.to_string()));
            }
            self.tables.insert(id, Mapped { body: body.to_vec(), name, is_guess });
        }
        self.planner.table_map(id, body);
    }

    /// For rows from before an ALTER. Most leave the first columns where they are, and only those matter to the rules.
    fn as_it_was(&self, name: &TableName, today: &Table, width: usize) -> Table {
        let rules =
            self.settings.rules.on(name, self.planner.schema.case).into_iter().map(|id| &self.settings.rules[id]);
        let used: Vec<_> = rules.flat_map(|rule| rule.inputs().into_iter().chain(rule.watched())).collect();
        let matters = |it: &Column| it.definition.is_primary || used.iter().any(|name| reads_column(name, &it.name));
        let kept = today.columns.iter().rposition(|it| it.as_ref().is_some_and(matters)).map_or(0, |last| last + 1);
        let mut table = today.clone();
        table.columns.truncate(kept);
        table.columns.resize(width, None);
        table
    }

    /// Plans the sweeps that it may have caused. Returns its tables, and what the sweeps depend on.
    fn statement(&mut self, statement: Statement) -> (Vec<TableName>, Option<&'static str>) {
        let (rules, planner) = (&self.settings.rules, &mut self.planner);
        let (tables, reason, doubt) = match statement {
            Statement::Rewrites(tables) => (tables, Reason::Ddl, None),
            Statement::Redefines(tables, alteration) if alteration.changes_columns() => {
                (tables, Reason::Ddl, Some("the daemon's log tells whether it changed the cached columns"))
            }
            Statement::DropsDatabase(database) => {
                let is_in_it = |id: &RuleId| rules[*id].table.matches_database(&database, planner.schema.case);
                let (ids, name) = (Vec::from_iter(rules.ids().filter(is_in_it)), TableName::new(&database, ""));
                ids.into_iter().for_each(|id| planner.work.sweep(id, &rules[id], Some(&name), Reason::Ddl));
                return (vec![TableName::new(database, "*")], None);
            }
            Statement::Writes(Some(write)) if !planner.is_ignored(&write, &self.settings.ignore_statements_on) => {
                let targets = write.targets.iter().map(|it| planner.schema.case.fold(it.clone()));
                let is_reached = planner
                    .schema
                    .with_descendants(targets)
                    .iter()
                    .any(|it| !rules.on(it, planner.schema.case).is_empty());
                planner.sweep_all(Reason::Statement);
                let doubt = "it was logged as a statement, and may have run a trigger";
                return (write.targets.into_iter().collect(), (!is_reached).then_some(doubt));
            }
            Statement::Writes(None) | Statement::Unknown => {
                planner.sweep_all(Reason::Statement);
                return (Vec::new(), None);
            }
            _ => return (Vec::new(), None),
        };
        for table in tables.iter().map(|table| planner.schema.case.fold(table.clone())) {
            planner.work.sweep_table(rules, &table, planner.schema.case, reason);
        }
        (tables, doubt)
    }

    fn note(
        &mut self,
        Occasion { number, is_guess, seconds, start, point, table, operation }: Occasion,
        Effect { text, is_certain }: Effect,
    ) {
        let (list, most) =
            if is_certain { (&mut self.certain, MOST_CERTAIN) } else { (&mut self.possible, MOST_POSSIBLE) };
        let (time, position) = (time(seconds), start.to_string());
        // A statement's rows may fill many events.
        if list.back().is_some_and(|it| (&it.position, it.operation, &it.table) == (&position, operation, &table)) {
            return;
        }
        list.push_back(Change {
            number,
            time,
            position,
            point,
            table,
            operation,
            effect: if is_guess { format!("probably {text}") } else { text },
            certain: is_certain && !is_guess,
            handled: None,
        });
        if list.len() > most {
            list.pop_front();
            self.left_out += 1;
        }
    }

    /// They answer as MySQL is now, which is mostly as it was. The latest go first.
    async fn run_lookups(&mut self) {
        let (rules, began) = (&self.settings.rules, Instant::now());
        let queries = QueryPool::new(self.settings.mysql.clone(), Counters::default());
        let (lookups, mut finds) = (std::mem::take(&mut self.lookups), BTreeMap::new());
        for (_, id, inputs) in lookups.iter().rev().take_while(|_| began.elapsed() < LOOKUPS_FOR) {
            let values = PackedValues(inputs).unpack();
            if !finds.contains_key(&(id, inputs))
                && let Ok(work) =
                    queries.run("lookup", async |mysql| work_for(mysql, *id, &rules[*id], &values).await).await
            {
                finds.insert((id, inputs), self.subject.effect_of(&work, rules).is_some());
            }
        }
        for (occasion, id, inputs) in &lookups {
            match finds.get(&(id, inputs)) {
                Some(true) => {
                    let text = format!("{}, by what the lookup returns now", rules[*id].kind.verb());
                    self.note(occasion.clone(), Effect { text, is_certain: true });
                }
                Some(false) => {}
                None => self.note(occasion.clone(), not_looked_up()),
            }
        }
    }
}

fn not_looked_up() -> Effect {
    Effect {
        text: "may have deleted it: there were too many changes to run each lookup again".into(),
        is_certain: false,
    }
}
