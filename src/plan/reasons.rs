//! Why rules are swept, for the log and the metrics.

use std::collections::BTreeSet;

use crate::model::{Point, TableName};
use crate::rules::RuleId;

const MOST_TABLES: usize = 20;

macro_rules! reasons {
    ($($variant:ident $label:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }
        }
    };
}

reasons! {
    Start "start",
    Ddl "ddl",
    NewColumn "new_column",
    UnloggedDdl "unlogged_ddl",
    Restart "restart",
    Statement "statement",
    Cascade "cascade",
    PartialImage "partial_image",
    SchemaMismatch "schema_mismatch",
    BrokenRule "broken_rule",
    Match "match",
    LostLog "lost_log",
    Failover "failover",
    Xa "xa",
    UnknownEvent "unknown_event",
    Refused "refused",
    Overflow "overflow",
    Lookup "lookup",
    Resharding "resharding",
    Command "command",
}

#[derive(Debug, Clone, Default)]
pub struct Reasons {
    pub by_rule: BTreeSet<(RuleId, Reason)>,
    /// Some of the tables that are meant, of rules with a wildcard.
    pub tables: BTreeSet<(RuleId, TableName)>,
    /// The start of the transaction that caused the first of them.
    pub position: Option<Point>,
    /// All of the sweeps have run once already.
    pub is_repeat: bool,
}

impl Reasons {
    #[inline]
    pub fn add(&mut self, rule: RuleId, reason: Reason) {
        self.by_rule.insert((rule, reason));
    }

    pub fn add_table(&mut self, rule: RuleId, table: &TableName) {
        if self.tables.len() < MOST_TABLES {
            self.tables.insert((rule, table.clone()));
        }
    }

    /// Notes the place in the log, unless an earlier one is known.
    #[inline]
    pub fn place(&mut self, point: impl FnOnce() -> Point) {
        if !self.is_empty() && self.position.is_none() {
            self.position = Some(point());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.by_rule.extend(&other.by_rule);
        other.tables.iter().for_each(|(rule, table)| self.add_table(*rule, table));
        other.position.iter().for_each(|point| self.place(|| point.clone()));
    }

    pub fn is_empty(&self) -> bool {
        self.by_rule.is_empty()
    }

    /// Each once.
    pub fn iter(&self) -> impl Iterator<Item = Reason> + use<> {
        self.by_rule.iter().map(|(_, reason)| *reason).collect::<BTreeSet<_>>().into_iter()
    }
}
