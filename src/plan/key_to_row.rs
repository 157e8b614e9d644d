//! Whether a key leads back to its row, so that MySQL can be asked about it.

use crate::model::same_column;
use crate::mysql::schema::{ColumnType, Table};
use crate::rules::{Filter, Placeholder};

/// What [`Placeholder::recover`] must be told.
pub fn is_text(placeholder: &Placeholder, table: &Table) -> bool {
    table.column(&placeholder.name).is_some_and(|it| matches!(it.kind, ColumnType::Text { .. } | ColumnType::Uuid))
}

/// Whether a key's part gives back a value by which MySQL finds the row.
pub fn is_reversible(placeholder: &Placeholder, table: &Table) -> bool {
    if placeholder.composed.is_some() || matches!(table.source(&placeholder.name), Some((_, Some(_)))) {
        return false;
    }
    let column = table.column(&placeholder.name);
    let mut is_caseless = column.is_some_and(|it| it.kind.caseless_collation().is_some());
    // A wider text may hold a UUID with its dashes or without.
    let is_uuid_clear = column.is_none_or(|column| match column.kind {
        ColumnType::Text { .. } => is_caseless && column.definition.declared.ends_with("(32)"),
        _ => true,
    });
    placeholder.filters.iter().enumerate().all(|(place, filter)| {
        is_caseless |= matches!(filter, Filter::Hex | Filter::Uuid);
        match filter {
            Filter::Uuid => place == 0 && is_uuid_clear,
            Filter::Hex | Filter::Any => true,
            _ => is_caseless && filter.keeps_text(),
        }
    })
}

/// Whether the row behind a key can be looked up, and is the only one.
pub fn names_one_row(placeholders: &[Placeholder], table: &Table) -> bool {
    placeholders.iter().all(|it| !it.is_column() || is_reversible(it, table)) && is_unique(placeholders, table)
}

/// Whether no two rows have one key.
pub fn is_unique(placeholders: &[Placeholder], table: &Table) -> bool {
    let names: Vec<_> = placeholders.iter().flat_map(Placeholder::identified_names).collect();
    table.unique_keys.iter().any(|key| key.iter().all(|column| names.iter().any(|name| same_column(name, column))))
}
