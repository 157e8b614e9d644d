//! The names of tables and columns, and how a server compares them.

use std::fmt;

/// The names that a template can use in place of a column's.
pub const DATABASE: &str = "@database";
pub const TABLE: &str = "@table";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    /// Whether it was read from text in a character set that is not decoded, and has lost characters.
    pub fn is_misspelled(&self) -> bool {
        [&self.database, &self.table].iter().any(|part| part.contains(char::REPLACEMENT_CHARACTER))
    }

    pub fn is_ascii(&self) -> bool {
        self.database.is_ascii() && self.table.is_ascii()
    }

    pub fn to_lowercase(&self) -> Self {
        Self::new(self.database.to_lowercase(), self.table.to_lowercase())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Whether the server tells `Users` from `users` (`lower_case_table_names`).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Case {
    #[default]
    Matters,
    Ignored,
}

impl Case {
    /// The spelling by which the server knows the table.
    pub fn fold(self, name: TableName) -> TableName {
        if self == Self::Ignored { name.to_lowercase() } else { name }
    }
}

/// Column names compare without regard to letter case, on every server.
pub fn same_column(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}
