//! Logged statements, and the other SQL that the same lexer reads. An input is a byte for the dialect, then the text.

#![no_main]

use std::mem::discriminant;

use unstale::model::{Case, TableName};
use unstale::mysql::schema::{ColumnType, Table};
use unstale::mysql::statement::Statement;
use unstale::rules::Query;
use unstale::sql::{Dialect, Encoding, quote_name};

const ENCODINGS: [Encoding; 4] = [Encoding::Utf8, Encoding::DoubleByte, Encoding::ShiftJis, Encoding::Other];
/// ANSI_QUOTES, NO_BACKSLASH_ESCAPES and STRICT_TRANS_TABLES.
const MODES: [u64; 3] = [1 << 2, 1 << 20, 1 << 21];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else { return };
    let sql_mode = (0..MODES.len()).filter(|bit| choice >> bit & 1 != 0).map(|bit| MODES[bit]).sum();
    let dialect = Dialect { sql_mode, encoding: ENCODINGS[usize::from(choice >> 3) % ENCODINGS.len()] };
    let read = |text: &[u8]| Statement::read(text, "app", dialect);
    let statement = read(text);

    assert_eq!(read(&[b"/* DROP */ -- TABLE t\n", text].concat()), statement, "a comment has a meaning");
    if text.is_ascii() {
        let as_utf8 = Statement::read(text, "app", Dialect { encoding: Encoding::Utf8, ..dialect });
        assert_eq!(as_utf8, statement, "ASCII depends on the encoding");
    }
    // MariaDB's `/*M!` is the one place where letter case matters.
    if !text.windows(2).any(|pair| pair == b"m!") {
        assert_eq!(discriminant(&read(&text.to_ascii_uppercase())), discriminant(&statement), "case has a meaning");
    }

    Table::default().read_constraints(text, "app", Case::Matters);
    let Ok(text) = str::from_utf8(text) else { return };
    ColumnType::parse(text, None).shape();
    if let Ok(query) = Query::parse(text) {
        assert!(query.sql.matches('?').count() >= query.parameters.len());
    }
    if dialect.encoding == Encoding::Utf8 || text.is_ascii() {
        let truncate = format!("TRUNCATE {}", quote_name(text));
        assert_eq!(read(truncate.as_bytes()), Statement::Rewrites(vec![TableName::new("app", text)]));
    }
});
