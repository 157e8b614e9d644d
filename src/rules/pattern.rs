//! A template run backwards: does this key fit it, and which part of the key fills each placeholder?

use std::sync::Arc;

use foldhash::HashSet;
use sha1::Digest;

use super::{Part, Rule, Template};
use crate::model::{Shape, Shapes, Value, big_endian};

/// A key that can be cut up in more ways than this is taken to fit, which keeps matching linear in its length.
const MOST_CUTS: usize = 256;

/// Hashes of the values with a `:` that the log has shown in text placeholders.
pub type Colons = HashSet<u64>;

/// Remembered in place of a rule's values once there are too many: any text then fits.
pub const ANY_VALUE: &[u8] = b"";

pub fn colon_hash(fingerprint: &str, value: &[u8]) -> u64 {
    let digest = sha1::Sha1::new().chain_update(fingerprint).chain_update(value).finalize();
    big_endian(&digest[..8])
}

enum Step {
    Literal(Vec<u8>),
    /// A run of the bytes marked true, which fills this placeholder, if any.
    Run(Box<[bool; 256]>, Option<usize>),
}

pub struct Pattern {
    steps: Vec<Step>,
    shapes: Vec<Vec<Shape>>,
    /// Those under which its values with a `:` may be remembered.
    fingerprints: Vec<String>,
    colons: Arc<Colons>,
}

impl Pattern {
    /// `shapes` are the columns' own, before filters. A placeholder without one is taken for text.
    pub fn new(template: &Template, shapes: &Shapes, fingerprint: &str, colons: Arc<Colons>) -> Self {
        let filtered = |(index, placeholder): (usize, &super::Placeholder)| {
            let known = shapes.get(index).filter(|known| !known.is_empty());
            let unknown = if placeholder.composed.is_some() { Shape::Anything } else { Shape::Text };
            let own = known.map_or(vec![unknown], |known| known.iter().cloned().collect());
            let apply = |shapes: Vec<Shape>, filter: &super::Filter| {
                shapes.into_iter().flat_map(|it| filter.shapes(it)).collect()
            };
            placeholder.filters.iter().fold(own, apply)
        };
        let shapes: Vec<Vec<Shape>> = template.placeholders.iter().enumerate().map(filtered).collect();
        let step = |part: &Part| match part {
            Part::Literal(literal) => Step::Literal(literal.clone().into_bytes()),
            Part::Star => Step::Run(Box::new([true; 256]), None),
            Part::Placeholder(index) => {
                let holds = |shape: &Shape, byte| shape.may_hold(byte) || *shape == Shape::Text && !colons.is_empty();
                let bytes = std::array::from_fn(|byte| shapes[*index].iter().any(|shape| holds(shape, byte as u8)));
                Step::Run(Box::new(bytes), Some(*index))
            }
        };
        let steps = template.parts.iter().map(step).collect();
        Self { steps, shapes, fingerprints: vec![fingerprint.into()], colons }
    }

    pub fn of_rule(rule: &Rule, shapes: &Shapes, colons: Arc<Colons>) -> Self {
        Self {
            fingerprints: rule.known_as().cloned().collect(),
            ..Self::new(&rule.key, shapes, &rule.fingerprint, colons)
        }
    }

    /// Makes [`Self::any_cut`] also try the cuts of `other`, which has the same template. Returns whether any are new.
    pub fn allow_cuts_of(&mut self, other: &Self) -> bool {
        let mut is_wider = false;
        for steps in self.steps.iter_mut().zip(&other.steps) {
            if let (Step::Run(own, _), Step::Run(more, _)) = steps {
                let both = std::array::from_fn(|byte| own[byte] || more[byte]);
                is_wider |= std::mem::replace(&mut **own, both) != both;
            }
        }
        is_wider
    }

    /// Whether `part` of a key could be a value of the placeholder.
    pub fn accepts(&self, placeholder: usize, part: &[u8]) -> bool {
        let shapes = &self.shapes[placeholder];
        let is_remembered = |value| self.fingerprints.iter().any(|it| self.colons.contains(&colon_hash(it, value)));
        shapes.iter().any(|shape| shape.accepts(part))
            || shapes.contains(&Shape::Text) && (is_remembered(part) || is_remembered(ANY_VALUE))
    }

    /// Whether nearly any word fits the placeholder.
    pub fn is_text(&self, placeholder: usize) -> bool {
        self.shapes[placeholder].iter().any(|shape| matches!(shape, Shape::Text | Shape::Anything | Shape::Bytes(_)))
    }

    /// After the placeholder's filters.
    pub fn shapes_of(&self, placeholder: usize) -> &[Shape] {
        &self.shapes[placeholder]
    }

    /// A value of the placeholder as SQL must get it: an integer as a number, and anything else as text.
    pub fn typed(&self, placeholder: usize, bytes: Vec<u8>) -> Value {
        if self.shapes[placeholder] == [Shape::Integer] { Value::integer(bytes) } else { Value::text(bytes) }
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.any_cut(key, |parts| self.accepts_all(parts))
    }

    pub fn accepts_all(&self, parts: &[&[u8]]) -> bool {
        parts.iter().enumerate().all(|(index, part)| self.accepts(index, part))
    }

    /// Whether `test` holds for some way to cut `key` into the placeholders' parts. The parts are made of the right
    /// bytes; `test` is to ask [`Self::accepts`] for the rest.
    pub fn any_cut<'k>(&self, key: &'k [u8], mut test: impl FnMut(&[&'k [u8]]) -> bool) -> bool {
        if matches!(self.steps.first(), Some(Step::Literal(prefix)) if !key.starts_with(prefix)) {
            return false;
        }
        // fits[step][at]: the steps from `step` on can take up exactly key[at..].
        let width = key.len() + 1;
        let mut fits = vec![false; (self.steps.len() + 1) * width];
        fits[self.steps.len() * width + key.len()] = true;
        for (index, step) in self.steps.iter().enumerate().rev() {
            let (row, next) = fits[index * width..].split_at_mut(width);
            for at in (0..width).rev() {
                row[at] = match step {
                    Step::Literal(text) => {
                        at + text.len() < width && next[at + text.len()] && key[at..].starts_with(text)
                    }
                    Step::Run(bytes, _) => next[at] || at < key.len() && bytes[key[at] as usize] && row[at + 1],
                };
            }
        }
        let parts = vec![&key[..0]; self.shapes.len()];
        fits[0] && Cutter { steps: &self.steps, key, fits: &fits, parts, cuts: 0 }.cut(0, 0, &mut test)
    }
}

/// Walks only cuts that reach the end of the key, so each one costs at most one pass over it.
struct Cutter<'a, 'k> {
    steps: &'a [Step],
    key: &'k [u8],
    fits: &'a [bool],
    parts: Vec<&'k [u8]>,
    cuts: usize,
}

impl<'k> Cutter<'_, 'k> {
    fn cut(&mut self, step: usize, at: usize, test: &mut impl FnMut(&[&'k [u8]]) -> bool) -> bool {
        let (bytes, placeholder) = match self.steps.get(step) {
            None => {
                self.cuts += 1;
                return self.cuts > MOST_CUTS || test(&self.parts);
            }
            Some(Step::Literal(text)) => return self.cut(step + 1, at + text.len(), test),
            Some(Step::Run(bytes, placeholder)) => (bytes, placeholder),
        };
        let longest = self.key[at..].iter().take_while(|byte| bytes[**byte as usize]).count();
        (at..=at + longest).any(|end| {
            if let Some(index) = placeholder {
                self.parts[*index] = &self.key[at..end];
            }
            self.fits[(step + 1) * (self.key.len() + 1) + end] && self.cut(step + 1, end, test)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Value;

    fn pattern(template: &str, shapes: &[Shape], colons: &[&str]) -> Pattern {
        let shapes = shapes.iter().map(|shape| [shape.clone()].into()).collect();
        let colons = colons.iter().map(|value| colon_hash("rule", value.as_bytes())).collect();
        Pattern::new(&Template::parse_with_stars(template).unwrap(), &shapes, "rule", Arc::new(colons))
    }

    #[test]
    fn neighbours_that_share_a_prefix_do_not_fit() {
        let by_id = pattern("user:{id}", &[Shape::Integer], &[]);
        assert!(by_id.matches(b"user:7") && by_id.matches(b"user:-2"));
        for key in ["user:session:abc", "user:7:cart", "user:count", "users:1", "user:", "user:007", "user:1-2"] {
            assert!(!by_id.matches(key.as_bytes()), "{key}");
        }
    }

    #[test]
    fn text_stops_at_a_colon_unless_the_value_was_seen_or_may_be_anything() {
        let by_name = pattern("user:{name}", &[Shape::Text], &["a:b"]);
        assert!(by_name.matches(b"user:ann") && by_name.matches(b"user:a:b") && !by_name.matches(b"user:session:abc"));
        assert!(pattern("user:{name|any}", &[Shape::Text], &[]).matches(b"user:session:abc"));
    }

    /// Those that can read any value.
    const FILTERS: &str = r"(\|(lower|upper|hex|md5|sha1|sha256|any|bool:N/y:|replace:[-:. 0a]/[-:a9]{0,2})){0,2}";

    #[test]
    fn a_filter_narrows_what_fits() {
        for (template, shape, fitting, others) in [
            ("k:{c|uuid}", Shape::Text, "01234567-89ab-cdef-0123-456789abcdef", ["12", "count"]),
            ("k:{c|date:%Y%m}", Shape::DateTime, "202603", ["2026", "2026-03"]),
            ("k:{c|date:%b|lower}", Shape::Date, "feb", ["Feb", "all"]),
            ("k:{c|replace:-/}", Shape::Date, "20260304", ["2026-03-04", "7"]),
            ("k:{c|bool}", Shape::Integer, "true", ["1", "True"]),
            ("k:{c|mod:16}", Shape::Integer, "15", ["16", "all"]),
            ("k:{c|div:10}", Shape::Decimal, "15", ["1.5", "all"]),
            ("k:{c|replace: /-}", Shape::Text, "a-b", ["a:b", ":"]),
        ] {
            let pattern = pattern(template, &[shape], &[]);
            let fits = |part| pattern.matches(format!("k:{part}").as_bytes());
            assert!(fits(fitting) && !others.into_iter().any(fits), "{template}");
        }
    }

    fn column() -> impl Strategy<Value = (Shape, Vec<u8>)> {
        let spelled =
            |shape: Shape, regex: &'static str| regex.prop_map(move |text| (shape.clone(), text.into_bytes()));
        prop_oneof![
            spelled(Shape::Integer, "0|-?[1-9][0-9]{0,18}"),
            spelled(Shape::Decimal, r"-?(0|[1-9][0-9]{0,5})(\.[0-9]{1,4})?"),
            spelled(Shape::Date, "[0-9]{4}-[0-9]{2}-[0-9]{2}"),
            spelled(Shape::DateTime, r"[0-9]{4}-01-02 03:04:05(\.[0-9]{1,6})?"),
            spelled(Shape::Time, r"-?[0-9]{2,3}:00:01(\.[0-9]{1,6})?"),
            spelled(Shape::Text, "[^:]{0,12}"),
            spelled(Shape::OneOf(["A:b".into(), "é".into()].into()), "A:b|é"),
            spelled(Shape::SomeOf(["X".into(), "y".into()].into()), "|X|y|X,y"),
            any::<[u8; 16]>().prop_map(|bytes| (Shape::Bytes(16), bytes.to_vec())),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_key_that_a_template_renders_is_matched_and_cut_back_into_its_values(
            pieces in prop::collection::vec(
                ("[a1:.-]{0,3}", column(), FILTERS), 1..5)
        ) {
            let text: String = pieces.iter().map(|(literal, _, filters)| format!("{literal}{{c{filters}}}")).collect();
            let (shapes, values): (Vec<_>, Vec<_>) =
                pieces.into_iter().map(|(_, (shape, value), _)| (shape, Value::text(value))).unzip();
            let template = Template::parse(&text).unwrap();
            let parts: Vec<Vec<u8>> = std::iter::zip(&template.placeholders, &values).map(|(placeholder, value)| {
                let mut part = Vec::new();
                placeholder.render(std::slice::from_ref(value), &mut part);
                part
            }).collect();
            let (pattern, key) = (pattern(&text, &shapes, &[]), template.rendered(&values));
            prop_assert!(pattern.any_cut(&key, |cut| cut == parts && pattern.accepts_all(cut)));
        }

        /// The table is linear in the key by construction and each cut is one pass, so this bounds the whole.
        #[test]
        fn the_number_of_cuts_tried_is_bounded_whatever_the_template(
            text in r"(\{c\|any\}|\*|a){1,12}", length in 0..20_000usize
        ) {
            let mut tried = 0;
            pattern(&text, &[], &[]).any_cut(&vec![b'a'; length], |_| { tried += 1; false });
            prop_assert!(tried <= MOST_CUTS);
        }
    }
}
