//! The shapes of every rule's keys. Past shapes stay for a while, since keys from before a change of type are cached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{RuleId, Rules};
use crate::model::{Shape, Shapes};

/// Indexed by rule. A clone is cheap, and does not see later changes.
#[derive(Debug, Clone)]
pub struct KeyShapes(Arc<Vec<Shapes>>);

impl KeyShapes {
    pub fn unknown(rules: &Rules) -> Self {
        Self(Arc::new(rules.iter().map(|rule| vec![BTreeSet::new(); rule.key.placeholders.len()]).collect()))
    }

    pub fn add(&mut self, rule: RuleId, placeholder: usize, shape: &Shape) {
        if self.0[rule].get(placeholder).is_none_or(|known| includes(known, shape)) {
            return;
        }
        let known = &mut Arc::make_mut(&mut self.0)[rule][placeholder];
        let mut shape = shape.clone();
        // Lists of labels are joined, so that a thousand tables make one shape.
        if let Shape::OneOf(labels) = &mut shape
            && let Some(Shape::OneOf(mut all)) = known.extract_if(.., |it| matches!(it, Shape::OneOf(_))).next()
        {
            all.extend(std::mem::take(labels));
            *labels = all;
        }
        known.insert(shape);
    }

    pub fn add_to_rule(&mut self, rule: RuleId, shapes: &Shapes) {
        for (placeholder, shapes) in shapes.iter().enumerate() {
            for shape in shapes {
                self.add(rule, placeholder, shape);
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (rule, shapes) in other.0.iter().enumerate() {
            self.add_to_rule(rule, shapes);
        }
    }

    /// Forgets past shapes, wherever `current` has one.
    pub fn narrow_to(&mut self, current: &Self) {
        let all = Arc::make_mut(&mut self.0).iter_mut().flatten();
        for (shapes, current) in all.zip(current.0.iter().flatten()) {
            if !current.is_empty() {
                shapes.clone_from(current);
            }
        }
    }

    /// Whether one is a clone of the other that has not changed since.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// As the checkpoint stores them.
    pub fn by_fingerprint(&self, rules: &Rules) -> BTreeMap<String, Shapes> {
        rules.iter().map(|rule| rule.fingerprint.clone()).zip(self.0.iter().cloned()).collect()
    }
}

impl std::ops::Index<RuleId> for KeyShapes {
    type Output = Shapes;

    fn index(&self, rule: RuleId) -> &Shapes {
        &self.0[rule]
    }
}

fn includes(known: &BTreeSet<Shape>, shape: &Shape) -> bool {
    match shape {
        Shape::OneOf(labels) => known.iter().any(|it| matches!(it, Shape::OneOf(all) if labels.is_subset(all))),
        shape => known.contains(shape),
    }
}
