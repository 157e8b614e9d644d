//! Finds one member in a logged JSON column: in MySQL's binary form, or in the diffs of a partial update.

use mysql_common::binlog::jsonb::{
    Array, ComplexValue, JsonDom, JsonNumber, JsonScalar, Object, StorageFormat, Value as Jsonb,
};
use mysql_common::binlog::jsondiff::{JsonDiff, JsonDiffOperation};
use mysql_common::io::ParseBuf;

use crate::model::Value;

/// As [`Value::member`] gives it for the column's text. Unknown if the bytes cannot be read.
pub fn member(document: &[u8], path: &str) -> Value {
    ParseBuf(document).parse(()).and_then(|json| find(json, &Vec::from_iter(path.split('.')))).unwrap_or_default()
}

fn find(json: Jsonb, path: &[&str]) -> std::io::Result<Value> {
    match (json, path) {
        (Jsonb::SmallObject(object), _) => in_object(&object, path),
        (Jsonb::LargeObject(object), _) => in_object(&object, path),
        (Jsonb::SmallArray(array), _) => in_array(&array, path),
        (Jsonb::LargeArray(array), _) => in_array(&array, path),
        (_, [_, ..]) => Ok(Value::NULL),
        (scalar, []) => Ok(Value::of_json(&match scalar.parse()? {
            JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => number.to_string(),
            scalar => serde_json::Value::from(scalar).to_string(),
        })),
    }
}

fn in_object<T: StorageFormat>(object: &ComplexValue<T, Object>, path: &[&str]) -> std::io::Result<Value> {
    let Some((step, rest)) = path.split_first() else { return Ok(Value::NULL) };
    for index in 0..object.element_count() {
        if object.key_at(index)?.is_some_and(|key| key.value_raw() == step.as_bytes()) {
            return object.elem_at(index)?.map_or(Ok(Value::NULL), |json| find(json, rest));
        }
    }
    Ok(Value::NULL)
}

fn in_array<T: StorageFormat>(array: &ComplexValue<T, Array>, path: &[&str]) -> std::io::Result<Value> {
    let Some(Ok(index)) = path.first().map(|step| step.parse()) else { return Ok(Value::NULL) };
    array.elem_at(index)?.map_or(Ok(Value::NULL), |json| find(json, &path[1..]))
}

/// The member's new value, which may be unknown, or `None` if the diffs leave it alone.
pub fn member_after(diffs: &[u8], path: &str) -> Option<Value> {
    let path: Vec<_> = path.split('.').collect();
    let (mut diffs, mut value) = (ParseBuf(diffs), None);
    while !diffs.is_empty() {
        let Ok(diff) = diffs.parse::<JsonDiff>(()) else { return Some(Value::default()) };
        value = effect(&diff, &path).or(value);
    }
    value
}

fn effect(diff: &JsonDiff, mut path: &[&str]) -> Option<Value> {
    let unknown = Some(Value::default());
    let target = diff.path_str();
    let Some(mut legs) = target.strip_prefix('$') else { return unknown };
    while !legs.is_empty() {
        let Some((leg, rest)) = first_leg(legs) else { return unknown };
        // A change inside the member leaves it no scalar, as it was.
        let step = path.split_off_first();
        let is_same = match leg {
            Leg::Name(name) => step == Some(&name.as_str()),
            // Later elements move.
            Leg::Index(_) if rest.is_empty() && diff.operation() != JsonDiffOperation::REPLACE => return unknown,
            Leg::Index(index) => match step.and_then(|step| step.parse::<u64>().ok()) {
                // To MySQL, what is no array is its own first element.
                None if index == 0 => return unknown,
                wanted => wanted == Some(index),
            },
        };
        if !is_same {
            return None;
        }
        legs = rest;
    }
    Some(diff.value().map_or(Value::NULL, |json| find(json.clone(), path).unwrap_or_default()))
}

enum Leg {
    Name(String),
    Index(u64),
}

/// Of a path such as `.a."b c"[2]`, with the rest.
fn first_leg(path: &str) -> Option<(Leg, &str)> {
    let Some(path) = path.strip_prefix('.') else {
        let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
        return Some((Leg::Index(index.parse().ok()?), rest));
    };
    if path.starts_with('"') {
        let mut names = serde_json::Deserializer::from_str(path).into_iter();
        return Some((Leg::Name(names.next()?.ok()?), &path[names.byte_offset()..]));
    }
    let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    Some((Leg::Name(name.into()), rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// One that sets the string `x`, unless it removes.
    fn diff(operation: JsonDiffOperation, path: &str) -> Vec<u8> {
        let value: &[u8] = if operation == JsonDiffOperation::REMOVE { b"" } else { b"\x03\x0c\x01x" };
        [&[operation as u8, path.len() as u8], path.as_bytes(), value].concat()
    }

    #[test]
    fn a_diff_sets_a_member_leaves_it_alone_or_makes_it_unknown() {
        use JsonDiffOperation::*;
        let (set, null, unknown) = (Some(Value::text("x")), Some(Value::NULL), Some(Value::default()));
        for (operation, target, path, expected) in [
            (REPLACE, "$.a.\"b c\"", "a.b c", &set),
            (INSERT, "$.a", "a", &set),
            (REPLACE, "$.a[1]", "a.1", &set),
            (REPLACE, "$.a", "a.b", &null),
            (REMOVE, "$.a", "a.b", &null),
            (REPLACE, "$.b", "a", &None),
            (REPLACE, "$.a.b", "a", &None),
            (REPLACE, "$.a[0]", "a.1", &None),
            (REMOVE, "$.a[0]", "a.1", &unknown),
            (REPLACE, "$.a[0]", "a", &unknown),
            (REPLACE, "$.a[last]", "a.1", &unknown),
        ] {
            assert_eq!(&member_after(&diff(operation, target), path), expected, "{target} {path:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_bytes_cause_a_panic(bytes in prop::collection::vec(prop_oneof![0..20u8, any::<u8>()], 0..40)) {
            member(&bytes, "0.a");
            member_after(&bytes, "0.a");
        }
    }
}
