//! Key templates and rules. A sweep must recognise every key that a template renders, or that key would stay stale.
//!
//! An input's first line is a template or the JSON of rules. Each further line is a byte that picks a shape, and a value.

#![no_main]

use std::collections::BTreeSet;
use std::sync::Arc;

use unstale::model::{Form, Shape, Value};
use unstale::rules::{Colons, Filter, Pattern, Rules, Template, colon_hash};

const FINGERPRINT: &str = "rule";
/// Each placeholder multiplies the time that matching takes, and more of them reach no other code.
const MOST_PLACEHOLDERS: usize = 12;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|byte| *byte == b'\n');
    let Some(Ok(text)) = lines.next().map(str::from_utf8) else { return };
    let columns: Vec<_> = lines.filter_map(column).take(MOST_PLACEHOLDERS).collect();
    if let Ok(rules) = Rules::parse(text, Some("app")) {
        rules.iter().for_each(|rule| check(&rule.key, &columns));
    } else if let Ok(template) = Template::parse_with_stars(text) {
        assert_eq!(template.to_string(), text);
        check(&template, &columns);
    }
});

/// A value, and one of the shapes that a column which holds it can have.
fn column(line: &[u8]) -> Option<(Shape, Value)> {
    let (choice, value) = line.split_first()?;
    let mut shapes = vec![
        Shape::Integer,
        Shape::Decimal,
        Shape::Year,
        Shape::Date,
        Shape::DateTime,
        Shape::Time,
        Shape::Uuid,
        Shape::Inet,
        Shape::Bytes(value.len()),
    ];
    if let Ok(text) = str::from_utf8(value) {
        shapes.push(Shape::OneOf([text.to_owned()].into()));
        shapes.push(Shape::SomeOf(text.split(',').map(String::from).collect()));
    }
    shapes.retain(|shape| shape.accepts(value));
    shapes.push(Shape::Text);
    let shape = shapes.swap_remove(usize::from(*choice) % shapes.len());
    let form = if shape == Shape::Text { Form::Text } else { Form::Typed };
    Some((shape, Value { form, bytes: value.to_vec() }))
}

fn check(template: &Template, columns: &[(Shape, Value)]) {
    // A value that a filter cannot read is in no key that an application makes.
    let may_not_read = |it: &Filter| matches!(it, Filter::Uuid | Filter::Date(_) | Filter::Mod(_) | Filter::Div(_));
    let is_partial =
        template.placeholders.iter().any(|it| it.composed.is_some() || it.filters.iter().any(may_not_read));
    if columns.is_empty() || template.placeholders.len() > MOST_PLACEHOLDERS || is_partial {
        return;
    }
    let mut shapes = Vec::new();
    let mut values = Vec::new();
    let mut parts = Vec::new();
    let mut colons = Colons::default();
    for (placeholder, (shape, value)) in template.placeholders.iter().zip(columns.iter().cycle()) {
        let part = placeholder.rendered(std::slice::from_ref(value));
        // As the planner does for each row.
        if placeholder.hides_from_sweeps(std::slice::from_ref(value)) {
            colons.insert(colon_hash(FINGERPRINT, &part));
        }
        placeholder.recover(&part, false);
        shapes.push(BTreeSet::from([shape.clone()]));
        values.push(value.clone());
        parts.push(part);
    }
    let key = template.rendered(&values);
    assert!(key.starts_with(template.prefix().as_bytes()));

    let pattern = Pattern::new(template, &shapes, FINGERPRINT, Arc::new(colons));
    let shown = key.escape_ascii();
    assert!(pattern.matches(&key), "{template} with {shapes:?} does not match its key {shown}");
    assert!(pattern.any_cut(&key, |cut| cut == parts), "{template} with {shapes:?} cannot cut {shown} into its values");
    // A key that need not fit.
    pattern.matches(&columns[0].1.bytes);
}
