//! One `{…}` of a template: where its value comes from, and the filters that it goes through.

use super::{Filter, Template};
use crate::error::did_you_mean;
use crate::model::{DATABASE, Form, TABLE, Value};
use crate::sql::unquote_path;

const MOST_FILTERS: usize = 8;
/// `hex` and `uuid` each double a value's length.
const MOST_DOUBLINGS: usize = 3;
const MOST_GROWTH: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Placeholder {
    /// A column's or a JSON member's name as written, or an `@` name. Empty if it is `composed`.
    pub name: String,
    /// The `let` template that gives its value.
    pub composed: Option<Template>,
    pub filters: Vec<Filter>,
}

impl Placeholder {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split('|');
        let name = unquote_path(words.next().unwrap_or_default());
        let name = if name.starts_with('@') { name.to_lowercase() } else { name };
        if name.is_empty() {
            return Err("a placeholder is empty. Put a column's name between { and }".into());
        }
        if name.starts_with('@') && name != DATABASE && name != TABLE && wildcard_number(&name).is_none() {
            return Err(format!("{name} is unknown{}", did_you_mean(&name, [DATABASE, TABLE, "@1"])));
        }
        let filters: Vec<_> = words.map(Filter::parse).collect::<Result<_, _>>()?;
        let doublings = filters.iter().filter(|filter| matches!(filter, Filter::Hex | Filter::Uuid)).count();
        if filters.len() > MOST_FILTERS || doublings > MOST_DOUBLINGS {
            return Err(format!(
                "{name} has too many filters. Use at most {MOST_FILTERS}, and hex or uuid at most {MOST_DOUBLINGS} times"
            ));
        }
        Ok(Self { name, composed: None, filters })
    }

    pub(super) fn check_growth(&self) -> Result<(), String> {
        if self.growth() > MOST_GROWTH {
            return Err(format!("the filters could make a value over {MOST_GROWTH} times as long. Use fewer"));
        }
        Ok(())
    }

    fn growth(&self) -> usize {
        let own = self.composed.iter().flat_map(|it| &it.placeholders).map(Self::growth).max().unwrap_or(1);
        self.filters.iter().map(Filter::growth).fold(own, usize::saturating_mul)
    }

    /// The columns and `@` names that its value is made of.
    pub fn names(&self) -> Vec<&str> {
        self.composed.as_ref().map_or_else(|| vec![&self.name], Template::names)
    }

    /// Itself, and those that it is composed of.
    pub fn with_inner(&self) -> Vec<&Self> {
        let inner = self.composed.iter().flat_map(|template| &template.placeholders).flat_map(Self::with_inner);
        inner.chain([self]).collect()
    }

    /// How many [`Self::names`] it has.
    #[inline]
    pub(super) fn width(&self) -> usize {
        self.composed.as_ref().map_or(1, Template::width)
    }

    /// Whether its value depends on the row, and not only on the table's name.
    pub fn is_column(&self) -> bool {
        self.composed.as_ref().map_or(!self.name.starts_with('@'), |it| it.placeholders.iter().any(Self::is_column))
    }

    /// Whether its part of a key still reads as the column's value does.
    pub fn keeps_text(&self) -> bool {
        self.composed.is_none() && self.filters.iter().all(Filter::keeps_text)
    }

    /// The names whose values its part of a key stands for, and shares with no other values.
    pub fn identified_names(&self) -> Vec<&str> {
        match &self.composed {
            _ if self.filters.iter().any(Filter::merges_values) => Vec::new(),
            Some(template) => template.placeholders.iter().flat_map(Self::identified_names).collect(),
            None => vec![&self.name],
        }
    }

    /// Whether a sweep takes a `:` in the value to end this placeholder's text.
    pub fn stops_at_colon(&self) -> bool {
        let leaves_colons = |filter: &Filter| match filter {
            Filter::Replace { from, to } => from != ":" && (from.contains(':') || !to.contains(':')),
            filter => matches!(filter, Filter::Lower | Filter::Upper),
        };
        self.composed.is_none() && self.filters.iter().all(leaves_colons)
    }

    /// Whether a sweep would miss its part for the `:` in it, unless that is among the [`super::Colons`].
    #[inline]
    pub fn hides_from_sweeps(&self, values: &[Value]) -> bool {
        let [value] = values else { return false };
        // A BINARY(n) is known by its length, which a change of case can alter outside ASCII.
        let is_text = value.form == Form::Text || !self.filters.is_empty() && !value.bytes.is_ascii();
        is_text && value.bytes.contains(&b':') && self.stops_at_colon()
    }

    /// `values` are those of [`Self::names`].
    #[inline]
    pub fn render(&self, values: &[Value], out: &mut Vec<u8>) {
        let start = out.len();
        match &self.composed {
            None => out.extend_from_slice(&values[0].bytes),
            Some(template) => template.render(values, out),
        }
        for filter in &self.filters {
            filter.apply(out, start);
        }
    }

    pub fn unfiltered(&self, values: &[Value]) -> Vec<u8> {
        self.composed.as_ref().map_or_else(|| values[0].bytes.clone(), |template| template.rendered(values))
    }

    pub fn rendered(&self, values: &[Value]) -> Vec<u8> {
        let mut part = Vec::new();
        self.render(values, &mut part);
        part
    }

    /// The value that `part` of a key came from, up to letter case. A digest has none. `is_text` is about the column,
    /// which then keeps a UUID as hex digits.
    pub fn recover(&self, part: &[u8], is_text: bool) -> Option<Vec<u8>> {
        let undo = |mut part: Vec<u8>, filter: &Filter| match filter {
            Filter::Hex | Filter::Uuid => {
                part.retain(|byte| *byte != b'-');
                if is_text && *filter == Filter::Uuid { Some(part) } else { hex::decode(part).ok() }
            }
            _ => filter.keeps_text().then_some(part),
        };
        self.filters.iter().rev().try_fold(part.to_vec(), undo).filter(|_| self.composed.is_none())
    }
}

/// The 2 of `@2`.
pub(super) fn wildcard_number(name: &str) -> Option<usize> {
    name.strip_prefix('@')?.parse().ok().filter(|number| *number > 0)
}
