//! Leaves out the sweeps that would only repeat another, as those of a thousand tenants' rules with one template do.

use foldhash::HashSet;

use crate::model::Shape;
use crate::plan::Sweeps;
use crate::rules::{Colons, KeyShapes, Rules};

pub fn without_repeats(sweeps: &Sweeps, rules: &Rules, shapes: &KeyShapes, colons: &Colons) -> Sweeps {
    let mut all: Vec<_> = sweeps.iter().collect();
    all.sort_by_key(|(scope, _)| scope.rule);
    let (mut seen, mut repeats) = (HashSet::default(), HashSet::default());
    for (scope, bounds) in all.into_iter().filter(|(scope, bounds)| bounds.parts.len() == 1 && !scope.asks_mysql()) {
        let (rule, shapes) = (&rules[scope.rule], &shapes[scope.rule]);
        // Values with a colon are remembered for each rule by itself.
        if !colons.is_empty() && shapes.iter().any(|shapes| shapes.is_empty() || shapes.contains(&Shape::Text)) {
            continue;
        }
        let fits = (&rule.key, shapes, &rule.redis_type);
        let bound = (&scope.bindings, scope.is_narrow, bounds.parts.iter().next());
        let does = (
            std::mem::discriminant(&rule.kind.for_key(&[])),
            rule.kind.member_prefix(),
            &rule.publish,
            rule.warm.is_some(),
        );
        if !seen.insert((fits, bound, does)) {
            repeats.insert(scope);
        }
    }
    let mut rest = Sweeps::default();
    rest.merge(sweeps, |scope| !repeats.contains(scope));
    rest
}
