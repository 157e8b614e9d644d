//! Picks, from thousands of templates, the few that a key may fit, in one pass over the key.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;

/// So few templates are quicker to try than to search for.
const FEW: usize = 4;

pub struct Shortlist {
    /// Finds each template's most telling literal: the one that the fewest others have too.
    finder: Option<AhoCorasick>,
    /// For each literal of `finder`, its templates.
    by_literal: Vec<Vec<usize>>,
    /// Those that are on every key's list.
    always: Vec<usize>,
}

impl Shortlist {
    /// Takes, for each template, the texts that all its keys contain.
    pub fn new(templates: &[Vec<Vec<u8>>]) -> Self {
        let mut uses = HashMap::<&[u8], usize>::default();
        for literal in templates.iter().flatten() {
            *uses.entry(literal).or_default() += 1;
        }
        let (mut by_literal, mut always) = (HashMap::<&[u8], Vec<usize>>::default(), Vec::new());
        for (place, literals) in templates.iter().enumerate() {
            match literals.iter().min_by_key(|literal| (uses[&literal[..]], Reverse(literal.len()))) {
                Some(literal) => by_literal.entry(literal).or_default().push(place),
                None => always.push(place),
            }
        }
        let (literals, by_literal): (Vec<_>, _) = by_literal.into_iter().unzip();
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals).ok();
        match (templates.len() > FEW).then(build).flatten() {
            Some(finder) => Self { finder: Some(finder), by_literal, always },
            None => Self { finder: None, by_literal: Vec::new(), always: (0..templates.len()).collect() },
        }
    }

    /// The places of the templates, in order.
    pub fn for_key(&self, key: &[u8]) -> Vec<usize> {
        let mut places = self.always.clone();
        for found in self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(key)) {
            places.extend(&self.by_literal[found.pattern().as_usize()]);
        }
        places.sort_unstable();
        places.dedup();
        places
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_shared_prefix_puts_no_template_on_the_list() {
        let templates: Vec<_> = (0..2000).map(|n| vec![b"application:".into(), format!(":{n}.").into()]).collect();
        assert_eq!(Shortlist::new(&templates).for_key(b"application:7:1234."), [1234]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_template_is_listed_if_the_key_has_all_its_literals(
            templates in prop::collection::vec(prop::collection::vec("[ab:]{1,3}", 0..3), 0..12), key in "[ab:]{0,9}"
        ) {
            let bytes: Vec<_> = templates.iter().map(|it| it.iter().cloned().map(Vec::from).collect()).collect();
            let listed = Shortlist::new(&bytes).for_key(key.as_bytes());
            for (place, literals) in templates.iter().enumerate() {
                prop_assert!(listed.contains(&place) || !literals.iter().all(|literal| key.contains(literal)));
            }
        }
    }
}
