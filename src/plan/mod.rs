//! From the log's events to work for Redis. Pure: no socket and no clock. What cannot be told exactly is widened
//! into a sweep, never passed over.

mod cascade;
mod fit;
mod invalidations;
mod known_tables;
mod statements;
mod sweeps;
mod target;
mod work;
mod xa;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use cascade::Cascade;
pub use cascade::{is_reversible, names_one_row};
pub use fit::RuleFit;
pub use invalidations::Invalidations;
pub use known_tables::{KnownTables, Observation};
pub use statements::SchemaChange;
pub use sweeps::{Binding, Bounds, CascadeCheck, Fate, Reason, Reasons, Scope, Speed, Sweeps};
use target::Target;
pub use work::{Hints, Work};
use xa::XaLog;

use crate::model::{Signatures, TableName};
use crate::mysql::binlog::{Cells, Field, Op, Rows, TableMap, Xa};
use crate::mysql::schema::{Schema, StorageEngine, Table};
use crate::rules::{RuleId, Rules};

/// A server gives a table a new id each time it reopens it, so old maps are dropped beyond this many bytes.
const MOST_MAP_BYTES: usize = 8 << 20;

pub struct Planner {
    rules: Arc<Rules>,
    pub schema: Schema,
    pub known: KnownTables,
    mariadb: bool,
    pub work: Work,
    xa: XaLog,
    maps: HashMap<u64, Mapped>,
    map_bytes: usize,
    /// Rises with each change of the schema, which outdates every plan.
    generation: u64,
    /// Maps that were in doubt and have already had the schema read again.
    doubted: HashSet<Vec<u8>>,
    /// For each table whose rows have been decoded, the columns that its schema has gained since.
    unused_columns: HashMap<TableName, Vec<String>>,
    cells: Cells,
}

/// A table map as it was logged, and what was made of it.
struct Mapped {
    body: Vec<u8>,
    generation: u64,
    /// `None` if no rule depends on the table.
    plan: Option<Box<TablePlan>>,
}

struct TablePlan {
    name: TableName,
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
}

impl Planner {
    pub fn new(rules: Arc<Rules>, schema: Schema, mariadb: bool) -> Self {
        let mut planner = Self {
            rules,
            known: KnownTables::default(),
            schema,
            mariadb,
            work: Work::default(),
            xa: XaLog::default(),
            maps: HashMap::default(),
            map_bytes: 0,
            generation: 0,
            doubted: HashSet::default(),
            unused_columns: HashMap::default(),
            cells: Cells::default(),
        };
        planner.trust_schema();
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

    /// To be called when the stream starts again, at a boundary between transactions.
    pub fn resume(&mut self, mariadb: bool) {
        (self.xa.open, self.mariadb) = (None, mariadb);
        self.doubted.clear();
        self.generation += 1;
    }

    /// Takes up tables that have been read again. `None` stands for one that is gone.
    pub fn update(&mut self, tables: impl IntoIterator<Item = (TableName, Option<Table>)>) {
        for (name, table) in tables {
            if let (Some(unused), Some(new)) = (self.unused_columns.get_mut(&name), &table) {
                let is_new = |column: &&str| self.schema.table(&name).is_none_or(|old| old.column(column).is_none());
                unused.extend(new.column_names().filter(is_new).map(String::from));
            }
            self.schema.set(name, table);
        }
        self.generation += 1;
    }

    /// Returns the tables to read again before the map can be trusted, if any.
    #[inline]
    pub fn table_map(&mut self, id: u64, body: &[u8]) -> Option<BTreeSet<TableName>> {
        if self.maps.get(&id).is_some_and(|mapped| mapped.generation == self.generation && mapped.body == body) {
            return None;
        }
        let plan = self.map(id, body.to_vec())?.plan.as_ref().filter(|plan| plan.is_in_doubt)?;
        let names = plan.rules.iter().map(|(_, table)| table).chain([&plan.name]).cloned().collect();
        self.doubted.insert(body[8..].to_vec()).then_some(names)
    }

    fn map(&mut self, id: u64, body: Vec<u8>) -> Option<&mut Mapped> {
        self.map_bytes -= self.maps.remove(&id).map_or(0, |old| old.size());
        let mapped = Mapped { plan: self.plan(&TableMap::parse(&body)?), body, generation: self.generation };
        self.map_bytes += mapped.size();
        Some(self.maps.entry(id).or_insert(mapped))
    }

    /// To be called between transactions only, since each one repeats the maps that it needs.
    pub fn tidy(&mut self) {
        if self.map_bytes > MOST_MAP_BYTES {
            (self.maps, self.map_bytes) = (HashMap::default(), 0);
        }
    }

    fn plan(&mut self, map: &TableMap) -> Option<Box<TablePlan>> {
        let name = Some(self.schema.case.fold(map.name.clone())).filter(|name| self.cares_for(name))?;
        let table = self.schema.table(&name);
        let layout = table.and_then(|table| map.layout(table));
        let (mut rules, mut targets) = (Vec::new(), Vec::new());
        for source in [&name].into_iter().chain(self.schema.aliases(&name)) {
            let layout = self.schema.table(source).and_then(|table| map.layout(table));
            for id in self.rules.on(source, self.schema.case) {
                rules.push((id, source.clone()));
                targets.extend(layout.as_ref().map(|layout| Target::new(id, &self.rules[id], source, layout)));
            }
        }
        let layout = layout.filter(|_| targets.len() == rules.len());
        if layout.is_some() {
            self.unused_columns.insert(name.clone(), Vec::new());
        }
        Some(Box::new(TablePlan {
            cascades: Cascade::all(&name, layout.as_ref(), &self.schema, &self.rules),
            is_in_doubt: layout.is_none() || table.is_some_and(|table| map.is_wider_than(table)),
            is_sequence: table.is_some_and(|table| table.engine == StorageEngine::Sequence),
            is_versioned: layout.as_ref().is_some_and(|layout| layout.row_end().is_some()),
            fields: layout.map(|layout| layout.fields(self.mariadb)),
            name,
            rules,
            targets,
        }))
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
        let TablePlan { name, rules: ids, fields, is_sequence, is_versioned, targets, cascades, .. } =
            self.maps.get_mut(&rows.table_id)?.plan.as_deref_mut()?;
        if rows.op == Op::Delete || rows.op == Op::Update && *is_versioned {
            self.known.lose_rows(name);
        }
        let (rules, work) = (&*self.rules, self.xa.open.as_mut().unwrap_or(&mut self.work));
        let cascades = if rows.may_hide_cascades(self.mariadb) { &cascades[..] } else { &[] };
        if ids.is_empty() && (cascades.is_empty() || rows.op == Op::Insert) {
            return None;
        }
        let decoded_rows = fields.as_ref().and_then(|fields| {
            rows.each(fields, &mut self.cells, |change| {
                targets.iter_mut().for_each(|target| target.react(&rules[target.rule], change, work));
                cascades.iter().for_each(|cascade| cascade.react(rules, change, work));
            })
        });
        if decoded_rows.is_none() || *is_sequence {
            let reason = if decoded_rows.is_none() { Reason::SchemaMismatch } else { Reason::PartialImage };
            ids.iter().for_each(|(id, table)| work.sweep(*id, &rules[*id], Some(table), reason));
            cascades.iter().for_each(|cascade| cascade.react_blindly(rules, work));
        }
        self.xa.limit_memory(rules, &mut self.work);
        Some((ids.first()?.0, decoded_rows?))
    }

    pub fn xa(&mut self, step: Xa) {
        self.xa.follow(step, &self.rules, &mut self.work);
    }

    /// A restart empties every MEMORY table.
    pub fn server_start(&mut self) {
        self.known.forget_contents();
        for (name, _) in self.schema.tables().filter(|(_, table)| table.engine == StorageEngine::Memory) {
            for id in self.rules.on(name, self.schema.case) {
                self.work.sweep(id, &self.rules[id], Some(name), Reason::Restart);
            }
        }
    }

    pub fn sweep_all(&mut self, reason: Reason) {
        self.known.forget_rows();
        self.xa.open.as_mut().unwrap_or(&mut self.work).sweep_rules(&self.rules, self.rules.ids(), reason);
    }
}

impl Mapped {
    /// Roughly.
    fn size(&self) -> usize {
        self.body.len() + 64 + self.plan.as_ref().map_or(0, |plan| 256 * (1 + plan.targets.len() + plan.cascades.len()))
    }
}
