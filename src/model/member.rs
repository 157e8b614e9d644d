//! Members of JSON columns, which rules name as `attrs.brand`.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::{Form, Value, same_column};

/// The ways to read a name, best first: as a column's, and then as a column's with the path of a member.
pub fn readings(name: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let splits = name.rmatch_indices('.').map(|(dot, _)| (&name[..dot], Some(&name[dot + 1..])));
    [(name, None)].into_iter().chain(splits)
}

/// Whether the value of `name` may come from this column.
pub fn reads_column(name: &str, column: &str) -> bool {
    readings(name).any(|(own, _)| same_column(own, column))
}

impl Value {
    /// The scalar at `path` in this JSON text. NULL if there is none, or if the text is no JSON.
    pub fn member(&self, path: &str) -> Self {
        if self.form == Form::Unknown {
            return Self::default();
        }
        let found = serde_json::from_slice(&self.bytes).ok().and_then(|whole| path.split('.').try_fold(whole, child));
        found.map_or(Self::NULL, |json| Self::of_json(json.get()))
    }

    /// A string without its quotes, and a number with a fraction in its shortest form.
    pub fn of_json(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'"') => serde_json::from_str::<String>(json).map_or(Self::NULL, Self::text),
            None | Some(b'n' | b'{' | b'[') => Self::NULL,
            _ => match json.parse().ok().filter(|_| json.contains(['.', 'e', 'E'])).map(serde_json::Number::from_f64) {
                Some(Some(number)) => Self::text(number.to_string()),
                _ => Self::text(json),
            },
        }
    }
}

/// Raw values keep every digit of a large integer, and have no limit of depth.
fn child<'a>(json: &'a RawValue, step: &str) -> Option<&'a RawValue> {
    match step.parse::<usize>() {
        Ok(index) if json.get().starts_with('[') => {
            serde_json::from_str::<Vec<_>>(json.get()).ok()?.get(index).copied()
        }
        _ => serde_json::from_str::<HashMap<Cow<str>, _>>(json.get()).ok()?.remove(step),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_scalar_gives_a_value() {
        let json =
            r#" {"a": "x\u00e9", "B": [1.50, true, null], "c": {"0": 18446744073709551616123}, "d": 1, "d": 2} "#;
        let member = |path| Value::text(json).member(path);
        assert_eq!(
            ["a", "B.0", "B.1", "c.0", "d"].map(member),
            ["xé", "1.5", "true", "18446744073709551616123", "2"].map(Value::text)
        );
        for path in ["b.0", "B", "B.2", "B.3", "c", "a.b", ""] {
            assert_eq!(member(path), Value::NULL, "{path}");
        }
        assert_eq!([Value::text("a"), Value::NULL].map(|it| it.member("a")), [Value::NULL, Value::NULL]);
        assert_eq!(Value::default().member("a").form, Form::Unknown);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_string_comes_back_from_among_any_others(name in "[^.]{0,5}", text in ".{0,9}", other in ".{6,9}") {
            let json = serde_json::json!({"a": {&name: &text, &other: [&other]}}).to_string();
            prop_assert_eq!(Value::text(json).member(&format!("a.{name}")), Value::text(text));
        }
    }
}
