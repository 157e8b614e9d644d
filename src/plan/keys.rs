//! A compact list of things to do in Redis, in log order. Millions wait here for their second delete.
//!
//! An item belongs to a rule. For a delete or a bump it is the key; for other actions it is packed parts, the key
//! first, and the key alone stands for "delete it all". For a lookup, see [`super::lookup_inputs`].

use crate::rules::RuleId;

/// Each item is stored as what it adds to the last one in its rule's lane.
const LANES: usize = 8;

#[derive(Debug, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    count: usize,
    /// Those that have an item, perhaps repeated.
    rules: Vec<RuleId>,
    /// What the items take when written out.
    full_size: usize,
    /// For each lane, its last item and that one's rule.
    last: Vec<(RuleId, Vec<u8>)>,
}

impl Keys {
    /// An item that repeats its rule's last one is left out: the whole list is released at once.
    #[inline]
    pub fn push(&mut self, rule: RuleId, item: &[u8]) {
        if self.last.is_empty() {
            self.last.resize(LANES, (RuleId::MAX, Vec::new()));
        }
        let (last_rule, last) = &mut self.last[rule % LANES];
        let shared = shared_length(last, item);
        if *last_rule == rule && shared == item.len() && shared == last.len() {
            return;
        }
        push_number(&mut self.bytes, rule);
        push_number(&mut self.bytes, shared);
        push_number(&mut self.bytes, item.len() - shared);
        self.bytes.extend_from_slice(&item[shared..]);
        if std::mem::replace(last_rule, rule) != rule {
            self.rules.push(rule);
        }
        last.truncate(shared);
        last.extend_from_slice(&item[shared..]);
        self.count += 1;
        self.full_size += item.len();
    }

    #[inline]
    pub fn each(&self, mut take: impl FnMut(RuleId, &[u8])) {
        let (mut rest, mut lanes) = (&self.bytes[..], <[Vec<u8>; LANES]>::default());
        while !rest.is_empty() {
            let (rule, shared, added) = (take_number(&mut rest), take_number(&mut rest), take_number(&mut rest));
            let item = &mut lanes[rule % LANES];
            item.truncate(shared);
            item.extend_from_slice(&rest[..added]);
            rest = &rest[added..];
            take(rule, item);
        }
    }

    /// Gives back the memory that only adding needs.
    pub fn seal(&mut self) {
        self.last = Vec::new();
        self.rules.sort_unstable();
        self.rules.dedup();
        self.rules.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    pub fn rules(&self) -> &[RuleId] {
        &self.rules
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn full_size(&self) -> usize {
        self.full_size
    }
}

#[inline]
fn shared_length(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    8 * words + one[8 * words..].iter().zip(&other[8 * words..]).take_while(|(a, b)| a == b).count()
}

/// Seven bits to a byte, the lowest first; the high bit says that more follow.
#[inline]
fn push_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_number(rest: &mut &[u8]) -> usize {
    let (mut number, mut shift) = (0, 0);
    while let Some(&digit) = rest.split_off_first() {
        number |= usize::from(digit & 0x7f) << shift;
        shift += 7;
        if digit < 0x80 {
            break;
        }
    }
    number
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn items_come_back_in_order_less_only_repeats(
            items in prop::collection::vec((prop::sample::select(&[0, 1, 8, 5000][..]), "(a{200})?[ab]{0,2}"), 0..40)
        ) {
            let (mut keys, mut expected) = (Keys::default(), Vec::<(RuleId, Vec<u8>)>::new());
            for (rule, item) in items {
                keys.push(rule, item.as_bytes());
                let item = (rule, item.into_bytes());
                if expected.iter().rfind(|(other, _)| other % LANES == rule % LANES) != Some(&item) {
                    expected.push(item);
                }
            }
            let mut found = Vec::new();
            keys.each(|rule, item| found.push((rule, item.to_vec())));
            prop_assert_eq!(found, expected);
        }
    }
}
