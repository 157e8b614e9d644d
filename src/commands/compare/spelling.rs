//! Whether a cached member says what a column says, however the application has spelled it. Pure.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde_json::Value as Json;

use crate::decode;
use crate::model::{Shape, Value};
use crate::mysql::schema::ColumnType;

/// Lists up to this long are compared in any order.
const LONGEST_SHUFFLE: usize = 1000;
const HOUR: f64 = 3600.0;

/// In rising order of alarm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    Unsure,
    Differs,
}

use Likeness::*;

fn decide(is_same: bool, may_be_same: bool) -> Likeness {
    match (is_same, may_be_same) {
        (true, _) => Same,
        (_, true) => Unsure,
        _ => Differs,
    }
}

/// What languages without NULL put in its place.
pub fn is_blank(member: &Json) -> bool {
    match member {
        Json::Null | Json::Bool(false) => true,
        Json::Bool(true) => false,
        Json::Number(number) => number.as_f64() == Some(0.0),
        Json::String(text) => {
            ["", "0", "false", "null", "none", "nil"].iter().any(|blank| text.eq_ignore_ascii_case(blank))
                || ["0000-00-00", "0001-01-01", "1970-01-01"].iter().any(|day| text.starts_with(day))
        }
        Json::Array(items) => items.is_empty(),
        Json::Object(members) => members.is_empty(),
    }
}

/// Whether it reads as an application's note that there is no row.
pub fn is_marker(bytes: &[u8]) -> bool {
    let letters = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    let word: String = letters.take(200).map(|byte| char::from(byte.to_ascii_lowercase())).collect();
    // `N;` and `b:0;` are PHP's null and false, and NullValue is Spring's.
    ["", "null", "nil", "none", "false", "empty", "missing", "absent", "n", "b0"].contains(&word.as_str())
        || word.len() < 200 && ["notfound", "nullvalue", "notexist", "missingtrue"].iter().any(|it| word.contains(it))
}

pub fn scalar(member: &Json) -> Option<String> {
    match member {
        Json::String(text) => Some(text.clone()),
        Json::Number(_) | Json::Bool(_) => Some(member.to_string()),
        _ => None,
    }
}

pub fn container(text: &[u8]) -> Option<Json> {
    serde_json::from_slice(text).ok().filter(|json: &Json| json.is_object() || json.is_array())
}

pub fn member_and_column(member: &Json, value: &Value, kind: &ColumnType) -> Likeness {
    if !value.is_spelled() {
        return json(member, &Json::Null);
    }
    if let (ColumnType::Binary(_), Json::String(text)) = (kind, member) {
        let is_hex = text.replace('-', "").eq_ignore_ascii_case(&hex::encode(&value.bytes));
        return decide(is_hex || text.as_bytes() == value.bytes, true);
    }
    let Ok(truth) = str::from_utf8(&value.bytes) else { return Unsure };
    match (kind, scalar(member)) {
        _ if kind.is_json() => serde_json::from_str(truth).map_or(Unsure, |truth| json(member, &truth)),
        (_, None) if member.is_null() => json(member, &truth.into()),
        (ColumnType::Set(labels), _) => set(member, truth, labels),
        // MariaDB's JSON is text.
        (ColumnType::Text { .. }, None) => container(&value.bytes).map_or(Unsure, |truth| json(member, &truth)),
        (_, None) => Unsure,
        (
            ColumnType::Integer { .. } | ColumnType::Bit | ColumnType::Year { .. } | ColumnType::Decimal,
            Some(cached),
        ) => number(&cached, truth),
        (ColumnType::Unspellable(name), Some(cached)) if ["FLOAT", "DOUBLE"].contains(&&**name) => {
            match (cached.parse::<f64>(), truth.parse::<f64>()) {
                // MySQL prints a FLOAT with six digits.
                (Ok(cached), Ok(truth)) if (cached - truth).abs() <= truth.abs() * 1e-5 => Same,
                _ => number(&cached, truth),
            }
        }
        (ColumnType::Date | ColumnType::DateTime { .. } | ColumnType::Timestamp { .. }, Some(cached)) => {
            moment(&cached, truth)
        }
        (ColumnType::Time { .. }, Some(cached)) => {
            decide(cached.split('.').next() == truth.split('.').next(), !Shape::Time.accepts(cached.as_bytes()))
        }
        (ColumnType::Enum(labels), Some(cached)) => {
            let is_label = labels.iter().flatten().any(|label| label.eq_ignore_ascii_case(&cached));
            decide(cached.eq_ignore_ascii_case(truth), !is_label || !member.is_string())
        }
        (ColumnType::Uuid, Some(cached)) => {
            decide(cached.eq_ignore_ascii_case(truth), !Shape::Uuid.accepts(cached.as_bytes()))
        }
        (ColumnType::Text { .. }, Some(_)) => json(member, &truth.into()),
        (_, Some(cached)) => decide(cached == truth, true),
    }
}

/// A cached string against what a `value` query gives.
pub fn bytes(cached: &[u8], truth: &[u8]) -> Likeness {
    if cached == truth {
        return Same;
    }
    let as_text = |bytes: &[u8]| match decode::decode(bytes) {
        Ok(decode::Decoded { encoding, data }) if encoding != "JSON" && encoding != "text" => {
            scalar(&data).unwrap_or_else(|| data.to_string()).into_bytes()
        }
        _ => bytes.to_vec(),
    };
    let (cached, truth) = (&as_text(cached)[..], &as_text(truth)[..]);
    match (str::from_utf8(cached), str::from_utf8(truth)) {
        _ if cached == truth => Same,
        _ if is_marker(cached) && !is_marker(truth) => Differs,
        (Ok(cached), Ok(truth)) => {
            let parse = |text: &str| {
                container(text.as_bytes())
                    .unwrap_or_else(|| serde_json::from_str::<String>(text).unwrap_or_else(|_| text.into()).into())
            };
            match (parse(cached), parse(truth)) {
                (Json::String(cached), Json::String(truth)) if cached != truth && number(&cached, &truth) == Same => {
                    Unsure
                }
                (cached, truth) if truth.get("value").is_none() => json(super::record::unwrapped(&cached), &truth),
                (cached, truth) => json(&cached, &truth),
            }
        }
        (Err(_), Err(_)) => Differs,
        // Serialized in another way, perhaps.
        _ => Unsure,
    }
}

fn json(cached: &Json, truth: &Json) -> Likeness {
    match (cached, truth) {
        _ if cached == truth => Same,
        _ if decode::is_opaque(cached) => Unsure,
        // Go's nullable types are objects.
        (Json::Object(_), Json::Null) => Unsure,
        (other, Json::Null) | (Json::Null, other) => decide(false, is_blank(other)),
        (Json::Object(cached), Json::Object(truth)) => {
            let member = |name: &String| match (cached.get(name), truth.get(name)) {
                (Some(cached), Some(truth)) => json(cached, truth),
                (Some(only), None) | (None, Some(only)) => decide(only.is_null(), true),
                (None, None) => Same,
            };
            cached
                .keys()
                .chain(truth.keys().filter(|name| !cached.contains_key(*name)))
                .map(member)
                .max()
                .unwrap_or(Same)
        }
        (Json::Array(cached), Json::Array(truth)) if cached.len() != truth.len() => Differs,
        (Json::Array(cached), Json::Array(truth)) => {
            let is_shuffled = || {
                cached.len() > LONGEST_SHUFFLE
                    || cached.len() > 1
                        && cached.iter().all(|item| truth.iter().any(|other| json(item, other) != Differs))
            };
            match cached.iter().zip(truth).map(|(cached, truth)| json(cached, truth)).max().unwrap_or(Same) {
                Differs if is_shuffled() => Unsure,
                likeness => likeness,
            }
        }
        (Json::String(cached), Json::String(truth)) => text(cached, truth),
        (Json::String(text), Json::Object(_) | Json::Array(_)) => {
            container(text.as_bytes()).map_or(Unsure, |cached| json(&cached, truth))
        }
        _ => match (scalar(cached), scalar(truth)) {
            (Some(cached), Some(truth)) if Moment::parse(&truth).is_some() => moment(&cached, &truth),
            (Some(cached), Some(truth)) => number(&cached, &truth),
            _ => Unsure,
        },
    }
}

fn text(cached: &str, truth: &str) -> Likeness {
    if let (Some(cached), Some(truth)) = (container(cached.as_bytes()), container(truth.as_bytes())) {
        return json(&cached, &truth);
    }
    if Moment::parse(truth).is_some() {
        return moment(cached, truth);
    }
    let is_dressed = cached.contains("***") || cached.contains("://") && !truth.is_empty() && cached.ends_with(truth);
    // Django keeps a UUID without its dashes.
    if Shape::Uuid.accepts(cached.as_bytes()) && cached.replace('-', "").eq_ignore_ascii_case(truth) {
        return Same;
    }
    // Text that was not cached as UTF-8 is decoded as hex.
    let is_hex = !truth.is_ascii() && Shape::Hex(None).accepts(cached.as_bytes()) && !cached.is_empty();
    decide(cached == truth, is_dressed || is_hex || cached.trim().to_lowercase() == truth.trim().to_lowercase())
}

fn set(member: &Json, truth: &str, labels: &[Option<String>]) -> Likeness {
    let mut cached: Vec<_> = match member {
        Json::String(text) => text.split(',').collect(),
        Json::Array(items) if items.iter().all(Json::is_string) => items.iter().filter_map(Json::as_str).collect(),
        _ => return Unsure,
    };
    let mut truth: Vec<_> = truth.split(',').collect();
    for list in [&mut cached, &mut truth] {
        list.retain(|label| !label.is_empty());
        list.sort_unstable();
    }
    decide(cached == truth, !cached.iter().all(|it| labels.iter().flatten().any(|label| label == it)))
}

fn number(cached: &str, truth: &str) -> Likeness {
    let truth_value = |text: &str| ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word));
    let parse =
        |text: &str| truth_value(text).map(|it| it as f64).or(text.parse().ok().filter(|it: &f64| it.is_finite()));
    let (Some(one), Some(other)) = (parse(cached), parse(truth)) else { return Unsure };
    if truth_value(cached).or(truth_value(truth)).is_some() {
        return decide(one == other, one.max(other) > 1.0 || one.min(other) < 0.0);
    }
    let digits = |text: &'_ str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.into() }
    };
    let places = |text: &str| digits(text).split_once('.').map_or(0, |(_, fraction)| fraction.len().min(300) as i32);
    let is_near = |one: f64, other: f64| (one - other).abs() <= other.abs() * 1e-15;
    if is_near(one, other) {
        // A double holds 15 digits; beyond those, what looks equal may not be.
        return decide(digits(cached) == digits(truth) || truth.bytes().filter(u8::is_ascii_digit).count() <= 15, true);
    }
    let is_rounded = places(truth) > 2
        && places(cached) < places(truth)
        && (one - other).abs() <= 0.5 * 0.1f64.powi(places(cached).max(2));
    let is_in_cents =
        truth.contains('.') && is_near(one, other * 100.0) || cached.contains('.') && is_near(one * 100.0, other);
    let is_in_milliseconds = one.min(other) > 1e8 && (one.max(other) / 1000.0 - one.min(other)).abs() < 1.0;
    decide(false, is_rounded || is_in_cents || is_in_milliseconds)
}

struct Moment {
    /// Seconds since 1970, as the wall clock shows them.
    wall: f64,
    offset: f64,
    has_time: bool,
}

impl Moment {
    fn parse(text: &str) -> Option<Self> {
        let seconds = |moment: NaiveDateTime| moment.and_utc().timestamp_micros() as f64 / 1e6;
        if !Shape::Date.accepts(text.as_bytes().get(..10)?) {
            return None;
        }
        let text = text.trim_end_matches(" UTC").trim_end_matches('Z').replacen('T', " ", 1);
        if let Ok(zoned) = DateTime::parse_from_str(&text, "%F %T%.f%#z") {
            let offset = zoned.offset().local_minus_utc().into();
            return Some(Self { wall: seconds(zoned.naive_local()), offset, has_time: true });
        }
        let timed = NaiveDateTime::parse_from_str(&text, "%F %T%.f").ok();
        let moment = timed.or_else(|| NaiveDate::parse_from_str(&text, "%F").ok()?.and_hms_opt(0, 0, 0))?;
        Some(Self { wall: seconds(moment), offset: 0.0, has_time: timed.is_some() })
    }

    /// Seconds, milliseconds or microseconds since 1970, whichever gives a year from 1990 to 2100.
    fn from_epoch(text: &str) -> Option<Self> {
        let number = text.parse::<f64>().ok()?;
        let wall = [1.0, 1e3, 1e6].map(|unit| number / unit).into_iter().find(|it| (6.3e8..4.1e9).contains(it))?;
        Some(Self { wall, offset: 0.0, has_time: true })
    }
}

fn moment(cached: &str, truth: &str) -> Likeness {
    let (Some(one), Some(other)) = (Moment::parse(cached).or_else(|| Moment::from_epoch(cached)), Moment::parse(truth))
    else {
        return decide(cached == truth, true);
    };
    let apart = (one.wall - other.wall).abs();
    // The application's time zone is unknown. Zones differ by quarters of an hour.
    let may_be_zones = match (one.has_time, other.has_time) {
        (true, true) => apart <= 23.0 * HOUR && (apart + 1.0) % (HOUR / 4.0) < 2.0,
        (false, false) => false,
        _ => apart <= 38.0 * HOUR,
    };
    decide(apart < 1.0 || (one.wall - one.offset - other.wall + other.offset).abs() < 1.0, may_be_zones)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::mysql::schema::Charset;

    #[test]
    fn another_spelling_is_never_a_difference_and_another_value_is() {
        for (declared, truth, same, unsure, differs) in [
            ("int", "7", r#"[7, "7", 7.0]"#, r#"["seven", true, {}]"#, r#"[8, "70", null]"#),
            ("tinyint(1)", "1", r#"[true, "true", 1]"#, r#"["yes"]"#, r#"[false, 0, "False"]"#),
            ("bigint", "9007199254740993", "[9007199254740993]", "[9007199254740992.0]", "[9007199254741993]"),
            ("decimal(9,2)", "19.90", r#"[19.9, "19.900"]"#, r#"[1990, "$19.90"]"#, r#"[19.91, 20]"#),
            ("decimal(9,4)", "1.2345", "[1.2345]", "[1.23]", "[1.24, 1]"),
            ("float", "0.1", "[0.10000000149011612]", r#"["NaN"]"#, "[0.2]"),
            (
                "date",
                "2024-03-01",
                r#"["2024-03-01", "2024-03-01T00:00:00Z"]"#,
                r#"["2024-02-29T23:00:00Z", "1/3/24", 20240301]"#,
                r#"["2024-03-02"]"#,
            ),
            (
                "datetime(3)",
                "2024-03-01 10:00:00.250",
                r#"["2024-03-01T10:00:00Z", "2024-03-01T12:00:00.25+02:00", 1709287200, 1709287200250]"#,
                r#"["2024-03-01 15:30:00", "2024-03-01", [2024, 3, 1, 10, 0]]"#,
                r#"["2024-03-01T10:00:07Z", "2024-03-02 10:00:00", 1709287300]"#,
            ),
            ("time", "10:00:00", r#"["10:00:00.000"]"#, r#"["10:00", 36000]"#, r#"["11:00:00"]"#),
            ("enum('new','paid')", "paid", r#"["PAID"]"#, r#"[1, "Bezahlt"]"#, r#"["new"]"#),
            ("set('a','b','c')", "a,b", r#"["b,a", ["a", "b"]]"#, "[3]", r#"["a", []]"#),
            ("varchar(9)", "Ann", r#"["Ann"]"#, r#"["ann ", "A***", 3, "https://x/Ann"]"#, r#"["Bob", "", null]"#),
            (
                "char(32)",
                "0123456789abcdef0123456789abcdef",
                r#"["01234567-89ab-cdef-0123-456789abcdef"]"#,
                "[7]",
                r#"["11234567-89ab-cdef-0123-456789abcdef"]"#,
            ),
            ("binary(2)", "ab", r#"["ab", "6162"]"#, r#"["YWI="]"#, "[null]"),
            (
                "json",
                r#"{"a": [1, 2], "b": 1}"#,
                r#"[{"b": true, "a": [1.0, "2"], "c": null}, "{\"b\":1,\"a\":[1,2]}"]"#,
                r#"[{"a": [2, 1], "b": 1}, {"b": 1}]"#,
                r#"[{"a": [1], "b": 1}, {"b": 2}]"#,
            ),
        ] {
            let kind = ColumnType::parse(declared, Some((Arc::new(Charset::Utf8), "utf8mb4_bin".into())));
            for (members, expected) in [(same, Same), (unsure, Unsure), (differs, Differs)] {
                for member in serde_json::from_str::<Vec<Json>>(members).unwrap() {
                    assert_eq!(
                        member_and_column(&member, &Value::text(truth), &kind),
                        expected,
                        "{declared}: {member}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_zero_value_may_stand_for_null() {
        let likeness = |member: Json| member_and_column(&member, &Value::NULL, &ColumnType::Decimal);
        assert_eq!([Json::Null, 0.into(), "".into(), 5.into()].map(likeness), [Same, Unsure, Unsure, Differs]);
    }

    #[test]
    fn a_value_is_compared_as_json_where_it_is_json() {
        assert_eq!(bytes(br#"{"b":true,"a":1}"#, br#"{"a": 1, "b": 1}"#), Same);
        assert_eq!(
            [&b"1"[..], b"null", b"2.0", b"\x1f\x8b"].map(|cached| bytes(cached, b"2")),
            [Differs, Differs, Unsure, Unsure]
        );
    }
}
