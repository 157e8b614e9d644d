//! Spells a logged value as SELECT prints it in utf8mb4 and UTC.

use std::io::Write;
use std::net::Ipv4Addr;

use chrono::{Datelike, Timelike};

use super::table_map::{Stored, decimal_width};
use super::{Cell, Change, Field, Image, event, json, little_endian};
use crate::model::{Form, Value, big_endian, uuid};
use crate::mysql::schema::ColumnType;

/// Reads one column of one table map, or one member of its JSON.
#[derive(Debug, Clone)]
pub struct Speller {
    pub index: usize,
    pub(super) field: Field,
    pub kind: ColumnType,
    pub(super) path: Option<String>,
}

impl Speller {
    /// Whether the values that it reads have one spelling.
    pub fn can_spell(&self) -> bool {
        self.path.is_some() || self.kind.shape().is_some()
    }

    #[inline]
    pub fn read(&self, image: Image, value: &mut Value) {
        let cell = image.cell(self.index);
        match (&self.path, cell) {
            (None, _) => self.spell(cell, value),
            (Some(path), Cell::Diffs(diffs)) => match json::member_after(diffs, path) {
                Some(new) => *value = new,
                None => self.read(image.earlier(), value),
            },
            (Some(path), Cell::Bytes(raw)) if self.field.stored == Stored::Json => *value = json::member(raw, path),
            (Some(path), _) => {
                self.spell(cell, value);
                *value = value.member(path);
            }
        }
    }

    /// Whether the new image leaves it at its old value or its default.
    pub fn is_left_out_of(&self, new: Image) -> bool {
        match (&self.path, new.cell(self.index)) {
            (Some(path), Cell::Diffs(diffs)) => json::member_after(diffs, path).is_none(),
            _ => new.leaves_out(self.index),
        }
    }

    /// Whether the change may have given it another value.
    #[inline]
    pub fn is_altered_by(&self, change: Change) -> bool {
        change.alters(self.index) && !(self.path.is_some() && self.keeps_member(change))
    }

    fn keeps_member(&self, change: Change) -> bool {
        let Some((old, new)) = change.old.zip(change.new) else { return false };
        let [before, after] = [old, new].map(|image| {
            let mut value = Value::default();
            self.read(image, &mut value);
            value
        });
        // NULL also stands for an object or an array, which may have changed.
        before == after && before.is_spelled() && !new.leaves_out(self.index)
    }

    #[inline]
    fn spell(&self, cell: Cell, value: &mut Value) {
        value.bytes.clear();
        value.form = match (cell, &self.kind) {
            (Cell::Absent | Cell::Diffs(_), _) => Form::Unknown,
            (Cell::Null, _) => Form::Null,
            (Cell::Bytes(raw), &ColumnType::Integer { bytes, unsigned }) => {
                let (number, spare, mut digits) = (little_endian(raw), 64 - 8 * bytes, itoa::Buffer::new());
                let digits =
                    if unsigned { digits.format(number) } else { digits.format((number << spare) as i64 >> spare) };
                value.bytes.extend_from_slice(digits.as_bytes());
                Form::Integer
            }
            (Cell::Bytes(raw), kind) => match self.write(raw, &mut value.bytes) {
                Some(()) if matches!(kind, ColumnType::Bit | ColumnType::Year { digits: 4 }) => Form::Integer,
                Some(()) if kind.is_free_text() => Form::Text,
                Some(()) => Form::Typed,
                None => Form::Unknown,
            },
        };
    }

    fn write(&self, raw: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (self.field.stored, &self.kind) {
            (Stored::String, _) => self.string(raw, out)?,
            (Stored::CompressedString, _) if raw.is_empty() => {}
            (Stored::CompressedString, _) => self.string(&event::inflate(raw)?, out)?,
            (Stored::Decimal { precision, scale }, _) => decimal(raw, precision - scale, scale, out),
            (Stored::Bit, _) => padded(out, big_endian(raw), 1),
            (Stored::Year, ColumnType::Year { digits: 2 }) => padded(out, little_endian(raw) % 100, 2),
            (Stored::Year, _) => padded(out, if raw == [0] { 0 } else { 1900 + little_endian(raw) }, 4),
            (Stored::Enum, ColumnType::Enum(labels)) => {
                if let Some(index) = little_endian(raw).checked_sub(1) {
                    out.extend_from_slice(labels.get(index as usize)?.as_ref()?.as_bytes());
                }
            }
            (Stored::Set, ColumnType::Set(labels)) => {
                for index in (0..64).filter(|index| little_endian(raw) >> index & 1 != 0) {
                    out.extend((!out.is_empty()).then_some(b','));
                    out.extend_from_slice(labels.get(index)?.as_ref()?.as_bytes());
                }
            }
            (stored, _) => temporal(stored, raw, out)?,
        }
        Some(())
    }

    fn string(&self, raw: &[u8], out: &mut Vec<u8>) -> Option<()> {
        // Values of a fixed length are logged without their trailing zero bytes.
        let filled = |length: usize| raw.iter().copied().chain(std::iter::repeat(0)).take(length).collect::<Vec<_>>();
        match &self.kind {
            ColumnType::Text { charset, padded, .. } => {
                charset.decode(raw, out)?;
                while out.pop_if(|last| *padded && *last == b' ').is_some() {}
            }
            ColumnType::Binary(length) => {
                out.extend_from_slice(raw);
                out.resize(length.map_or(raw.len(), usize::from), 0);
            }
            ColumnType::Uuid => out.extend_from_slice(uuid(&filled(16)).as_bytes()),
            ColumnType::Inet4 => write!(out, "{}", Ipv4Addr::from(big_endian(&filled(4)) as u32)).ok()?,
            ColumnType::Inet6 => out.extend_from_slice(inet6(&filled(16)).as_bytes()),
            _ => return None,
        }
        Some(())
    }
}

fn padded(out: &mut Vec<u8>, number: u64, width: usize) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number);
    out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
}

/// Digits are stored nine to four bytes, outwards from the point. The first bit is the sign, and a negative number has
/// all its bits flipped.
fn decimal(raw: &[u8], whole: u8, scale: u8, out: &mut Vec<u8>) {
    let flip = if raw[0] & 0x80 == 0 { 0xff } else { 0 };
    let mut bytes = raw.iter().enumerate().map(|(at, byte)| byte ^ flip ^ if at == 0 { 0x80 } else { 0 });
    let nines = |digits: u8| std::iter::repeat_n(9, usize::from(digits / 9));
    let mut group = |out: &mut Vec<u8>, digits: u8| {
        let number =
            bytes.by_ref().take(decimal_width(digits).into()).fold(0, |number, byte| number << 8 | u64::from(byte));
        if digits > 0 {
            padded(out, number, digits.into());
        }
    };
    out.extend((flip != 0).then_some(b'-'));
    let start = out.len();
    out.push(b'0');
    [whole % 9].into_iter().chain(nines(whole)).for_each(|digits| group(out, digits));
    let zeros = out[start..out.len() - 1].iter().take_while(|digit| **digit == b'0').count();
    out.drain(start..start + zeros);
    out.extend((scale > 0).then_some(b'.'));
    nines(scale).chain([scale % 9]).for_each(|digits| group(out, digits));
}

pub struct Clock {
    pub hour: u64,
    pub minute: u64,
    pub second: u64,
    pub micros: u64,
}

impl Clock {
    fn from_bits(bits: u64, micros: u64) -> Self {
        Self { hour: bits >> 12, minute: bits >> 6 & 63, second: bits & 63, micros }
    }

    fn from_digits(digits: u64) -> Self {
        Self { hour: digits / 10_000, minute: digits / 100 % 100, second: digits % 100, micros: 0 }
    }

    pub fn date(out: &mut Vec<u8>, year: u64, month: u64, day: u64) {
        padded(out, year, 4);
        for part in [month, day] {
            out.push(b'-');
            padded(out, part, 2);
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, digits: u8) {
        padded(out, self.hour, 2);
        for part in [self.minute, self.second] {
            out.push(b':');
            padded(out, part, 2);
        }
        if digits > 0 {
            out.push(b'.');
            padded(out, self.micros / 10u64.pow(6 - u32::from(digits)), digits.into());
        }
    }
}

fn temporal(stored: Stored, raw: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // Each byte of a fraction holds two digits.
    let micros = |fraction: u64, bytes: usize| fraction * 100u64.pow(3 - bytes as u32);
    let fraction_after = |whole: usize| micros(big_endian(&raw[whole..]), raw.len() - whole);
    let ([year, month, day], clock, digits) = match stored {
        Stored::Date => {
            let bits = little_endian(raw);
            Clock::date(out, bits >> 9, bits >> 5 & 15, bits & 31);
            return Some(());
        }
        Stored::Time(digits) => {
            let signed = big_endian(raw) as i64 - (1 << (8 * raw.len() - 1));
            let (size, bytes) = (signed.unsigned_abs(), raw.len() - 3);
            out.extend((signed < 0).then_some(b'-'));
            Clock::from_bits(size >> (8 * bytes), micros(size & ((1 << (8 * bytes)) - 1), bytes)).write(out, digits);
            return Some(());
        }
        Stored::OldTime => {
            let signed = (little_endian(raw) << 40) as i64 >> 40;
            out.extend((signed < 0).then_some(b'-'));
            Clock::from_digits(signed.unsigned_abs()).write(out, 0);
            return Some(());
        }
        Stored::DateTime(digits) => {
            let bits = big_endian(&raw[..5]) & ((1 << 39) - 1);
            let months = bits >> 22;
            ([months / 13, months % 13, bits >> 17 & 31], Clock::from_bits(bits & 0x1_ffff, fraction_after(5)), digits)
        }
        Stored::OldDateTime => {
            let (date, time) = (little_endian(raw) / 1_000_000, little_endian(raw) % 1_000_000);
            ([date / 10_000, date / 100 % 100, date % 100], Clock::from_digits(time), 0)
        }
        Stored::Timestamp(digits) => utc(big_endian(&raw[..4]), fraction_after(4), digits)?,
        Stored::OldTimestamp => utc(little_endian(raw), 0, 0)?,
        _ => return None,
    };
    Clock::date(out, year, month, day);
    out.push(b' ');
    clock.write(out, digits);
    Some(())
}

fn utc(seconds: u64, micros: u64, digits: u8) -> Option<([u64; 3], Clock, u8)> {
    let time = chrono::DateTime::from_timestamp(seconds as i64, 0)?;
    let date =
        if seconds + micros == 0 { [0; 3] } else { [time.year() as u32, time.month(), time.day()].map(u64::from) };
    Some((
        date,
        Clock { hour: time.hour().into(), minute: time.minute().into(), second: time.second().into(), micros },
        digits,
    ))
}

/// MariaDB shortens even a single zero group, and writes `::1.2.3.4`, so the standard library's form will not do.
fn inet6(bytes: &[u8]) -> String {
    let groups: Vec<_> = bytes.chunks(2).map(big_endian).collect();
    let zeros_at = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let (start, zeros) =
        (0..8).rev().map(|start| (start, zeros_at(start))).max_by_key(|(_, zeros)| *zeros).unwrap_or_default();
    let join = |groups: &[u64]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let v4 = Ipv4Addr::from(big_endian(&bytes[12..]) as u32);
    match (start, zeros) {
        (_, 0) => join(&groups),
        (0, 6) => format!("::{v4}"),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{v4}"),
        _ => format!("{}::{}", join(&groups[..start]), join(&groups[start + zeros..])),
    }
}
