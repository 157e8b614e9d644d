//! Prepared SELECTs whose parameters and results are values as keys spell them.

use std::io::Write;
use std::time::Duration;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Column, QueryResult, Value as Sql};

use super::Connection;
use super::binlog::Clock;
use super::connection::within;
use super::schema::quote_table;
use crate::error::{Error, Result};
use crate::model::{Form, Projection, Shape, TableName, Value, same_column};
use crate::rules::TablePattern;
use crate::sql::quote_name;

const BINARY_CHARSET: u16 = 63;
const NO_SUCH_COLUMN: u16 = 1054;

#[derive(Debug, Clone)]
pub struct ResultColumn {
    pub name: String,
    pub shape: Shape,
    /// A subquery gives its values just as it has them. One of a FLOAT or a BIT may give another type.
    pub survives_subquery: bool,
}

impl ResultColumn {
    fn of(column: &Column) -> Self {
        use ColumnType::*;
        let shape = match column.column_type() {
            MYSQL_TYPE_YEAR => Shape::year(column.column_length() as u8),
            MYSQL_TYPE_BIT => Shape::Integer,
            MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL => Shape::Decimal,
            MYSQL_TYPE_DATE => Shape::Date,
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Shape::DateTime,
            MYSQL_TYPE_TIME => Shape::Time,
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
                Shape::Integer
            }
            MYSQL_TYPE_STRING if column.character_set() == BINARY_CHARSET => {
                Shape::Bytes(column.column_length() as usize)
            }
            _ => Shape::Text,
        };
        let is_changed =
            matches!(column.column_type(), MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_BIT | MYSQL_TYPE_YEAR);
        let survives_subquery = !is_changed && !column.flags().contains(ColumnFlags::ZEROFILL_FLAG);
        Self { name: column.name_str().into_owned(), shape, survives_subquery }
    }

    pub fn position(columns: &[Self], name: &str) -> Option<usize> {
        columns.iter().position(|column| same_column(&column.name, name))
    }
}

/// Rows on their way from the server. A connection whose selection was not read to its end is best dropped.
pub struct Selection<'a> {
    result: QueryResult<'a, 'static, BinaryProtocol>,
    timeout: Duration,
    pub columns: Vec<ResultColumn>,
    /// If set, it is applied to each row.
    pub projection: Option<Projection>,
}

impl Selection<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        let Some(row) = within(self.timeout, self.result.next()).await.map_err(without_values)? else {
            return Ok(None);
        };
        let columns = row.columns();
        let values: Vec<_> =
            row.unwrap_raw().into_iter().zip(&*columns).map(|(it, column)| spell(it, column)).collect();
        Ok(Some(match &self.projection {
            Some(projection) => projection.apply(&values),
            None => values,
        }))
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub async fn all(mut self) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        while let Some(row) = self.next().await? {
            rows.push(row);
        }
        Ok(rows)
    }
}

/// The columns that `sql` would return.
pub async fn describe(mysql: &mut Connection, sql: &str) -> Result<Vec<ResultColumn>> {
    Ok(within(mysql.timeout, mysql.client.prep(sql)).await?.columns().iter().map(ResultColumn::of).collect())
}

pub async fn select<'a>(mysql: &'a mut Connection, sql: &str, parameters: &[Value]) -> Result<Selection<'a>> {
    let statement = within(mysql.timeout, mysql.client.prep(sql)).await?;
    let parameters: Vec<_> = parameters.iter().map(parameter).collect();
    let result = within(mysql.timeout, mysql.client.exec_iter(statement, parameters)).await.map_err(without_values)?;
    let columns = result.columns_ref().iter().map(ResultColumn::of).collect();
    Ok(Selection { result, timeout: mysql.timeout, columns, projection: None })
}

/// The values of `names` in the rows that `tail` picks. It is SQL, and takes `parameters`. A name may be a JSON member's,
/// or an `@` name, to which `pattern` gives a value.
pub async fn select_from<'a>(
    mysql: &'a mut Connection,
    (pattern, table): (&TablePattern, &TableName),
    names: &[&str],
    tail: &str,
    parameters: &[Value],
) -> Result<Selection<'a>> {
    let mut columns = Vec::new();
    for name in names.iter().filter(|name| pattern.value_of(name, table).is_none()) {
        let column = column_of(mysql, table, name).await?;
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    let list: String = columns.iter().map(|name| quote_name(name) + ", ").collect();
    // The 0 keeps the list from being empty.
    let sql = format!("SELECT {list}0 FROM {} {tail}", quote_table(table));
    let mut selection = select(mysql, &sql, parameters).await?;
    selection.projection = Projection::new(names, &columns, |name| pattern.value_of(name, table)).ok();
    Ok(selection)
}

/// Only the server can tell whether a dot is part of a column's name, or leads to a member.
async fn column_of<'n>(mysql: &mut Connection, table: &TableName, name: &'n str) -> Result<&'n str> {
    let mut column = name;
    while let Some((front, _)) = column.rsplit_once('.') {
        match describe(mysql, &format!("SELECT {} FROM {}", quote_name(column), quote_table(table))).await {
            Err(error) if error.mysql_code() == Some(NO_SUCH_COLUMN) => column = front,
            described => return described.map(|_| column),
        }
    }
    Ok(column)
}

/// The parameters of several rows, padded with the last to one of a few counts, so that few statements are prepared.
pub fn padded<'a>(rows: impl ExactSizeIterator<Item = &'a [Value]>) -> (usize, Vec<Value>) {
    let given = rows.len();
    let count = [1, 8, 32, 128, 512].into_iter().find(|count| *count >= given).unwrap_or(given);
    let mut parameters: Vec<_> = rows.flatten().cloned().collect();
    let last = parameters.len() - parameters.len() / given.max(1)..parameters.len();
    for _ in given..count {
        parameters.extend_from_within(last.clone());
    }
    (count, parameters)
}

/// A condition on these columns that takes so many rows of parameters.
pub fn is_among(columns: &[&str], count: usize) -> String {
    let names = columns.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(",");
    let row = format!("({})", vec!["?"; columns.len()].join(","));
    format!("({names}) IN ({})", vec![row; count].join(","))
}

/// For each text, bytes that are equal where the collation calls the texts equal, trailing spaces aside.
pub async fn weigh(mysql: &mut Connection, collation: &str, texts: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
    let charset = quote_name(collation.split('_').next().unwrap_or_default());
    let weight = |text: &&[u8]| {
        let text = hex::encode(String::from_utf8_lossy(text).trim_end_matches(' '));
        format!("WEIGHT_STRING(CONVERT(_utf8mb4 x'{text}' USING {charset}) COLLATE {})", quote_name(collation))
    };
    let mut weights = Vec::new();
    for some in texts.chunks(250) {
        let sql = format!("SELECT {}", some.iter().map(weight).collect::<Vec<_>>().join(", "));
        for row in mysql.rows::<mysql_async::Row>(&sql).await.map_err(without_values)? {
            weights.extend(
                row.unwrap_raw()
                    .into_iter()
                    .map(|it| if let Some(Sql::Bytes(bytes)) = it { bytes } else { Vec::new() }),
            );
        }
    }
    Ok(weights)
}

/// The server quotes values in its messages, and those must not reach a log.
fn without_values(error: Error) -> Error {
    match error.mysql_code() {
        Some(code) => Error::MySql { code: Some(code), message: format!("the query failed with error {code}") },
        None => error,
    }
}

fn parameter(value: &Value) -> Sql {
    let digits = str::from_utf8(&value.bytes).unwrap_or_default();
    let integer = || digits.parse().map(Sql::Int).or_else(|_| digits.parse().map(Sql::UInt)).ok();
    match value.form {
        Form::Null | Form::Unknown => Sql::NULL,
        form => (form == Form::Integer).then(integer).flatten().unwrap_or_else(|| Sql::Bytes(value.bytes.clone())),
    }
}

fn spell(value: Option<Sql>, column: &Column) -> Value {
    use ColumnType::*;
    let (kind, digits) = (column.column_type(), column.decimals().min(6));
    let mut out = Vec::new();
    match value.unwrap_or(Sql::NULL) {
        Sql::NULL => return Value::NULL,
        Sql::Int(year) if kind == MYSQL_TYPE_YEAR && column.column_length() == 2 => {
            drop(write!(out, "{:02}", year % 100))
        }
        Sql::Int(year) if kind == MYSQL_TYPE_YEAR => return Value::integer(format!("{year:04}")),
        Sql::Int(number) => return Value::integer(itoa::Buffer::new().format(number)),
        Sql::UInt(number) => return Value::integer(itoa::Buffer::new().format(number)),
        Sql::Bytes(bits) if kind == MYSQL_TYPE_BIT => {
            return Value::integer(crate::model::big_endian(&bits).to_string());
        }
        Sql::Bytes(padded) if column.flags().contains(ColumnFlags::ZEROFILL_FLAG) => {
            let zeros = padded.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
            return Value::text(&padded[zeros..]);
        }
        Sql::Bytes(bytes) => return Value::text(bytes),
        Sql::Float(number) => drop(write!(out, "{number}")),
        Sql::Double(number) => drop(write!(out, "{number}")),
        Sql::Date(year, month, day, hour, minute, second, micros) => {
            Clock::date(&mut out, year.into(), month.into(), day.into());
            if kind != MYSQL_TYPE_DATE {
                out.push(b' ');
                Clock { hour: hour.into(), minute: minute.into(), second: second.into(), micros: micros.into() }
                    .write(&mut out, digits);
            }
        }
        Sql::Time(negative, days, hour, minute, second, micros) => {
            out.extend(negative.then_some(b'-'));
            let hour = u64::from(days) * 24 + u64::from(hour);
            Clock { hour, minute: minute.into(), second: second.into(), micros: micros.into() }.write(&mut out, digits);
        }
    }
    Value { form: Form::Typed, bytes: out }
}
