//! One event's bytes, turned into what it means for a cache.

use std::borrow::Cow;
use std::io::Read;
use std::ops::RangeInclusive;

use mysql_common::binlog::BinlogCtx;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::{FormatDescriptionEvent, GtidEvent};
use mysql_common::io::ParseBuf;

use super::cursor::{Cursor, Group};
use super::event_type::*;
use super::{Op, Rows, little_endian, non_negative};
use crate::model::{Gtid, big_endian};
use crate::mysql::statement::Statement;
use crate::sql::{Dialect, Encoding, Lexer, Token};

pub const HEADER: usize = 19;
/// The largest `max_allowed_packet`. What inflates to more is corrupt.
pub const LARGEST_EVENT: usize = 1 << 30;

/// The server's word that a reader which does not know the event loses nothing.
const IGNORABLE_FLAG: u8 = 0x80;
/// In MariaDB's GTID event: no COMMIT ends the transaction; it is the first half of an XA transaction.
const STANDALONE_FLAG: u8 = 0x01;
const PREPARED_XA_FLAG: u8 = 0x40;

/// Codes of the session's variables in a query event.
const FLAGS2: u8 = 0;
const SQL_MODE: u8 = 1;
const AUTO_INCREMENT: u8 = 3;
const CHARSET: u8 = 4;
const CATALOG: u8 = 6;

const VERBS: [&str; 11] =
    ["alter", "create", "drop", "rename", "truncate", "repair", "insert", "replace", "update", "delete", "load"];

/// One is moved for every event, so the rare and large variants are boxed.
pub enum Event<'a> {
    /// Nothing to act on.
    Quiet,
    TableMap {
        id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    /// With the seconds, by the server's clock, during which it ran.
    Statement(Box<Statement>, RangeInclusive<u64>),
    Xa(Box<Xa>),
    /// The server was started, which emptied its MEMORY tables.
    ServerStart,
    /// An incident, or an event of this type that is unknown or malformed.
    Unknown(u8),
}

/// An XA transaction's rows are logged when it is prepared, long before they are visible.
#[derive(Debug, PartialEq)]
pub enum Xa {
    Start,
    Prepare(Xid),
    CommitAtOnce,
    Commit(Xid),
    Rollback(Xid),
}

/// Its two parts in hex, and its format.
pub type Xid = [String; 3];

/// `event` is at least a header long, and has no checksum.
#[inline]
pub fn read<'a>(event: &'a [u8], cursor: &mut Cursor) -> Event<'a> {
    try_read(event, cursor).unwrap_or(Event::Unknown(event[4]))
}

#[inline]
fn try_read<'a>(event: &'a [u8], cursor: &mut Cursor) -> Option<Event<'a>> {
    let (header, body) = event.split_first_chunk::<HEADER>()?;
    let (kind, seconds) = (header[4], little_endian(&header[..4]) as u32);
    let rows = |op| Rows::parse(op, kind, body).map(Event::Rows);
    match kind {
        TABLE_MAP => {
            cursor.group = Group::Open;
            return Some(Event::TableMap { id: little_endian(body.get(..6)?), body });
        }
        WRITE_ROWS_V1 | WRITE_ROWS | WRITE_ROWS_COMPRESSED_V1 | WRITE_ROWS_COMPRESSED => return rows(Op::Insert),
        UPDATE_ROWS_V1 | UPDATE_ROWS | PARTIAL_UPDATE_ROWS | UPDATE_ROWS_COMPRESSED_V1 | UPDATE_ROWS_COMPRESSED => {
            return rows(Op::Update);
        }
        DELETE_ROWS_V1 | DELETE_ROWS | DELETE_ROWS_COMPRESSED_V1 | DELETE_ROWS_COMPRESSED => return rows(Op::Delete),
        QUERY | EXECUTE_LOAD_QUERY | QUERY_COMPRESSED => return query(kind, seconds, body, cursor),
        XID => cursor.group = Group::Ending,
        ANONYMOUS_GTID => cursor.begin(None, Group::Announced, seconds),
        GTID => {
            let source = (u128::from_be_bytes(*body.get(1..)?.first_chunk()?), String::new());
            cursor.begin(Some(Gtid::MySql(source, non_negative(body.get(17..25)?)?)), Group::Announced, seconds);
        }
        GTID_TAGGED => cursor.begin(Some(tagged_gtid(body)?), Group::Announced, seconds),
        MARIADB_GTID => {
            let (sequence, domain) = (little_endian(body.get(..8)?), little_endian(body.get(8..12)?) as u32);
            let gtid = Gtid::MariaDb { domain, server: little_endian(&header[5..9]) as u32, sequence };
            // MariaDB logs no BEGIN and no XA START: these flags stand for them.
            let (stands_alone, is_xa) = (body.get(12)? & STANDALONE_FLAG != 0, body[12] & PREPARED_XA_FLAG != 0);
            cursor.begin(Some(gtid), if stands_alone { Group::Announced } else { Group::Open }, seconds);
            if is_xa {
                return Some(Event::Xa(Xa::Start.into()));
            }
        }
        XA_PREPARE => {
            cursor.group = Group::Ending;
            return xa_prepare(ParseBuf(body)).map(|step| Event::Xa(step.into()));
        }
        // None of these changes a row by itself.
        STOP | INTVAR | APPEND_BLOCK | DELETE_FILE | RAND | USER_VAR | BEGIN_LOAD_QUERY | IGNORABLE | ROWS_QUERY
        | PREVIOUS_GTIDS | TRANSACTION_CONTEXT | VIEW_CHANGE | HEARTBEAT_V2 | ANNOTATE_ROWS | BINLOG_CHECKPOINT
        | GTID_LIST | START_ENCRYPTION => {}
        _ if header[17] & IGNORABLE_FLAG != 0 => {}
        _ => return None,
    }
    Some(Event::Quiet)
}

fn tagged_gtid(body: &[u8]) -> Option<Gtid> {
    let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
    let event: GtidEvent = ParseBuf(body).parse(BinlogCtx::new(HEADER + body.len(), &format, GTID_TAGGED)).ok()?;
    let tag = event.tag().map(|tag| tag.as_str().to_owned()).unwrap_or_default();
    Some(Gtid::MySql((u128::from_be_bytes(event.sid()), tag), event.gno()))
}

fn xa_prepare(mut body: ParseBuf) -> Option<Xa> {
    let (at_once, format) = (body.checked_eat_u8()? != 0, body.checked_eat_u32_le()?);
    let lengths = [body.checked_eat_u32_le()?, body.checked_eat_u32_le()?];
    let [global, branch] = lengths.map(|length| body.checked_eat(length as usize).map(hex::encode));
    Some(if at_once { Xa::CommitAtOnce } else { Xa::Prepare([global?, branch?, format.to_string()]) })
}

fn query(kind: u8, seconds: u32, body: &[u8], cursor: &mut Cursor) -> Option<Event<'static>> {
    let (fixed, rest) = body.split_at_checked(if kind == EXECUTE_LOAD_QUERY { 26 } else { 13 })?;
    let (variables, rest) = rest.split_at_checked(little_endian(&fixed[11..13]) as usize)?;
    let (database, rest) = rest.split_at_checked(fixed[8].into())?;
    let text =
        if kind == QUERY_COMPRESSED { Cow::Owned(inflate(rest.get(1..)?)?) } else { Cow::Borrowed(rest.get(1..)?) };
    if *text == *b"BEGIN" {
        cursor.group = Group::Open;
        return Some(Event::Quiet);
    }
    let mut lexer = Lexer::new(&text);
    let (group, event) = if lexer.eat("XA START") {
        (Group::Open, Event::Xa(Xa::Start.into()))
    } else if lexer.eat("XA END") {
        (Group::Open, Event::Quiet)
    } else if lexer.eat("XA COMMIT") {
        (Group::Ending, Event::Xa(Xa::Commit(xid(lexer)?).into()))
    } else if lexer.eat("XA ROLLBACK") {
        (Group::Ending, Event::Xa(Xa::Rollback(xid(lexer)?).into()))
    } else if matches!(&*text, b"COMMIT" | b"ROLLBACK") {
        (Group::Ending, Event::Quiet)
    } else {
        let statement = Statement::read(&text, &String::from_utf8_lossy(database), dialect(ParseBuf(variables))?);
        cursor.verb = VERBS.into_iter().find(|verb| lexer.eat(verb)).unwrap_or("statement");
        // Both numbers are cut to whole seconds, and MariaDB's duration may be negative.
        let took = u64::try_from(little_endian(&fixed[4..8]) as i32).unwrap_or(0);
        let ran = u64::from(seconds).saturating_sub(1)..=u64::from(seconds) + took + 1;
        (if cursor.group == Group::Open { Group::Open } else { Group::Ending }, Event::Statement(statement.into(), ran))
    };
    cursor.group = group;
    Some(event)
}

/// From the session's variables, of which servers write these first.
fn dialect(mut variables: ParseBuf) -> Option<Dialect> {
    let mut dialect = Dialect::default();
    loop {
        match variables.checked_eat_u8() {
            Some(FLAGS2 | AUTO_INCREMENT) => _ = variables.checked_eat(4)?,
            Some(SQL_MODE) => dialect.sql_mode = variables.checked_eat_u64_le()?,
            Some(CATALOG) => _ = variables.checked_eat_u8_str()?,
            Some(CHARSET) => {
                return Some(Dialect { encoding: Encoding::of_collation(variables.checked_eat_u16_le()?), ..dialect });
            }
            _ => return Some(dialect),
        }
    }
}

/// From `X'6162',X'',1`.
fn xid(lexer: Lexer) -> Option<Xid> {
    let parts = lexer.filter_map(|token| match token {
        Token::Quoted(_, part) | Token::Word(part @ [b'0'..=b'9', ..]) => {
            Some(String::from_utf8_lossy(part).to_lowercase())
        }
        _ => None,
    });
    parts.collect::<Vec<_>>().try_into().ok()
}

/// MariaDB's compression of events and columns: a byte of flags, the length, and zlib with or without its wrapper.
pub fn inflate(compressed: &[u8]) -> Option<Vec<u8>> {
    let (flags, rest) = compressed.split_first()?;
    let (length, data) = rest.split_at_checked(usize::from(flags & 7))?;
    let inflater: Box<dyn Read> = match flags & 0xf8 {
        0x00 => return Some(rest.to_vec()),
        0x80 => Box::new(flate2::read::ZlibDecoder::new(data)),
        0x88 => Box::new(flate2::read::DeflateDecoder::new(data)),
        _ => return None,
    };
    let length = Some(big_endian(length)).filter(|length| *length <= LARGEST_EVENT as u64)?;
    let mut out = Vec::new();
    inflater.take(length + 1).read_to_end(&mut out).ok()?;
    (out.len() as u64 == length).then_some(out)
}
