//! Packets through the binlog decoder and the planner, to keys.
//!
//! An input is a byte that picks the server and the schema, and then packets with `SEPARATOR` between them. Lengths
//! and checksums are added here, so that a mutation does not end at the first check.

#![no_main]

#[path = "../../tests/planner/wire.rs"]
mod wire;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use unstale::model::{Case, GtidSet, TableName};
use unstale::mysql::binlog::{Event, TableMap, Xa};
use unstale::mysql::schema::{Charset, Column, ColumnType, ForeignKey, Reaction, Schema, Table};
use unstale::plan::{Planner, Reason};
use unstale::rules::{Invalidation, Rules};

/// `fuzz/seeds.py` writes the same.
const SEPARATOR: &[u8] = b"\xf5EV\xf5";
/// A compressed transaction can hold millions of events in a few bytes.
const MOST_EVENTS: usize = 500;
/// Those of the spelling tests' tables, so that maps which name their columns fit too.
const COLUMNS: [&str; 5] = ["d", "e", "t", "v", "last"];

static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| {
    let json = r#"{"*.*": [
        "all:{@database}:{@table}",
        "d:{d}",
        "v:{v|lower}:{last|hex}",
        {"key": "e:{e}", "columns": ["t"], "when": {"d": [1, "a", null]}},
        {"match": "page:{t}:*"},
        {"key": "hash:{d}", "field": "{e}"},
        {"bump": "generation:{e|md5}"},
        {"key": "fresh:{d}", "value": "SELECT e FROM t WHERE d = :d", "refresh": true},
        {"key": "found:{id}", "lookup": "SELECT id FROM u WHERE e = :e"}
    ], "app.t": {"bloom": "filter", "item": "{d}"}}"#;
    Arc::new(Rules::parse(json, None).unwrap())
});

static TYPES: LazyLock<Vec<ColumnType>> = LazyLock::new(|| {
    let plain = "decimal bit year year(2) date binary(4) binary(16) blob uuid inet4 inet6 json";
    let mut declared: Vec<String> = plain.split(' ').map(String::from).collect();
    for integer in ["tinyint", "smallint", "mediumint", "int", "bigint"] {
        declared.extend([integer.to_owned(), format!("{integer} unsigned")]);
    }
    for digits in 0..=6 {
        declared.extend(["datetime", "timestamp", "time"].map(|name| format!("{name}({digits})")));
    }
    let mut types: Vec<_> = declared.iter().map(|declared| ColumnType::parse(declared, None)).collect();
    let text = |declared, charset| ColumnType::parse(declared, Some((Arc::new(charset), "utf8mb4_general_ci".into())));
    let characters = (0..0x80u8).map(|byte| (byte.into(), byte.into())).chain([(0xbbba, '缓')]).collect();
    types.extend([
        text("enum('a','?','b:c')", Charset::Utf8),
        text("set('a','?','c')", Charset::Utf8),
        text("varchar(9)", Charset::Utf8),
        text("char(9)", Charset::Utf16 { little_endian: false }),
        text("char(9)", Charset::Utf32),
        text("text", Charset::Table { characters, ascii: true }),
    ]);
    types
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, mut rest)) = input.split_first() else { return };
    let mut wire = wire::Wire::default();
    while let Some(end) = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        wire.push(&rest[..end]);
        rest = &rest[end + SEPARATOR.len()..];
    }
    wire.push(rest);

    let mut schema = Schema::default();
    schema.case = if choice & 2 == 0 { Case::Matters } else { Case::Ignored };
    let planner = Planner::new(RULES.clone(), schema, choice & 1 != 0);
    let mut reader = Reader { planner, variant: usize::from(choice >> 2), is_in_xa: false };
    let mut cursor = wire::cursor();
    let mut count = 0;
    // A refusal is a proper answer to a malformed stream.
    let _ = wire.read(&mut cursor, |event| {
        reader.plan(event);
        reader.check_work();
        count += 1;
        count < MOST_EVENTS
    });

    let gtids = cursor.commits().gtids;
    assert_eq!(gtids.to_string().parse::<GtidSet>(), Ok(gtids), "the checkpoint could not be read back");
});

/// Does what `pipeline::reader` does, with tables that are made up in place of a server's.
struct Reader {
    planner: Planner,
    /// Picks among the types that fit a logged column.
    variant: usize,
    is_in_xa: bool,
}

impl Reader {
    fn plan(&mut self, event: Event) {
        match event {
            Event::Quiet => {}
            Event::TableMap { id, body } => {
                self.planner.table_map(id, body);
                if self.planner.outdated.is_urgent {
                    self.reload(self.planner.outdated.tables.clone(), &TableMap::parse(body).unwrap());
                    self.planner.finish_statements();
                }
            }
            Event::Rows(rows) => {
                self.planner.rows(&rows);
                // The first rule has a key for every table, whatever its rows hold.
                assert!(self.is_in_xa || self.planner.work.rules().any(|rule| rule == 0), "rows were passed over");
            }
            Event::Statement(statement, ran) => {
                if let Some(write) = self.planner.statement(*statement, ran, &wire::cursor().boundary()) {
                    self.planner.write(&write);
                }
                self.planner.update(self.planner.outdated.tables.clone().into_iter().map(|name| (name, None)));
                self.planner.finish_statements();
            }
            Event::ServerStart => self.planner.server_start(),
            Event::Xa(step) => {
                match *step {
                    Xa::Start => self.is_in_xa = true,
                    Xa::Prepare(_) | Xa::CommitAtOnce => self.is_in_xa = false,
                    Xa::Commit(_) | Xa::Rollback(_) => {}
                }
                self.planner.xa(*step);
            }
            Event::Unknown(_) => self.planner.sweep_all(Reason::UnknownEvent),
        }
    }

    /// Gives each table columns that fit the map, and a child that it cascades into.
    fn reload(&mut self, names: BTreeSet<TableName>, map: &TableMap) {
        let columns = self.columns_for(map);
        for name in names {
            let key = |column: &str, on_delete| ForeignKey {
                parent: name.clone(),
                columns: vec![(column.into(), column.into())],
                on_delete: Some(on_delete),
                on_update: Some(Reaction::Cascade),
            };
            let child = Table {
                columns: columns.clone(),
                foreign_keys: vec![key("d", Reaction::Cascade), key("e", Reaction::SetNull)],
                unique_keys: vec![vec!["d".into()]],
                ..Table::default()
            };
            let child_name = TableName::new(&name.database, format!("{}_child", name.table));
            let parent = Table { columns: columns.clone(), ..Table::default() };
            self.planner.update([(name, Some(parent)), (child_name, Some(child))]);
        }
    }

    fn columns_for(&self, map: &TableMap) -> Vec<Option<Column>> {
        let mut table = Table::default();
        while map.is_wider_than(&table) {
            table.columns.push(None);
        }
        for (index, name) in COLUMNS.into_iter().enumerate().take(table.columns.len()) {
            for kind in TYPES.iter().cycle().skip(self.variant).take(TYPES.len()) {
                table.columns[index] = Some(Column {
                    name: name.into(),
                    kind: kind.clone(),
                    ends_row: false,
                    is_generated: name == "t",
                    may_be_recomputed: false,
                    definition: Default::default(),
                });
                if map.layout(&table).is_some() {
                    break;
                }
            }
        }
        table.columns
    }

    fn check_work(&mut self) {
        let work = std::mem::take(&mut self.planner.work);
        let mut count = 0;
        work.keys.each(|rule, invalidation| {
            assert!(invalidation.key().starts_with(RULES[rule].key.prefix().as_bytes()), "a key is not its rule's");
            count += 1;
        });
        work.queries.each(|rule, invalidation| {
            assert!(invalidation.needs_query());
            if let Invalidation::LookUp { inputs, .. } = invalidation {
                assert_eq!(inputs.unpack().len(), RULES[rule].inputs().len());
            }
            count += 1;
        });
        assert_eq!(count, work.count());
        assert!(work.sweeps.is_empty() || !work.sweeps.reasons.is_empty(), "a sweep has no reason");
    }
}
