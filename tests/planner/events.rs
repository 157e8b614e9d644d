//! Binlog events, written as MySQL 8 writes them.

use unstale::model::TableName;
use unstale::mysql::schema::{ColumnType, Table};

use crate::wire::{FORMAT_DESCRIPTION, HEADER};

/// The server's time at every event.
pub const NOW: u32 = 1_700_000_000;

const QUERY: u8 = 2;
const TABLE_MAP: u8 = 19;
const WRITE_ROWS: u8 = 30;
const UPDATE_ROWS: u8 = 31;
const DELETE_ROWS: u8 = 32;
const XA_PREPARE: u8 = 38;

const LONG: u8 = 3;
const VARCHAR: u8 = 15;

/// One column of a row image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell {
    Int(i32),
    Text(&'static str),
    Null,
    /// The image leaves it out.
    Absent,
}

pub type Row<'a> = &'a [Cell];

#[derive(Clone)]
pub struct RawEvent(pub Vec<u8>);

impl RawEvent {
    pub fn new(kind: u8, body: &[u8]) -> Self {
        let mut bytes = vec![0; HEADER];
        bytes[..4].copy_from_slice(&NOW.to_le_bytes());
        bytes[4] = kind;
        bytes[9..13].copy_from_slice(&((HEADER + body.len()) as u32).to_le_bytes());
        bytes.extend(body);
        Self(bytes)
    }

    /// The server's word that a reader may pass over it.
    pub fn ignorable(mut self) -> Self {
        self.0[17] |= 0x80;
        self
    }

    /// For a rows event.
    pub fn without_foreign_key_checks(mut self) -> Self {
        self.0[HEADER + 6] |= 0x02;
        self
    }

    /// For a rows event.
    pub fn with_cascades_logged(mut self) -> Self {
        self.0[HEADER + 6] |= 0x10;
        self
    }

    pub fn cut_short(mut self) -> Self {
        self.0.pop();
        self
    }
}

/// A file's header, which turns checksums on. Only the first after a start of the server has a time.
pub fn format_description(start_time: u32) -> RawEvent {
    let mut body = vec![0; 52];
    body.extend(start_time.to_le_bytes());
    body.extend([HEADER as u8, 1, 0, 0, 0, 0]);
    RawEvent::new(FORMAT_DESCRIPTION, &body)
}

/// A statement from a session whose database is `app`.
pub fn query(sql: &str) -> RawEvent {
    let mut body = vec![0; 13];
    body[8] = 3;
    body.extend(b"app\0");
    body.extend(sql.as_bytes());
    RawEvent::new(QUERY, &body)
}

/// With `at_once` it stands for XA COMMIT … ONE PHASE.
pub fn xa_prepare(name: &str, at_once: bool) -> RawEvent {
    let mut body = vec![u8::from(at_once)];
    for number in [1, name.len() as u32, 0] {
        body.extend(number.to_le_bytes());
    }
    body.extend(name.as_bytes());
    RawEvent::new(XA_PREPARE, &body)
}

/// Every table has the same id, as it may after the server has reopened them.
const TABLE_ID_AND_FLAGS: [u8; 8] = [7, 0, 0, 0, 0, 0, 0, 0];

pub fn table_map(name: &TableName, table: &Table) -> RawEvent {
    let mut body = TABLE_ID_AND_FLAGS.to_vec();
    for part in [&name.database, &name.table] {
        push_counted(&mut body, part.as_bytes());
        body.push(0);
    }
    let mut codes = Vec::new();
    let mut metadata = Vec::new();
    for column in table.columns.iter().flatten() {
        match column.kind {
            ColumnType::Integer { bytes: 4, .. } => codes.push(LONG),
            ColumnType::Text { .. } => {
                codes.push(VARCHAR);
                metadata.extend(200u16.to_le_bytes());
            }
            _ => panic!("{} is neither an INT nor a VARCHAR", column.name),
        }
    }
    push_counted(&mut body, &codes);
    push_counted(&mut body, &metadata);
    body.extend(bitmap(codes.iter().map(|_| true)));
    RawEvent::new(TABLE_MAP, &body)
}

pub fn inserts(rows: &[Row]) -> RawEvent {
    rows_event(WRITE_ROWS, &rows[..1], rows)
}

/// Each old image is followed by its new one.
pub fn updates(images: &[Row]) -> RawEvent {
    rows_event(UPDATE_ROWS, &images[..2], images)
}

pub fn deletes(rows: &[Row]) -> RawEvent {
    rows_event(DELETE_ROWS, &rows[..1], rows)
}

/// The images of the first row say which columns all rows have.
fn rows_event(kind: u8, first: &[Row], images: &[Row]) -> RawEvent {
    let mut body = TABLE_ID_AND_FLAGS.to_vec();
    // The length of the extra data, which counts itself.
    body.extend(2u16.to_le_bytes());
    body.push(first[0].len() as u8);
    for image in first {
        body.extend(bitmap(image.iter().map(|cell| *cell != Cell::Absent)));
    }
    for image in images {
        let present = image.iter().filter(|cell| **cell != Cell::Absent);
        body.extend(bitmap(present.map(|cell| *cell == Cell::Null)));
        for cell in *image {
            match cell {
                Cell::Int(number) => body.extend(number.to_le_bytes()),
                Cell::Text(text) => push_counted(&mut body, text.as_bytes()),
                Cell::Null | Cell::Absent => {}
            }
        }
    }
    RawEvent::new(kind, &body)
}

fn push_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(bytes.len() as u8);
    out.extend(bytes);
}

fn bitmap(bits: impl Iterator<Item = bool>) -> Vec<u8> {
    let bits: Vec<_> = bits.collect();
    bits.chunks(8).map(|eight| eight.iter().rev().fold(0, |byte, bit| byte << 1 | u8::from(*bit))).collect()
}
