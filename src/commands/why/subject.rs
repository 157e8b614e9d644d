//! Tells what some planned work does to one key. Pure.

use std::sync::Arc;

use crate::model::printable;
use crate::plan::{Scope, Work};
use crate::rules::{Colons, Invalidation, KeyShapes, Pattern, RuleId, Rules};

pub struct Subject<'a> {
    key: &'a [u8],
    /// For each rule, the ways to cut the key into its placeholders' parts.
    cuts: Vec<Vec<Vec<&'a [u8]>>>,
}

pub struct Effect {
    pub text: String,
    /// If not, it depends on what MySQL held at the time, which the binlog does not tell.
    pub is_certain: bool,
}

impl<'a> Subject<'a> {
    pub fn new(key: &'a [u8], rules: &Rules, shapes: &KeyShapes, colons: &Arc<Colons>) -> Self {
        let cuts_by = |id: RuleId| {
            let (pattern, mut cuts) = (Pattern::of_rule(&rules[id], &shapes[id], colons.clone()), Vec::new());
            pattern.any_cut(key, |parts| {
                cuts.extend(pattern.accepts_all(parts).then(|| parts.to_vec()));
                false
            });
            cuts
        };
        Self { key, cuts: rules.ids().map(cuts_by).collect() }
    }

    /// Those that it fits.
    pub fn rules(&self) -> Vec<RuleId> {
        (0..self.cuts.len()).filter(|id| !self.cuts[*id].is_empty()).collect()
    }

    /// Lookups are left to the caller.
    pub fn effect_of(&self, work: &Work, rules: &Rules) -> Option<Effect> {
        let mut exact = None;
        for list in [&work.keys, &work.queries] {
            list.each(|id, invalidation| {
                if invalidation.key() == self.key && !matches!(invalidation, Invalidation::LookUp { .. }) {
                    let part = invalidation.detail().map(|it| format!(" [{}]", printable(it))).unwrap_or_default();
                    exact = Some(Effect { text: format!("{}{part}", rules[id].kind.verb()), is_certain: true });
                }
            });
        }
        let reaching = work.sweeps.iter().filter(|(scope, bounds)| {
            self.cuts[scope.rule].iter().map(|parts| scope.bound_parts(parts)).any(|own| {
                let may_be_equal =
                    |other: &Vec<u8>| other.eq_ignore_ascii_case(&own) || !other.is_ascii() || !own.is_ascii();
                bounds.parts.contains(&own) || scope.is_collated() && bounds.parts.iter().any(may_be_equal)
            })
        });
        exact.or_else(|| reaching.map(|(scope, _)| swept(scope, work)).max_by_key(|effect| effect.is_certain))
    }
}

fn swept(scope: &Scope, work: &Work) -> Effect {
    use crate::plan::Reason::{Cascade, Lookup, PartialImage, SchemaMismatch};

    let reason = work.sweeps.reasons.by_rule.iter().find(|(id, _)| *id == scope.rule).map(|(_, reason)| *reason);
    let doubt = |why: &str| Effect { text: format!("may have deleted it: {why}"), is_certain: false };
    match reason {
        None => Effect { text: "deletes it, with all keys that match".into(), is_certain: true },
        Some(Cascade) => doubt("a foreign key cascades, and the binlog does not tell to which rows"),
        Some(PartialImage | Lookup) => doubt("the binlog lacks a column of the key"),
        Some(SchemaMismatch) => doubt("the table had other columns then"),
        Some(reason) => Effect { text: format!("deletes it in a sweep ({})", reason.label()), is_certain: true },
    }
}
