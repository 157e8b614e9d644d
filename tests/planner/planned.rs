//! Planned work as lines of text, so that a test compares all of it at once.

use unstale::model::{Form, PackedValues, printable, unpack};
use unstale::plan::{Binding, Bounds, Reason, Scope, Speed, Work};
use unstale::rules::{Invalidation, Part, Rules};

#[derive(Debug, Default, PartialEq)]
pub struct Planned {
    /// These two are in the order of the log.
    keys: Vec<String>,
    queries: Vec<String>,
    /// Sorted. Each is its template with the bound values filled in, and a `~` before one that is collated.
    sweeps: Vec<String>,
    reasons: Vec<Reason>,
}

pub fn nothing() -> Planned {
    Planned::default()
}

pub fn keys(keys: &[&str]) -> Planned {
    nothing().and_keys(keys)
}

pub fn queries(queries: &[&str]) -> Planned {
    Planned { queries: lines(queries), ..nothing() }
}

pub fn sweeps(reason: Reason, sweeps: &[&str]) -> Planned {
    Planned { sweeps: lines(sweeps), reasons: vec![reason], ..nothing() }
}

fn lines(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

impl Planned {
    pub fn and_keys(self, keys: &[&str]) -> Self {
        Self { keys: lines(keys), ..self }
    }

    /// For what the index of a `match` rule's keys serves, which is not counted as a sweep.
    pub fn uncounted(self) -> Self {
        Self { reasons: Vec::new(), ..self }
    }

    pub fn of(work: &Work, rules: &Rules) -> Self {
        let mut planned = Self { reasons: work.sweeps.reasons.iter().collect(), ..nothing() };
        work.keys.each(|_, invalidation| planned.keys.push(describe(invalidation)));
        work.queries.each(|_, invalidation| planned.queries.push(describe(invalidation)));
        for (scope, bounds) in work.sweeps.iter() {
            planned.sweeps.extend(bounds.parts.iter().map(|parts| describe_sweep(rules, scope, bounds, parts)));
        }
        planned.sweeps.sort();
        planned
    }
}

/// A plain delete is just its key.
fn describe(invalidation: Invalidation) -> String {
    let key = printable(invalidation.key());
    match invalidation {
        Invalidation::Delete { .. } => key,
        Invalidation::DeleteField { field, .. } => format!("{key} field {}", printable(field)),
        Invalidation::DeleteMembers { .. } => format!("members of {key}"),
        Invalidation::Bump { .. } => format!("bump {key}"),
        Invalidation::AddToFilter { item, .. } => format!("add {} to {key}", printable(item)),
        Invalidation::ResetFilter { .. } => format!("reset {key}"),
        Invalidation::Refresh { parameters, .. } => format!("refresh {key} by {}", list(parameters)),
        Invalidation::LookUp { inputs, age } => format!("look up {age:?} {}", list(inputs)),
    }
}

fn list(values: PackedValues) -> String {
    let values = values.unpack().into_iter();
    let texts = values.map(|value| if value.form == Form::Null { "NULL".into() } else { printable(&value.bytes) });
    texts.collect::<Vec<_>>().join(", ")
}

fn describe_sweep(rules: &Rules, scope: &Scope, bounds: &Bounds, parts: &[u8]) -> String {
    let template = &rules[scope.rule].key;
    let mut parts = unpack(parts).map(printable);
    let mut text = String::new();
    for part in &template.parts {
        text += &match part {
            Part::Literal(literal) => literal.clone(),
            Part::Star => "*".into(),
            Part::Placeholder(index) => match scope.bindings[*index] {
                Binding::Free => format!("{{{}}}", template.placeholders[*index].name),
                Binding::Exact => parts.next().unwrap(),
                Binding::Collated(_) => format!("~{}", parts.next().unwrap()),
            },
        };
    }
    if scope.speed != Speed::Full {
        text += &format!(" {:?}", scope.speed);
    }
    if let Some(cascade_check) = &scope.cascade_check {
        text += &format!(" if {:?}", cascade_check.fate).replace('"', "");
    }
    for value in &bounds.moves {
        text += &format!(" to {}", printable(&value.bytes));
    }
    text
}
