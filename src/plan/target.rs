//! A rule laid over one table map: which fields it reads, and what a changed row then means for it.

use super::Reason;
use super::past::Outputs;
use crate::model::{Form, TableName, Value};
use crate::mysql::binlog::{Change, Image, Layout, Speller};
use crate::rules::{Age, Rule, RuleId};

pub enum ValueSource {
    Column(Speller),
    /// An `@` name's value, or the unknown value of a column that is gone.
    Fixed(Value),
}

impl ValueSource {
    pub fn column(name: &str, layout: Option<&Layout>) -> Self {
        let speller = layout.and_then(|layout| layout.speller(name)).filter(Speller::can_spell);
        speller.map_or(Self::Fixed(Value::default()), Self::Column)
    }

    #[inline]
    pub fn read(&self, image: Image, value: &mut Value) {
        match self {
            Self::Column(speller) => speller.read(image, value),
            Self::Fixed(fixed) => value.clone_from(fixed),
        }
    }

    /// Whether the new image leaves it at its old value or its default.
    pub fn is_left_out_of(&self, change: Change) -> bool {
        matches!((self, change.new), (Self::Column(speller), Some(new)) if speller.is_left_out_of(new))
    }

    fn is_lost(&self) -> bool {
        matches!(self, Self::Fixed(Value { form: Form::Unknown, .. }))
    }

    /// Whether the change may have given it another value.
    #[inline]
    pub fn is_altered_by(&self, change: Change) -> bool {
        match self {
            Self::Column(speller) => speller.is_altered_by(change),
            Self::Fixed(_) => self.is_lost(),
        }
    }
}

pub struct Target {
    pub rule: RuleId,
    inputs: Vec<ValueSource>,
    when: Vec<ValueSource>,
    /// Beside the inputs, the only fields whose change matters. `None` if any does.
    watched: Option<Vec<Speller>>,
    row_end: Option<usize>,
    why_unknown: Reason,
    values: Vec<Value>,
}

impl Target {
    pub fn new(id: RuleId, rule: &Rule, table: &TableName, layout: &Layout) -> Self {
        let column = |name| ValueSource::column(name, Some(layout));
        let input = |name| rule.table.value_of(name, table).map_or_else(|| column(name), ValueSource::Fixed);
        let inputs: Vec<_> = rule.inputs().into_iter().map(input).collect();
        let watched = || rule.watched().map(|name| layout.speller(name)).collect();
        Self {
            rule: id,
            when: rule.when.iter().map(|when| input(&when.column)).collect(),
            watched: if rule.is_bloom() { Some(Vec::new()) } else { rule.columns.as_ref().and_then(|_| watched()) },
            row_end: layout.row_end().filter(|_| !rule.is_bloom()),
            why_unknown: if inputs.iter().any(ValueSource::is_lost) {
                Reason::BrokenRule
            } else {
                Reason::PartialImage
            },
            values: vec![Value::default(); inputs.len()],
            inputs,
        }
    }

    #[inline]
    pub fn react(&mut self, rule: &Rule, change: Change, outputs: &mut Outputs) {
        let is_update = change.old.is_some() && change.new.is_some();
        let key_may_differ = !is_update || self.inputs.iter().any(|input| input.is_altered_by(change));
        if !key_may_differ
            && self.watched.as_ref().is_some_and(|watched| !watched.iter().any(|it| it.is_altered_by(change)))
            && !self.row_end.is_some_and(|index| change.alters(index))
        {
            return;
        }
        if !self.when.is_empty() && ![change.old, change.new].into_iter().flatten().any(|image| self.holds(rule, image))
        {
            return;
        }
        // A Bloom filter only ever gains items.
        let old = change.old.filter(|_| key_may_differ && !rule.is_bloom());
        for (image, age) in [(old, Age::Old), (change.new, Age::New)] {
            let Some(image) = image else { continue };
            self.inputs.iter().zip(&mut self.values).for_each(|(input, value)| input.read(image, value));
            let work = if self.why_unknown == Reason::PartialImage {
                outputs.for_row(self.rule, &self.values)
            } else {
                &mut *outputs.work
            };
            work.add_row(self.rule, rule, &self.values, age, self.why_unknown);
        }
    }

    fn holds(&self, rule: &Rule, image: Image) -> bool {
        let mut value = Value::default();
        self.when.iter().zip(&rule.when).all(|(input, condition)| {
            input.read(image, &mut value);
            condition.holds(&value)
        })
    }
}
