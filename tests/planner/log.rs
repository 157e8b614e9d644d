//! A planner that reads events from memory, and asks a list of tables where the daemon would ask the server.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use unstale::model::{Case, Point, Signature, TableName};
use unstale::mysql::binlog::Event;
use unstale::mysql::schema::{Charset, Column, ColumnType, Definition, Schema, StorageEngine, Table};
use unstale::plan::{Planner, Reason};
use unstale::rules::{Rules, TablePattern};

use crate::events::{self, RawEvent, Row};
use crate::planned::Planned;
use crate::wire::{self, Wire};

/// A table in the database `app`, unless the name has another.
pub fn name(text: &str) -> TableName {
    let (database, table) = text.split_once('.').unwrap_or(("app", text));
    TableName::new(database, table)
}

/// From `t (id int, email varchar, PRIMARY KEY (id))`. Keys are written as SHOW CREATE TABLE prints them.
pub fn table(definition: &str) -> (TableName, Table) {
    let (own_name, rest) = definition.split_once(" (").unwrap();
    let mut table = Table { engine: StorageEngine::InnoDb, ..Table::default() };
    let mut hasher = DefaultHasher::new();
    let items = rest.split([',', ')']).filter_map(|item| item.trim().split_once(' '));
    for (column, declared) in
        items.take_while(|(_, declared)| matches!(*declared, "int" | "bigint" | "text" | "varchar"))
    {
        (column, declared).hash(&mut hasher);
        table.columns.push(Some(Column {
            name: column.into(),
            kind: ColumnType::parse(declared, Some((Arc::new(Charset::Utf8), "utf8mb4_general_ci".into()))),
            ends_row: false,
            is_generated: false,
            may_be_recomputed: false,
            definition: Definition {
                declared: declared.into(),
                is_primary: rest.contains(&format!("PRIMARY KEY ({column})")),
                ..Definition::default()
            },
        }));
    }
    table.signature = Signature { created: 1, columns: hasher.finish(), is_filtered: false };
    if rest.ends_with("ENGINE=MEMORY") {
        table.engine = StorageEngine::Memory;
    }
    let name = name(own_name);
    table.read_constraints(definition.as_bytes(), &name.database, Case::Matters);
    (name, table)
}

pub struct Log {
    pub planner: Planner,
    /// The value of `UNSTALE_IGNORE_STATEMENTS_ON`.
    pub ignored: Vec<TablePattern>,
    /// How often the planner has had tables read again.
    pub reloads: usize,
    /// How many statements the server is ahead of the log whenever tables are read.
    pub lag: u64,
    /// How many have been read. It stands for the offset in the log.
    statements: u64,
    rules: Arc<Rules>,
    /// The definitions that the server has now.
    definitions: BTreeMap<TableName, String>,
    /// The times of the tables that have been made anew.
    created: BTreeMap<TableName, u32>,
}

impl Log {
    pub fn new(definitions: &[&str], rules: &str) -> Self {
        let rules = Arc::new(Rules::parse(rules, Some("app")).unwrap());
        let mut schema = Schema::default();
        for (name, table) in definitions.iter().map(|definition| table(definition)) {
            schema.set(name, Some(table));
        }
        Self {
            planner: Planner::new(rules.clone(), schema, false),
            ignored: Vec::new(),
            reloads: 0,
            lag: 0,
            statements: 0,
            created: BTreeMap::new(),
            rules,
            definitions: definitions.iter().map(|definition| (table(definition).0, definition.to_string())).collect(),
        }
    }

    /// As after a start with so many statements left to read.
    pub fn start_behind(&mut self, statements: u64) {
        self.planner.start_before(&self.point(statements));
    }

    /// As after an outage.
    pub fn resume(&mut self, mariadb: bool) {
        self.planner.resume(&self.point(0), &self.point(0), mariadb);
    }

    fn point(&self, ahead: u64) -> Point {
        Point { server: "a".into(), file: "log.1".into(), offset: self.statements + ahead }
    }

    /// Makes or changes a table on the server. The planner is not told.
    pub fn define(&mut self, definition: &str) {
        self.definitions.insert(table(definition).0, definition.into());
    }

    /// Gives a table on the server another time of creation. The planner is not told.
    pub fn recreate(&mut self, table: &str, created: u32) {
        self.created.insert(name(table), created);
    }

    /// Removes a table from the server. The planner is not told.
    pub fn remove(&mut self, table: &str) {
        self.definitions.remove(&name(table));
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableName, Table)> {
        self.definitions.keys().filter_map(|name| Some((name.clone(), self.on_server(name)?)))
    }

    fn on_server(&self, name: &TableName) -> Option<Table> {
        let (_, mut table) = table(self.definitions.get(name)?);
        if let Some(&created) = self.created.get(name) {
            table.signature.created = created.into();
        }
        Some(table)
    }

    pub fn insert(&mut self, table: &str, row: Row) -> Planned {
        self.rows(table, events::inserts(&[row]))
    }

    pub fn update(&mut self, table: &str, old: Row, new: Row) -> Planned {
        self.rows(table, events::updates(&[old, new]))
    }

    pub fn delete(&mut self, table: &str, row: Row) -> Planned {
        self.rows(table, events::deletes(&[row]))
    }

    /// Reads a rows event, after a map of the table as the server has it.
    pub fn rows(&mut self, table: &str, rows: RawEvent) -> Planned {
        let definition = self.definitions[&name(table)].clone();
        self.rows_written_as(&definition, rows)
    }

    pub fn rows_written_as(&mut self, definition: &str, rows: RawEvent) -> Planned {
        let (name, table) = table(definition);
        self.read(&[events::table_map(&name, &table), rows])
    }

    pub fn sql(&mut self, statement: &str) -> Planned {
        self.read(&[events::query(statement)])
    }

    /// Returns the work that these events cause.
    pub fn read(&mut self, events: &[RawEvent]) -> Planned {
        let mut wire = Wire::default();
        for event in [&events::format_description(0)].into_iter().chain(events) {
            wire.push(&[&[0], &event.0[..]].concat());
        }
        let plan = |event: Event| {
            self.plan(event);
            true
        };
        wire.read(&mut wire::cursor(), plan).unwrap();
        self.read_outdated_tables();
        self.planner.pass(&self.point(0));
        Planned::of(&std::mem::take(&mut self.planner.work), &self.rules)
    }

    /// As `pipeline::reader` does.
    fn plan(&mut self, event: Event) {
        match event {
            Event::Quiet => {}
            Event::TableMap { id, body } => self.planner.table_map(id, body),
            Event::Rows(rows) => drop(self.planner.rows(&rows)),
            Event::Statement(statement, ran) => {
                let write = self.planner.statement(*statement, ran, &self.point(0));
                self.statements += 1;
                if let Some(write) = write.filter(|write| !self.planner.is_ignored(write, &self.ignored)) {
                    self.planner.write(&write);
                }
            }
            Event::ServerStart => self.planner.server_start(),
            Event::Xa(step) => self.planner.xa(*step),
            Event::Unknown(_) => self.planner.sweep_all(Reason::UnknownEvent),
        }
        if self.planner.outdated.is_urgent {
            self.read_outdated_tables();
        }
    }

    fn read_outdated_tables(&mut self) {
        let outdated = &self.planner.outdated;
        if !outdated.is_empty() {
            self.reload(&if outdated.is_total {
                self.definitions.keys().cloned().collect()
            } else {
                outdated.tables.clone()
            });
            self.planner.finish_statements();
        }
    }

    fn reload(&mut self, names: &BTreeSet<TableName>) {
        self.reloads += 1;
        self.planner.schema.read_until = Some(self.point(self.lag));
        let tables: Vec<_> = names.iter().map(|name| (name.clone(), self.on_server(name))).collect();
        self.planner.update(tables);
    }

    /// Reads tables again that have changed outside the log, and returns their sweeps.
    pub fn sweep_unlogged(&mut self, changed: &BTreeSet<TableName>) -> Planned {
        self.reload(changed);
        let (_, work) = self.planner.sweeps_for_unlogged_ddl(changed);
        Planned::of(&work, &self.rules)
    }
}
