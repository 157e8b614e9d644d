//! A compact list of invalidations, in log order. Millions wait here for their second delete.
//!
//! Each is stored as a header with its rule and variant, and the bytes by which it differs from its rule's last one.
//! Only this file knows that layout.

use crate::model::PackedValues;
use crate::rules::{Age, Invalidation, RuleId};

/// Rules share this many places for their last entry.
const SLOTS: usize = 8;

/// An entry's variant, as its header has it.
#[derive(Clone, Copy)]
enum Tag {
    Delete,
    DeleteField,
    DeleteMembers,
    Bump,
    AddToFilter,
    ResetFilter,
    Refresh,
    LookUpOld,
    LookUpNew,
}

/// Every tag, in order.
const TAGS: [Tag; 9] = {
    use Tag::*;
    [Delete, DeleteField, DeleteMembers, Bump, AddToFilter, ResetFilter, Refresh, LookUpOld, LookUpNew]
};

#[derive(Debug, Default)]
pub struct Invalidations {
    bytes: Vec<u8>,
    count: usize,
    /// Those that have an entry, perhaps repeated.
    rules: Vec<RuleId>,
    /// What the entries take when written out.
    full_size: usize,
    /// For each slot, the header and the bytes of its last entry.
    last: Vec<(usize, Vec<u8>)>,
    /// Room to join an entry's two parts.
    joined: Vec<u8>,
}

impl Invalidations {
    /// One that repeats its rule's last is left out: the whole list is sent at once.
    #[inline]
    pub fn push(&mut self, rule: RuleId, invalidation: Invalidation) {
        match invalidation {
            Invalidation::Delete { key } => self.push_entry(rule, Tag::Delete, key),
            Invalidation::DeleteMembers { key } => self.push_entry(rule, Tag::DeleteMembers, key),
            Invalidation::Bump { key } => self.push_entry(rule, Tag::Bump, key),
            Invalidation::ResetFilter { key } => self.push_entry(rule, Tag::ResetFilter, key),
            Invalidation::LookUp { inputs, age: Age::Old } => self.push_entry(rule, Tag::LookUpOld, inputs.0),
            Invalidation::LookUp { inputs, age: Age::New } => self.push_entry(rule, Tag::LookUpNew, inputs.0),
            Invalidation::DeleteField { key, field } => self.push_pair(rule, Tag::DeleteField, key, field),
            Invalidation::AddToFilter { key, item } => self.push_pair(rule, Tag::AddToFilter, key, item),
            Invalidation::Refresh { key, parameters } => self.push_pair(rule, Tag::Refresh, key, parameters.0),
        }
    }

    fn push_pair(&mut self, rule: RuleId, tag: Tag, key: &[u8], second: &[u8]) {
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        push_number(&mut joined, key.len());
        joined.extend_from_slice(key);
        joined.extend_from_slice(second);
        self.push_entry(rule, tag, &joined);
        self.joined = joined;
    }

    #[inline]
    fn push_entry(&mut self, rule: RuleId, tag: Tag, entry: &[u8]) {
        if self.last.is_empty() {
            self.last.resize(SLOTS, (usize::MAX, Vec::new()));
        }
        assert!((tag as usize) < TAGS.len(), "TAGS lacks a tag");
        let header = rule * TAGS.len() + tag as usize;
        let (last_header, last) = &mut self.last[rule % SLOTS];
        let shared = shared_length(last, entry);
        if *last_header == header && shared == entry.len() && shared == last.len() {
            return;
        }
        push_number(&mut self.bytes, header);
        push_number(&mut self.bytes, shared);
        push_number(&mut self.bytes, entry.len() - shared);
        self.bytes.extend_from_slice(&entry[shared..]);
        if *last_header / TAGS.len() != rule {
            self.rules.push(rule);
        }
        *last_header = header;
        last.truncate(shared);
        last.extend_from_slice(&entry[shared..]);
        self.count += 1;
        self.full_size += entry.len();
    }

    #[inline]
    pub fn each(&self, mut take: impl FnMut(RuleId, Invalidation)) {
        let mut rest = &self.bytes[..];
        let mut slots = <[Vec<u8>; SLOTS]>::default();
        while !rest.is_empty() {
            let header = take_number(&mut rest);
            let shared = take_number(&mut rest);
            let added = take_number(&mut rest);
            let rule = header / TAGS.len();
            let entry = &mut slots[rule % SLOTS];
            entry.truncate(shared);
            entry.extend_from_slice(&rest[..added]);
            rest = &rest[added..];
            take(rule, decode(TAGS[header % TAGS.len()], entry));
        }
    }

    /// Gives back the memory that only adding needs.
    pub fn seal(&mut self) {
        self.last = Vec::new();
        self.joined = Vec::new();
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
fn decode(tag: Tag, entry: &[u8]) -> Invalidation<'_> {
    let pair = || {
        let mut rest = entry;
        let key_length = take_number(&mut rest);
        rest.split_at(key_length)
    };
    match tag {
        Tag::Delete => Invalidation::Delete { key: entry },
        Tag::DeleteMembers => Invalidation::DeleteMembers { key: entry },
        Tag::Bump => Invalidation::Bump { key: entry },
        Tag::ResetFilter => Invalidation::ResetFilter { key: entry },
        Tag::LookUpOld => Invalidation::LookUp { inputs: PackedValues(entry), age: Age::Old },
        Tag::LookUpNew => Invalidation::LookUp { inputs: PackedValues(entry), age: Age::New },
        Tag::DeleteField => Invalidation::DeleteField { key: pair().0, field: pair().1 },
        Tag::AddToFilter => Invalidation::AddToFilter { key: pair().0, item: pair().1 },
        Tag::Refresh => Invalidation::Refresh { key: pair().0, parameters: PackedValues(pair().1) },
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
        fn invalidations_come_back_in_order_less_only_repeats(
            items in prop::collection::vec(
                (prop::sample::select(&[0, 1, 8, 5000][..]), 0..TAGS.len(), "(a{200})?[ab]{0,2}", "[ab]?"), 0..40
            )
        ) {
            let mut list = Invalidations::default();
            let mut expected = Vec::<(RuleId, String)>::new();
            for (rule, variant, key, second) in items {
                let (key, second) = (key.as_bytes(), second.as_bytes());
                let invalidation = [
                    Invalidation::Delete { key },
                    Invalidation::DeleteMembers { key },
                    Invalidation::Bump { key },
                    Invalidation::ResetFilter { key },
                    Invalidation::LookUp { inputs: PackedValues(key), age: Age::Old },
                    Invalidation::LookUp { inputs: PackedValues(key), age: Age::New },
                    Invalidation::DeleteField { key, field: second },
                    Invalidation::AddToFilter { key, item: second },
                    Invalidation::Refresh { key, parameters: PackedValues(second) },
                ][variant];
                list.push(rule, invalidation);
                let item = (rule, format!("{invalidation:?}"));
                if expected.iter().rfind(|(other, _)| other % SLOTS == rule % SLOTS) != Some(&item) {
                    expected.push(item);
                }
            }
            let mut found = Vec::new();
            list.each(|rule, invalidation| found.push((rule, format!("{invalidation:?}"))));
            prop_assert_eq!(found, expected);
        }
    }
}
