//! Finds the rows that give cached keys. To fit a template's shape proves nothing: `card.{id|md5}` fits any digest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value as Json, json};

use crate::error::{Error, Result};
use crate::jobs::QueryPool;
use crate::model::{Shape, TableName, Value};
use crate::mysql::schema::Table;
use crate::mysql::{Connection, results};
use crate::plan::{is_reversible, is_text, shape_in};
use crate::rules::{Pattern, TablePattern, Template, TemplateReader};
use crate::sql::quote_name;

/// Rows that are read from a table whose keys do not lead back to their rows.
pub const MOST_ROWS: usize = 200_000;
/// So many are read first, which settles most tables.
const FEW_ROWS: usize = 1000;
const LONGEST_READ: Duration = Duration::from_secs(5);

/// A template laid over one table.
#[derive(Clone, Copy)]
pub struct KeysOf<'a> {
    pub template: &'a Template,
    pub name: (&'a TablePattern, &'a TableName),
    pub table: &'a Table,
}

#[derive(Default)]
pub struct Proof {
    /// The keys that rows give, each with the values of the template's names.
    pub rows: BTreeMap<Vec<u8>, Vec<Value>>,
    /// No row gives any of the others.
    pub is_sure: bool,
}

/// The keys in question, by their parts.
type Cuts<'k> = HashMap<Vec<Vec<u8>>, Vec<&'k [u8]>>;

impl KeysOf<'_> {
    /// MySQL's refusal leaves the proof unsure, and is no error.
    pub async fn prove(self, queries: &QueryPool, keys: &[Vec<u8>], most_rows: usize) -> Result<Proof> {
        let (pattern, cuts) = self.cut(keys);
        let mut proof = Proof { is_sure: cuts.is_empty(), ..Proof::default() };
        let is_open = |proof: &Proof| !proof.is_sure && proof.rows.len() < keys.len();
        let newest_first =
            self.table.primary_key().map(|it| quote_name(&it.name) + " DESC").collect::<Vec<_>>().join(", ");
        let newest_first = if newest_first.is_empty() { newest_first } else { format!("ORDER BY {newest_first}") };
        let (tail, parameters) = self.search(&pattern, &cuts).unwrap_or((newest_first.clone(), Vec::new()));
        if is_open(&proof) {
            let read = async |mysql: &mut _| self.read(mysql, (&tail, &parameters), FEW_ROWS, &cuts, &mut proof).await;
            queries.run("proof", read).await.or_else(Error::forgive_refusal)?;
        }
        if is_open(&proof) && most_rows > FEW_ROWS {
            let mut mysql = queries.open(LONGEST_READ).await?;
            let read = self.read(&mut mysql, (&newest_first, &[]), most_rows, &cuts, &mut proof).await;
            read.or_else(Error::forgive_refusal)?;
            mysql.close().await;
        }
        Ok(proof)
    }

    /// Every way in which the table's values could make up the keys.
    pub fn cut(self, keys: &[Vec<u8>]) -> (Pattern, Cuts<'_>) {
        let shape = |it| match shape_in(it, self.name, Some(self.table)) {
            None | Some(Shape::Text) => [Shape::Anything].into(),
            Some(shape) => [shape].into(),
        };
        let pattern =
            Pattern::new(self.template, &self.template.placeholders.iter().map(shape).collect(), "", Arc::default());
        let mut cuts = Cuts::default();
        for key in keys {
            pattern.any_cut(key, |parts| {
                if pattern.accepts_all(parts) {
                    cuts.entry(parts.iter().map(|part| part.to_vec()).collect()).or_default().push(key);
                }
                false
            });
        }
        (pattern, cuts)
    }

    /// A search by the parts that give their values back, if any do.
    fn search(self, pattern: &Pattern, cuts: &Cuts) -> Option<(String, Vec<Value>)> {
        let all = self.template.placeholders.iter().enumerate();
        let usable: Vec<_> = all.filter(|(_, it)| it.is_column() && is_reversible(it, self.table)).collect();
        let values = |parts: &Vec<Vec<u8>>| {
            let value = |&(index, placeholder): &(usize, &crate::rules::Placeholder)| {
                let typed = |bytes| pattern.typed(index, bytes);
                placeholder.recover(&parts[index], is_text(placeholder, self.table)).map_or(Value::NULL, typed)
            };
            usable.iter().map(value).collect::<Vec<_>>()
        };
        let rows: Vec<_> = cuts.keys().map(values).collect();
        let (count, parameters) = results::padded(rows.iter().map(Vec::as_slice));
        let columns: Vec<_> = usable.iter().map(|(_, it)| it.name.as_str()).collect();
        let mut tail = format!("WHERE {}", results::is_among(&columns, count));
        // One foreign key's many rows must not crowd out the others.
        if self.template.names().iter().all(|name| name.starts_with('@') || columns.contains(name)) {
            tail += &format!(" GROUP BY {}", columns.iter().map(|it| quote_name(it)).collect::<Vec<_>>().join(", "));
        }
        (!usable.is_empty()).then_some((tail, parameters))
    }

    async fn read(
        self,
        mysql: &mut Connection,
        (tail, parameters): (&str, &[Value]),
        most: usize,
        cuts: &Cuts<'_>,
        proof: &mut Proof,
    ) -> Result<()> {
        let tail = format!("{tail} LIMIT {}", most + 1);
        let mut selection = results::select_from(mysql, self.name, &self.template.names(), &tail, parameters).await?;
        let mut count = 0;
        while let Some(row) = selection.next().await? {
            count += 1;
            if row.iter().all(Value::is_spelled) {
                let parts: Vec<_> = self.template.share_out(&row).map(|(it, values)| it.rendered(values)).collect();
                proof.rows.extend(cuts.get(&parts).into_iter().flatten().map(|key| (key.to_vec(), row.clone())));
            }
        }
        proof.is_sure = count <= most;
        Ok(())
    }
}

/// A template as it would be written in a rule.
#[derive(Clone, Default, PartialEq)]
pub struct Draft {
    pub text: String,
    pub lets: Vec<(String, String)>,
}

impl Draft {
    pub fn literal(text: &str) -> Self {
        Self { text: text.replace('{', "{{").replace('}', "}}"), lets: Vec::new() }
    }

    /// The placeholders by which applications are known to make such `parts` of a column with this shape.
    pub fn spellings(column: &str, shape: &Shape, parts: &[&[u8]]) -> Vec<Self> {
        let all = |shape: Shape| parts.iter().all(|part| shape.accepts(part));
        let words = |no: &str, yes: &str| *shape == Shape::Integer && all(Shape::OneOf([no.into(), yes.into()].into()));
        let is_lower = *shape == Shape::Text && !parts.iter().any(|part| part.iter().any(u8::is_ascii_uppercase));
        let is_md5 = all(Shape::Hex(Some(32)));
        let filters = [
            ("", *shape == Shape::Text || all(shape.clone())),
            ("|uuid", matches!(shape, Shape::Text | Shape::Bytes(16)) && all(Shape::Uuid)),
            ("|hex", matches!(shape, Shape::Bytes(length) if all(Shape::Hex(Some(2 * length))))),
            ("|replace:-/", matches!(shape, Shape::Text | Shape::Uuid) && is_md5),
            ("|date", *shape == Shape::DateTime && all(Shape::Date)),
            ("|bool", words("false", "true")),
            ("|bool:False/True", words("False", "True")),
            ("|lower", is_lower),
            ("|lower|replace: /-", is_lower && parts.iter().any(|part| part.contains(&b'-')) && !all(Shape::Uuid)),
            ("|md5", is_md5),
            ("|sha1", all(Shape::Hex(Some(40)))),
            ("|sha256", all(Shape::Hex(Some(64)))),
        ];
        let possible = filters.into_iter().filter(|(_, is_possible)| *is_possible);
        let plain = possible.map(|(filter, _)| Self { text: format!("{{{column}{filter}}}"), lets: Vec::new() });
        // Django's template fragments.
        let name = format!("{column}_and_colon");
        let fragment = Self { text: format!("{{{name}|md5}}"), lets: vec![(name, format!("{{{column}}}:"))] };
        plain.chain(is_md5.then_some(fragment)).collect()
    }

    pub fn append(&mut self, other: &Self) {
        self.text += &other.text;
        self.lets.extend(other.lets.iter().filter(|it| !self.lets.contains(it)).cloned().collect::<Vec<_>>());
    }

    pub fn template(&self, has_stars: bool) -> Option<Template> {
        TemplateReader::new(&self.lets).and_then(|mut reader| reader.read(&self.text, has_stars)).ok()
    }

    /// `kind` is `key`, `match` or `members`.
    pub fn rule(&self, kind: &str) -> Json {
        let mut rule = json!({kind: self.text});
        if !self.lets.is_empty() {
            rule["let"] = self.lets.iter().cloned().collect();
        }
        rule
    }
}
