//! Sorts keys into families such as `user:{int}`, in one pass and in bounded memory. Pure.
//!
//! Keys go into a tree of their segments. Numbers and the like show by their look. A word is taken for a value when many
//! words stand in its place, each in a key or two.

mod segment;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use foldhash::{HashMap, HashSet};
use segment::{TEXT, is_value, segments, separator};

/// Keys that are kept of each family, and the longest.
pub const KEPT: usize = 20;
const LONGEST_KEPT: usize = 2048;
/// The tree is folded when it takes about this many bytes.
const MOST_BYTES: usize = 12 << 20;
const NODE_BYTES: usize = 300;
/// So many rare words are values if their keys go on alike; so many, however they go on; and so many, even if not rare.
const FEW: usize = 3;
const SEVERAL: usize = 20;
const MANY: usize = 50;

pub struct Family {
    /// One pattern for each segment.
    segments: Vec<String>,
    pub count: u64,
    pub keys: Vec<Vec<u8>>,
}

/// A stretch of a key.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub text: &'a [u8],
    pub is_value: bool,
}

#[derive(Default)]
pub struct Families {
    root: Node,
    size: usize,
    /// The names of tables, in lower case. They are never values.
    tables: HashSet<String>,
    pattern: String,
}

#[derive(Default)]
struct Node {
    children: HashMap<String, Node>,
    /// Keys that end here, and those too that go on.
    count: u64,
    total: u64,
    keys: Vec<Vec<u8>>,
    /// The segment, while every key has had the same.
    only: Option<Box<[u8]>>,
}

impl Families {
    pub fn new(tables: HashSet<String>) -> Self {
        Self { tables, ..Self::default() }
    }

    pub fn add(&mut self, key: &[u8]) {
        let mut node = &mut self.root;
        for segment in segments(key) {
            self.pattern.clear();
            segment::write_pattern(segment, &mut self.pattern);
            if self.pattern.contains(is_value) && names_table(&self.tables, segment) {
                self.pattern = String::from_utf8_lossy(segment).into();
            }
            if !node.children.contains_key(&self.pattern) {
                let only = (self.pattern.contains(is_value) && segment.len() < 64).then(|| segment.into());
                node.children.insert(self.pattern.clone(), Node { only, ..Node::default() });
                self.size += NODE_BYTES + self.pattern.len();
            }
            let Some(child) = node.children.get_mut(&self.pattern) else { return };
            child.only.take_if(|only| **only != *segment);
            child.total += 1;
            node = child;
        }
        node.count += 1;
        // A SCAN gives keys in the order of their hashes, so the first are as good as any.
        if node.keys.len() < KEPT && key.len() <= LONGEST_KEPT {
            node.keys.push(key.to_vec());
            self.size += key.len() + size_of::<Vec<u8>>();
        }
        if self.size > MOST_BYTES {
            self.shrink();
        }
    }

    fn shrink(&mut self) {
        for step in 0..6 {
            match step {
                0 | 1 => self.root.fold(&self.tables, true, step == 1),
                _ => self.root.prune(10usize.pow(5 - step)),
            }
            self.size = self.root.size();
            if self.size < MOST_BYTES * 2 / 3 {
                return;
            }
        }
    }

    /// The largest first.
    pub fn finish(mut self) -> Vec<Family> {
        self.root.fold(&self.tables, true, true);
        let mut families = Vec::new();
        self.root.list(&self.tables, &mut Vec::new(), &mut families);
        families.sort_by(|one, other| (other.count, &one.segments).cmp(&(one.count, &other.segments)));
        families
    }
}

fn names_table(tables: &HashSet<String>, segment: &[u8]) -> bool {
    let word = &segment[separator(segment)..];
    word.first().is_some_and(|first| !first.is_ascii_digit())
        && tables.contains(&String::from_utf8_lossy(word).to_lowercase())
}

/// The pattern that stands for any text after the first `length` bytes of this one.
fn text_after(pattern: &str, length: usize) -> String {
    format!("{}{TEXT}", &pattern[..length])
}

impl Node {
    /// Joins the children that differ only in a value. With `joins_common`, also such as `tenant:{text}:user:{int}`.
    fn fold(&mut self, tables: &HashSet<String>, is_root: bool, joins_common: bool) {
        let mut alike = HashMap::<_, Vec<&String>>::default();
        for (pattern, child) in &self.children {
            if !pattern.ends_with(TEXT) && !names_table(tables, pattern.as_bytes()) {
                let rest = child.children.keys().min().map(|next| (next, child.children.len()));
                alike
                    .entry((&pattern[..separator(pattern.as_bytes())], child.is_rare(), rest))
                    .or_default()
                    .push(pattern);
            }
        }
        let rare: usize = alike.iter().filter(|((_, is_rare, _), _)| *is_rare).map(|(_, group)| group.len()).sum();
        let mut values = Vec::new();
        for ((front, is_rare, rest), group) in alike {
            let known = self.children.get(&text_after(front, front.len())).map_or(0, |text| text.total as usize);
            let words = group.iter().filter(|it| !it.contains(is_value)).count();
            let total: u64 = group.iter().map(|it| self.children[*it].total).sum();
            // `a:1`, `b:1` and `c:1` are three small families.
            let goes_on_by_value = rest.is_some_and(|(next, _)| next.contains(is_value));
            if is_rare && rare + known >= SEVERAL && (!goes_on_by_value || group.len() + known >= SEVERAL)
                || joins_common && !is_root && group.len() >= MANY && total < (group.len() as u64).pow(2)
            {
                values.extend(group.into_iter().cloned());
            } else if is_rare && !is_root && !goes_on_by_value && words >= FEW {
                values.extend(group.into_iter().filter(|it| !it.contains(is_value)).cloned());
            }
        }
        self.join(values);
        self.children.values_mut().for_each(|child| child.fold(tables, false, joins_common));
    }

    /// Where a good share of them begin alike, as in `user_alice`, that beginning stays.
    fn join(&mut self, patterns: Vec<String>) {
        fn stems(pattern: &str) -> impl Iterator<Item = &str> {
            let literal = pattern.split(is_value).next().unwrap_or_default();
            literal.rmatch_indices(['.', '_']).map(|(at, _)| &pattern[..=at])
        }
        let mut uses = HashMap::<_, usize>::default();
        for stem in patterns.iter().flat_map(|pattern| stems(pattern)) {
            *uses.entry(stem).or_default() += 1;
        }
        for pattern in &patterns {
            let stem = stems(pattern).find(|stem| uses[stem] >= FEW.max(patterns.len() / 10));
            if let Some(child) = self.children.remove(pattern) {
                let joined = text_after(pattern, stem.map_or(separator(pattern.as_bytes()), str::len));
                self.children.entry(joined).or_default().absorb(child);
            }
        }
        self.children.shrink_to_fit();
    }

    fn absorb(&mut self, other: Self) {
        self.only = other.only.filter(|only| self.total == 0 || self.only.as_ref() == Some(only));
        self.count += other.count;
        self.total += other.total;
        self.keys.extend(other.keys.into_iter().take(KEPT - self.keys.len()));
        for (pattern, child) in other.children {
            self.children.entry(pattern).or_default().absorb(child);
        }
    }

    /// Whether each of its families has one key.
    fn is_rare(&self) -> bool {
        self.count <= 1 && self.children.values().all(Self::is_rare)
    }

    /// The last resort: all but the largest children become one family.
    fn prune(&mut self, most: usize) {
        let mut children: Vec<_> = self.children.drain().collect();
        children.sort_by_key(|(_, child)| Reverse(child.total));
        let mut open: Vec<_> =
            children.split_off(most.min(children.len())).into_iter().map(|(_, child)| child).collect();
        children.iter_mut().for_each(|(_, child)| child.prune(most));
        self.children = children.into_iter().collect();
        while let Some(mut node) = open.pop() {
            open.extend(node.children.drain().map(|(_, child)| child));
            self.children.entry(TEXT.into()).or_default().absorb(Self { total: node.count, only: None, ..node });
        }
    }

    fn size(&self) -> usize {
        let own: usize = self.keys.iter().map(|key| key.len() + size_of::<Vec<u8>>()).sum();
        own + self.children.iter().map(|(pattern, child)| NODE_BYTES + pattern.len() + child.size()).sum::<usize>()
    }

    fn list(self, tables: &HashSet<String>, path: &mut Vec<String>, families: &mut Vec<Family>) {
        if self.count > 0 {
            families.push(Family { segments: path.clone(), count: self.count, keys: self.keys });
        }
        let is_after_table = path.last().is_some_and(|last| names_table(tables, last.as_bytes()));
        for (pattern, child) in BTreeMap::from_iter(self.children) {
            // Such as the version in Django's `:1:user:7`.
            let is_fixed = child.count == 0 && !is_after_table && (child.total > 1 || path.is_empty());
            let fixed = child.only.as_deref().filter(|_| is_fixed).and_then(|only| str::from_utf8(only).ok());
            path.push(fixed.map_or(pattern, String::from));
            child.list(tables, path, families);
            path.pop();
        }
    }
}

impl Family {
    /// Of this key alone.
    pub fn of_key(key: &[u8]) -> Self {
        Self {
            segments: segments(key).map(|it| String::from_utf8_lossy(it).into()).collect(),
            count: 1,
            keys: vec![key.into()],
        }
    }

    pub fn has_text(&self) -> bool {
        self.segments.iter().any(|pattern| pattern.contains(TEXT))
    }

    /// `None` for a key of another family. With `is_fine`, `user_42` is a word and a value, and not one value.
    pub fn cut<'k>(&self, key: &'k [u8], is_fine: bool) -> Option<Vec<Piece<'k>>> {
        let (mut pieces, mut segments) = (Vec::new(), segments(key));
        for pattern in &self.segments {
            let (segment, mut own) = (segments.next()?, String::new());
            segment::write_pattern(segment, &mut own);
            let stem = pattern.strip_suffix(TEXT).filter(|stem| segment.starts_with(stem.as_bytes()));
            let mut split = |at, is_value| {
                let (front, rest) = segment.split_at(at);
                pieces.extend([Piece { text: front, is_value: false }, Piece { text: rest, is_value }]);
            };
            match stem {
                _ if pattern.as_bytes() == segment => split(separator(segment), false),
                None if own != *pattern => return None,
                _ if !is_fine => split(separator(segment), true),
                Some(stem) => split(stem.len(), true),
                None => segment::pieces(segment, |text, kind| pieces.push(Piece { text, is_value: kind.is_some() })),
            }
        }
        segments.next().is_none().then_some(pieces)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&segment::show(&self.segments.concat()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A different word for each number.
    fn word(number: u32) -> String {
        number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'm')).collect()
    }

    fn families(keys: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut families = Families::new(["table_7".into(), "user".into()].into_iter().collect());
        keys.into_iter().for_each(|key| families.add(key.as_bytes()));
        assert!(families.size <= MOST_BYTES);
        families.finish().iter().map(|family| format!("{family} {}", family.count)).collect()
    }

    #[test]
    fn values_are_told_from_words() {
        for (template, expected) in [
            (":1:user:N", ":1:user:{int}"),
            ("user_N", "user_{int}"),
            ("table_7:N", "table_7:{int}"),
            ("login:W@example.com", "login:{email}"),
            ("user:W:posts", "user:{text}:posts"),
            ("follows:W:W", "follows:{text}:{text}"),
            ("app:cart_W", "app:cart_{text}"),
            ("card.900150983cd24fb0d6963f7d28e17fN", "card.{hex}"),
            ("day:20N-03-04/items", "day:{date}/items"),
            ("p:N012345-89ab-cdef-0123-456789abcdef", "p:{uuid}"),
        ] {
            let keys = (10..40).map(|n| template.replace('N', &n.to_string()).replace('W', &word(n)));
            assert_eq!(families(keys), [format!("{expected} 30")]);
        }
    }

    #[test]
    fn small_families_stay_apart() {
        let keys =
            ["a:b:1", "a:c:1", "a:d:1", "config:site", "queue:mail", "stats:today", "user:7:cart", "user:7:posts"];
        let expected = [
            "a:b:{int}",
            "a:c:{int}",
            "a:d:{int}",
            "config:site",
            "queue:mail",
            "stats:today",
            "user:{int}:cart",
            "user:{int}:posts",
        ];
        assert_eq!(families(keys.map(String::from)), expected.map(|it| format!("{it} 1")));
    }

    #[test]
    fn many_words_fit_in_its_memory_and_hide_no_other_family() {
        let keys = (0..100_000).flat_map(|n| [format!("k:{}", word(n)), format!("k:page:{n}")]);
        assert_eq!(families(keys), ["k:{text} 100000", "k:page:{int} 100000"]);
        let tenants = (0..3000).map(|n| format!("tenant:{}:item:{n}", word(n / 10)));
        assert_eq!(families(tenants), ["tenant:{text}:item:{int} 3000"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_key_is_counted_once_and_its_pieces_make_it_up(keys in prop::collection::vec("[ab1é_.:/\\x00]{1,9}", 0..200)) {
            let mut families = Families::default();
            keys.iter().for_each(|key| families.add(key.as_bytes()));
            let families = families.finish();
            prop_assert_eq!(families.iter().map(|it| it.count).sum::<u64>(), keys.len() as u64);
            for (family, key) in families.iter().flat_map(|it| it.keys.iter().map(move |key| (it, key))) {
                for is_fine in [false, true] {
                    let pieces = family.cut(key, is_fine).unwrap();
                    prop_assert_eq!(&pieces.iter().flat_map(|it| it.text).copied().collect::<Vec<_>>(), key);
                }
            }
        }
    }
}
