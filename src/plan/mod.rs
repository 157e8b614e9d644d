//! From the log's events to work for Redis. Pure: no socket and no clock. What cannot be told exactly is widened
//! into a sweep, never passed over.

mod cascade;
mod fit;
mod invalidations;
mod key_to_row;
mod known_tables;
pub mod past;
mod read_ahead;
mod reasons;
mod statements;
mod stretch;
mod sweeps;
mod target;
mod work;
mod writes;
mod xa;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use cascade::Cascade;
pub use fit::{RuleFit, shape_in};
pub use invalidations::Invalidations;
pub use key_to_row::{is_reversible, is_text, is_unique, names_one_row};
pub use known_tables::{KnownTables, Observation};
use past::{Outputs, Recorder, RowReader};
use read_ahead::ReadAhead;
pub use reasons::{Reason, Reasons};
pub use statements::Outdated;
pub use stretch::{Origin, Stretch};
pub use sweeps::{Binding, Bounds, CascadeCheck, Fate, Scope, Speed, Sweeps};
use target::Target;
pub use work::{Hints, Work};
use xa::XaLog;

use crate::model::{Point, Signatures, TableName};
use crate::mysql::binlog::{Cells, Field, Op, Rows, TableMap, Xa};
use crate::mysql::schema::{Schema, StorageEngine, Table};
use crate::mysql::stored_code::StoredCode;
use crate::rules::{RuleId, Rules};

/// A server gives a table a new id each time it reopens it, so old maps are dropped beyond this many bytes.
const MOST_MAP_BYTES: usize = 8 << 20;

pub struct Planner {
    rules: Arc<Rules>,
    pub schema: Schema,
    pub known: KnownTables,
    mariadb: bool,
    pub work: Work,
    pub outdated: Outdated,
    pub past: Recorder,
    /// The last look at triggers and the like, unless the log has changed any since.
    pub stored_code: Option<StoredCode>,
    stored_code_trust: Option<writes::Trust>,
    read_ahead: ReadAhead,
    xa: XaLog,
    maps: HashMap<u64, Mapped>,
    map_bytes: usize,
    /// Rises with each change of the schema, which outdates every plan.
    generation: u64,
    /// Maps that were in doubt and have already had the schema read again.
    doubted: HashSet<Vec<u8>>,
    cells: Cells,
}

/// A table map as it was logged, and what was made of it.
struct Mapped {
    body: Vec<u8>,
    name: TableName,
    generation: u64,
    /// `None` if no rule depends on the table.
    plan: Option<Box<TablePlan>>,
}

struct TablePlan {
    /// Each with its table, which is this one or an alias.
    rules: Vec<(RuleId, TableName)>,
    /// `None` if the map does not fit the schema.
    fields: Option<Vec<Field>>,
    /// The map does not fit, or does so only if its last columns are hidden ones.
    is_in_doubt: bool,
    /// A sequence logs each new state as an insert.
    is_sequence: bool,
    /// A system-versioned table logs a delete as an update.
    is_versioned: bool,
    targets: Vec<Target>,
    cascades: Vec<Cascade>,
    /// `None` if a snapshot cannot show the table's past, or no rule needs it.
    row_reader: Option<RowReader>,
}

impl Planner {
    pub fn new(rules: Arc<Rules>, schema: Schema, mariadb: bool) -> Self {
        let mut planner = Self {
            past: Recorder::new(&rules, &schema),
            rules,
            known: KnownTables::default(),
            schema,
            mariadb,
            work: Work::default(),
            outdated: Outdated::default(),
            stored_code: None,
            stored_code_trust: None,
            read_ahead: ReadAhead::default(),
            xa: XaLog::default(),
            maps: HashMap::default(),
            map_bytes: 0,
            generation: 0,
            doubted: HashSet::default(),
            cells: Cells::default(),
        };
        planner.trust_schema();
        planner.read_ahead.start(planner.schema.read_until.clone());
        planner
    }

    /// Takes the tables as they were last read for the known ones: after a sweep of everything, or on another server.
    pub fn trust_schema(&mut self) {
        let tables = self.schema.tables().filter(|(name, _)| self.cares_for(name));
        self.known.replace(tables.map(|(name, table)| (name.clone(), table.signature)).collect());
    }

    /// Goes on from the signatures in a checkpoint, so that unlogged DDL since then shows. It lacks the tables that only
    /// `new_rules` stand on.
    pub fn recall_signatures(&mut self, mut stored: Signatures, new_rules: &[RuleId]) {
        stored.retain(|name, _| self.cares_for(name));
        for (name, signature) in self.known.signatures.iter() {
            if self.rules.on(name, self.schema.case).iter().all(|id| new_rules.binary_search(id).is_ok()) {
                stored.insert(name.clone(), *signature);
            }
        }
        self.known.replace(stored);
    }

    /// The reader starts. Another run may have read the log up to `log_end`, with a schema that was ahead of it.
    pub fn start_before(&mut self, log_end: &Point) {
        let read_until = self.schema.read_until.as_ref().filter(|until| until.reaches(log_end));
        self.read_ahead.start(Some(read_until.unwrap_or(log_end).clone()));
    }

    /// To be called when the stream starts again in the same log, at this boundary between transactions.
    pub fn resume(&mut self, boundary: &Point, log_end: &Point, mariadb: bool) {
        (self.xa.open, self.mariadb) = (None, mariadb);
        self.outdated.drop_from(boundary);
        self.read_ahead.extend_to(log_end);
        if let Some(trust) = &mut self.stored_code_trust {
            trust.until = log_end.clone();
        }
        self.past.lose_all();
        self.doubted.clear();
        self.generation += 1;
    }

    /// To be called before the stream goes on in another log, once every table has had its [`Self::update`].
    pub fn leave_log(&mut self, boundary: &Point) {
        self.xa.open = None;
        self.read_ahead.start(self.schema.read_until.clone());
        self.finish_statements();
        self.outdate_stored_code(boundary, None);
        self.trust_schema();
    }

    /// Whether work for the log before this point may be still to come.
    pub fn is_waiting(&self, at: &Point) -> bool {
        !self.outdated.is_empty() || self.trusts_stored_code(at)
    }

    /// Takes up tables that have been read again. `None` stands for one that is gone.
    pub fn update(&mut self, tables: impl IntoIterator<Item = (TableName, Option<Table>)>) {
        let mut names = Vec::new();
        for (name, table) in tables {
            if let Some(until) = &self.schema.read_until {
                self.read_ahead.read(
                    &name,
                    self.schema.table(&name).filter(|_| self.outdated.is_explained(&name)),
                    until,
                );
            }
            names.push(name.clone());
            self.schema.set(name, table);
        }
        self.past.follow_schema(&self.rules, &self.schema, &names);
        self.generation += 1;
    }

    /// It may leave tables [`Self::outdated`], if the map cannot be trusted before they are read again.
    #[inline]
    pub fn table_map(&mut self, id: u64, body: &[u8]) {
        if !self.maps.get(&id).is_some_and(|mapped| mapped.generation == self.generation && mapped.body == body) {
            self.new_table_map(id, body);
        }
    }

    fn new_table_map(&mut self, id: u64, body: &[u8]) {
        self.map(id, body.to_vec());
        let Some(Mapped { name, plan: Some(plan), .. }) = self.maps.get(&id) else { return };
        let names = plan.rules.iter().map(|(_, table)| table).chain([name]);
        if names.clone().any(|name| self.outdated.changes_columns_of(name)) {
            self.outdated.is_urgent = true;
        } else if plan.is_in_doubt && self.doubted.insert(body[8..].to_vec()) {
            // The schema may have been changed outside the log.
            self.outdated.tables.extend(names.cloned());
            (self.outdated.is_urgent, self.outdated.may_be_unlogged) = (true, true);
        }
    }

    fn map(&mut self, id: u64, body: Vec<u8>) -> Option<()> {
        self.map_bytes -= self.maps.remove(&id).map_or(0, |old| old.size());
        let map = TableMap::parse(&body)?;
        let name = self.schema.case.fold(map.name.clone());
        let plan = self.cares_for(&name).then(|| self.plan(&name, &map));
        let mapped = Mapped { plan, name, body, generation: self.generation };
        self.map_bytes += mapped.size();
        self.maps.insert(id, mapped);
        Some(())
    }

    /// To be called between transactions only, since each one repeats the maps that it needs.
    pub fn tidy(&mut self) {
        if self.map_bytes > MOST_MAP_BYTES {
            (self.maps, self.map_bytes) = (HashMap::default(), 0);
        }
    }

    fn plan(&mut self, name: &TableName, map: &TableMap) -> Box<TablePlan> {
        let table = self.schema.table(name);
        let layout = table.and_then(|table| map.layout(table));
        let (mut rules, mut targets) = (Vec::new(), Vec::new());
        for source in [name].into_iter().chain(self.schema.aliases(name)) {
            let layout = self.schema.table(source).and_then(|table| map.layout(table));
            for id in self.rules.on(source, self.schema.case) {
                rules.push((id, source.clone()));
                targets.extend(layout.as_ref().map(|layout| Target::new(id, &self.rules[id], source, layout)));
            }
        }
        let layout = layout.filter(|_| targets.len() == rules.len());
        if layout.is_some() {
            self.read_ahead.note_decoding(name);
        }
        Box::new(TablePlan {
            row_reader: layout.as_ref().and_then(|layout| self.past.row_reader(name, layout)),
            cascades: Cascade::all(name, layout.as_ref(), &self.schema, &self.rules),
            is_in_doubt: layout.is_none() || table.is_some_and(|table| map.is_wider_than(table)),
            is_sequence: table.is_some_and(|table| table.engine == StorageEngine::Sequence),
            is_versioned: layout.as_ref().is_some_and(|layout| layout.row_end().is_some()),
            fields: layout.map(|layout| layout.fields(self.mariadb)),
            rules,
            targets,
        })
    }

    pub fn cares_for(&self, table: &TableName) -> bool {
        let has_rules = |table| !self.rules.on(table, self.schema.case).is_empty();
        self.schema.is_parent(table) || has_rules(table) || self.schema.aliases(table).into_iter().any(has_rules)
    }

    /// Plans the table's map again if the schema has changed since it came. Returns whether there is such a map.
    #[inline]
    fn refresh_map(&mut self, id: u64) -> bool {
        match self.maps.get(&id) {
            Some(mapped) if mapped.generation == self.generation => true,
            Some(outdated) => self.map(id, outdated.body.clone()).is_some(),
            None => false,
        }
    }

    /// Adds the work for a rows event, or sweeps if it cannot be decoded. Returns the table's first rule and the number of
    /// rows, for the metrics.
    #[inline]
    pub fn rows(&mut self, rows: &Rows) -> Option<(RuleId, u64)> {
        if !self.refresh_map(rows.table_id) {
            self.sweep_all(Reason::UnknownEvent);
            return None;
        }
        let Mapped { name, plan, .. } = self.maps.get_mut(&rows.table_id)?;
        self.read_ahead.removals += u64::from(rows.op != Op::Insert);
        self.past.note_rows(name, rows.op);
        let TablePlan { rules: ids, fields, is_sequence, is_versioned, targets, cascades, row_reader, .. } =
            plan.as_deref_mut()?;
        if rows.op == Op::Delete || rows.op == Op::Update && *is_versioned {
            self.known.lose_rows(name);
        }
        let is_in_xa = self.xa.open.is_some();
        let (rules, work) = (&*self.rules, self.xa.open.as_mut().unwrap_or(&mut self.work));
        let may_cascade = rows.may_hide_cascades(self.mariadb);
        let cascades = if may_cascade { &cascades[..] } else { &[] };
        // An XA transaction's rows become visible long after they are logged, so they have no place in a row's history.
        let row_reader = row_reader.as_ref().filter(|_| self.past.is_on() && !is_in_xa);
        let is_needed =
            !ids.is_empty() || !cascades.is_empty() || row_reader.is_some_and(|it| it.is_needed(may_cascade));
        let past = &mut self.past;
        let decoded_rows = fields.as_ref().filter(|_| is_needed).and_then(|fields| {
            rows.each(fields, &mut self.cells, |change| {
                let mut outputs = Outputs::new(work, row_reader.map(|_| past.fallback()));
                targets.iter_mut().for_each(|target| target.react(&rules[target.rule], change, &mut outputs));
                cascades.iter().for_each(|cascade| cascade.react(rules, change, &mut outputs));
                if let Some(row_reader) = row_reader {
                    let doubts = outputs.doubts;
                    past.record(row_reader, change, may_cascade, doubts);
                }
            })
        });
        if row_reader.is_none() || is_needed && decoded_rows.is_none() {
            past.lose(name, is_in_xa);
        }
        if !is_needed {
            return None;
        }
        if decoded_rows.is_none() || *is_sequence {
            let reason = if decoded_rows.is_none() { Reason::SchemaMismatch } else { Reason::PartialImage };
            ids.iter().for_each(|(id, table)| work.sweep(*id, &rules[*id], Some(table), reason));
            cascades.iter().for_each(|cascade| cascade.react_blindly(rules, work));
        }
        self.xa.limit_memory(rules, &mut self.work);
        Some((ids.first()?.0, decoded_rows?))
    }

    pub fn xa(&mut self, step: Xa) {
        match &step {
            Xa::Commit(xid) if !self.xa.knows(xid) => self.past.lose_all(),
            Xa::Commit(_) | Xa::CommitAtOnce => self.past.note_xa_commit(),
            _ => {}
        }
        self.xa.follow(step, &self.rules, &mut self.work);
    }

    /// A restart empties every MEMORY table.
    pub fn server_start(&mut self) {
        self.known.forget_contents();
        for (name, _) in self.schema.tables().filter(|(_, table)| table.engine == StorageEngine::Memory) {
            self.work.sweep_table(&self.rules, name, self.schema.case, Reason::Restart);
        }
    }

    pub fn sweep_all(&mut self, reason: Reason) {
        self.known.forget_rows();
        self.read_ahead.removals += 1;
        self.past.lose_all();
        self.xa.open.as_mut().unwrap_or(&mut self.work).sweep_rules(&self.rules, self.rules.ids(), reason);
    }
}

impl Mapped {
    /// Roughly.
    fn size(&self) -> usize {
        self.body.len() + 64 + self.plan.as_ref().map_or(0, |plan| 256 * (1 + plan.targets.len() + plan.cascades.len()))
    }
}
