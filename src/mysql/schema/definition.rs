//! A column as it was declared, and whether an ALTER from one declaration to another can change a value.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Column, ColumnType};
use crate::model::{Form, Value};
use crate::sql::Lexer;

#[derive(Debug, Clone, Default)]
pub struct Definition {
    /// Such as `varchar(20)` or `int unsigned`.
    pub declared: Box<str>,
    pub collation: Option<Arc<str>>,
    /// Empty unless the column is generated.
    pub expression: Box<str>,
    pub is_nullable: bool,
    pub is_primary: bool,
    pub is_auto_increment: bool,
    pub is_invisible: bool,
    /// What an insert stores that leaves the column out. It is unknown unless it is NULL, an integer or plain text.
    pub default: Value,
}

impl Definition {
    /// The type's name, and the numbers in its brackets.
    fn name_and_sizes(&self) -> (String, Vec<u64>) {
        let mut lexer = Lexer::new(self.declared.as_bytes());
        let name = lexer.name().unwrap_or_default().to_lowercase();
        (name, lexer.filter_map(|token| token.name()?.parse().ok()).collect())
    }

    fn has(&self, attribute: &str) -> bool {
        Lexer::new(self.declared.as_bytes()).any(|token| token.is(attribute))
    }
}

impl Column {
    /// From `COLUMN_DEFAULT`, which MariaDB prints as SQL and MySQL as the value.
    pub(super) fn read_default(&mut self, default: Option<&[u8]>, mariadb: bool) {
        let default = default.map(String::from_utf8_lossy).filter(|default| !mariadb || default != "NULL");
        let Some(default) = default else {
            if self.definition.is_nullable && !self.is_generated {
                self.definition.default = Value::NULL;
            }
            return;
        };
        let text =
            if mariadb { default.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')) } else { Some(&*default) };
        let is_plain = |text: &&str| text.chars().all(|it| it.is_ascii_graphic() && !"?'\\".contains(it));
        let value = match (&self.kind, text.filter(is_plain)) {
            (ColumnType::Integer { .. }, _) => default.parse::<i128>().ok().map(|it| Value::integer(it.to_string())),
            (ColumnType::Text { .. }, Some(text)) => Some(Value::text(text)),
            (ColumnType::Enum(_), Some(label)) => Some(Value { form: Form::Typed, bytes: label.into() }),
            _ => None,
        };
        self.definition.default = value.unwrap_or_default();
    }

    /// Whether SELECT prints every value as before, once the column is redefined as `new`. With `fails_on_misfit`, the
    /// ALTER would have failed on a NULL, an integer or bytes that `new` cannot hold.
    pub fn keeps_values_as(&self, new: &Self, fails_on_misfit: bool) -> bool {
        let (before, after) = (&self.definition, &new.definition);
        // A NULL in a TIMESTAMP becomes the present time, even in strict mode.
        let keeps_nulls = !before.is_nullable
            || after.is_nullable
            || fails_on_misfit && !matches!(new.kind, ColumnType::Timestamp { .. });
        let is_numbered = after.is_auto_increment && !before.is_auto_increment;
        keeps_nulls && !is_numbered && before.expression == after.expression && self.fits_into(new, fails_on_misfit)
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        self.definition.declared == other.definition.declared && self.definition.collation == other.definition.collation
    }

    fn fits_into(&self, new: &Self, fails_on_misfit: bool) -> bool {
        use ColumnType::*;
        let (before, after) = (&self.definition, &new.definition);
        match (&self.kind, &new.kind) {
            (Enum(old), Enum(new)) | (Set(old), Set(new)) => labels_fit(old, new, before.collation == after.collation),
            _ if self.has_type_of(new) => true,
            _ if before.has("zerofill") || after.has("zerofill") => false,
            (Integer { bytes: old, unsigned: was_unsigned }, Integer { bytes, unsigned }) => {
                fails_on_misfit || if was_unsigned == unsigned { bytes >= old } else { *was_unsigned && bytes > old }
            }
            (Decimal, Decimal) => {
                let (old, new) = (before.name_and_sizes().1, after.name_and_sizes().1);
                old.get(1) == new.get(1)
                    && new.first() >= old.first()
                    && (before.has("unsigned") || !after.has("unsigned"))
            }
            // BINARY(n) would pad with zeros.
            (Binary(_), Binary(None)) => {
                fails_on_misfit || Capacity::of(before).bytes(1) <= Capacity::of(after).bytes(1)
            }
            (Text { collation, padded: false, .. }, Binary(None)) => {
                let widest = [("ascii", 1), ("utf8mb3", 3), ("utf8mb4", 4)]
                    .into_iter()
                    .find(|(name, _)| *name == charset_of(collation));
                widest.is_some_and(|(_, widest)| {
                    fails_on_misfit || Capacity::of(before).bytes(widest) <= Capacity::of(after).bytes(1)
                })
            }
            (Text { collation: old, padded: was_padded, .. }, Text { collation, padded, .. }) => {
                // CHAR strips trailing spaces.
                (*was_padded || !padded) && text_fits(before, charset_of(old), after, charset_of(collation))
            }
            _ => false,
        }
    }
}

/// Values are copied by their labels, which the collation compares.
fn labels_fit(old: &[Option<String>], new: &[Option<String>], has_same_collation: bool) -> bool {
    // A label that the schema cannot show may have been replaced by another.
    if old.contains(&None) {
        return false;
    }
    let plain: BTreeSet<_> =
        new.iter().flatten().filter(|label| label.is_ascii()).map(|label| label.to_lowercase()).collect();
    let mut rest = new.iter();
    has_same_collation && new.starts_with(old)
        || plain.len() == new.len() && old.iter().all(|label| rest.any(|it| it == label))
}

enum Capacity {
    Characters(u64),
    Bytes(u64),
}

impl Capacity {
    fn of(definition: &Definition) -> Self {
        let (name, sizes) = definition.name_and_sizes();
        match name.as_str() {
            "tinytext" | "tinyblob" => Self::Bytes((1 << 8) - 1),
            "text" | "blob" => Self::Bytes((1 << 16) - 1),
            "mediumtext" | "mediumblob" => Self::Bytes((1 << 24) - 1),
            "longtext" | "longblob" => Self::Bytes((1 << 32) - 1),
            _ => Self::Characters(sizes.first().copied().unwrap_or(1)),
        }
    }

    fn bytes(&self, per_character: u64) -> u64 {
        match self {
            Self::Characters(count) => count * per_character,
            Self::Bytes(count) => *count,
        }
    }
}

fn charset_of(collation: &str) -> &str {
    match collation.split('_').next().unwrap_or_default() {
        "utf8" => "utf8mb3",
        charset => charset,
    }
}

fn text_fits(before: &Definition, old_charset: &str, after: &Definition, new_charset: &str) -> bool {
    // How many times longer the text can get, and the most bytes that one of its characters then takes.
    let (growth, widest) = match (old_charset, new_charset) {
        ("ascii", "ascii" | "latin1" | "utf8mb3" | "utf8mb4") | ("latin1", "latin1") => (1, 1),
        ("latin1", "utf8mb3" | "utf8mb4") => (3, 3),
        ("utf8mb3", "utf8mb3" | "utf8mb4") => (1, 3),
        (old, new) if old == new => (1, 4),
        _ => return false,
    };
    match (Capacity::of(before), Capacity::of(after)) {
        (Capacity::Characters(old) | Capacity::Bytes(old), Capacity::Characters(new)) => old <= new,
        (Capacity::Characters(old), Capacity::Bytes(new)) => old * widest <= new,
        // No value is longer than the largest packet, 1 GiB.
        (Capacity::Bytes(old), Capacity::Bytes(new)) => old.min(1 << 30) * growth <= new,
    }
}
