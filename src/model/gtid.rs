//! Sets of transactions, in MySQL's notation (`uuid:1-5:tag:1`) and in MariaDB's (`domain-server-sequence`).

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mysql_common::packets::Tag;
use serde::{Deserialize, Serialize};

use super::uuid;

/// A server's UUID and a tag, which is usually empty.
pub type SourceId = (u128, String);

#[derive(Debug, Clone)]
pub enum Gtid {
    MySql(SourceId, u64),
    MariaDb { domain: u32, server: u32, sequence: u64 },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet {
    /// Sorted, inclusive ranges with gaps between them.
    ranges: BTreeMap<SourceId, Vec<(u64, u64)>>,
    /// The last sequence number in each of MariaDB's domains, and the server that gave it.
    domains: BTreeMap<u32, (u64, u32)>,
}

impl GtidSet {
    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MySql(source, number) => add_range(self.ranges.entry(source).or_default(), (number, number)),
            Gtid::MariaDb { domain, server, sequence } => drop(self.domains.insert(domain, (sequence, server))),
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (source, ranges) in &other.ranges {
            let own = self.ranges.entry(source.clone()).or_default();
            ranges.iter().for_each(|range| add_range(own, *range));
        }
        for (domain, last) in &other.domains {
            self.domains.entry(*domain).and_modify(|own| *own = *last.max(own)).or_insert(*last);
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        let has_range = |source, &(first, last): &(u64, u64)| {
            let own = self.ranges.get(source).map_or(&[][..], Vec::as_slice);
            own.get(own.partition_point(|range| range.1 < last)).is_some_and(|range| range.0 <= first)
        };
        let has_last = |(domain, last): (_, &(u64, u32))| {
            self.domains.get(domain).is_some_and(|own| own.0 > last.0 || own == last)
        };
        other.ranges.iter().all(|(source, ranges)| ranges.iter().all(|range| has_range(source, range)))
            && other.domains.iter().all(has_last)
    }

    /// Whether it is written in the notation of this kind of server.
    pub fn suits(&self, mariadb: bool) -> bool {
        if mariadb { self.ranges.is_empty() } else { self.domains.is_empty() }
    }

    /// For each of MySQL's sources, its inclusive ranges.
    pub fn ranges(&self) -> impl Iterator<Item = (&SourceId, &[(u64, u64)])> {
        self.ranges.iter().map(|(source, ranges)| (source, &ranges[..]))
    }

    fn read(&mut self, item: &str) -> Option<()> {
        let Some((uuid, rest)) = item.split_once(':') else {
            let [domain, server, sequence] = item.split('-').collect::<Vec<_>>()[..] else { return None };
            self.domains.insert(domain.parse().ok()?, (sequence.parse().ok()?, server.parse().ok()?));
            return Some(());
        };
        let uuid = u128::from_be_bytes(hex::decode(uuid.trim().replace('-', "")).ok()?.try_into().ok()?);
        let mut tag = String::new();
        for piece in rest.split(':').map(str::trim) {
            if piece.starts_with(|first: char| first.is_ascii_digit()) {
                let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
                let range = (first.parse().ok()?, last.parse::<i64>().ok()?.try_into().ok()?);
                (range.0 <= range.1).then(|| add_range(self.ranges.entry((uuid, tag.clone())).or_default(), range))?;
            } else {
                tag = Tag::new(piece.to_lowercase()).ok()?.as_str().to_owned();
            }
        }
        Some(())
    }
}

fn add_range(ranges: &mut Vec<(u64, u64)>, (first, last): (u64, u64)) {
    let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
    let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
    if from == to {
        return ranges.insert(from, (first, last));
    }
    ranges[from] = (first.min(ranges[from].0), last.max(ranges[to - 1].1));
    ranges.drain(from + 1..to);
}

impl FromStr for GtidSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut set = Self::default();
        let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.try_for_each(|item| set.read(item)).ok_or("a GTID set is malformed")?;
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mysql = self.ranges.iter().map(|((server, tag), ranges)| {
            let ranges: String = ranges.iter().map(|(first, last)| format!(":{first}-{last}")).collect();
            format!("{}{}{tag}{ranges}", uuid(&server.to_be_bytes()), if tag.is_empty() { "" } else { ":" })
        });
        let mariadb = self.domains.iter().map(|(domain, (sequence, server))| format!("{domain}-{server}-{sequence}"));
        f.write_str(&mysql.chain(mariadb).collect::<Vec<_>>().join(","))
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn tags_are_sets_of_their_own() {
        let set: GtidSet = format!("{UUID}:1-19:21:Tag:1,\n{UUID}:20").parse().unwrap();
        assert_eq!(set.to_string(), format!("{UUID}:1-21,{UUID}:tag:1-1"));
        assert!(!set.includes(&format!("{UUID}:tag:2").parse().unwrap()));
    }

    #[test]
    fn in_mariadb_the_same_number_from_another_server_is_another_transaction() {
        let set = |text: &str| text.parse::<GtidSet>().unwrap();
        assert!(set("0-2-8,1-1-1").includes(&set("0-1-7")));
        assert!(!set("0-2-7").includes(&set("0-1-7")) && !set("0-1-7").includes(&set("1-1-1")));
    }

    fn of(numbers: &[(bool, u64)]) -> GtidSet {
        let mut set = GtidSet::default();
        numbers.iter().for_each(|(tagged, number)| set.add(Gtid::MySql((7, "t".repeat(*tagged as usize)), *number)));
        set
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_behaves_as_a_set_and_reads_back(
            one in prop::collection::vec((any::<bool>(), 1..12u64), 0..40),
            other in prop::collection::vec((any::<bool>(), 1..12u64), 0..4),
        ) {
            let plain = |numbers: &[_]| numbers.iter().copied().collect::<BTreeSet<_>>();
            prop_assert_eq!(of(&one).includes(&of(&other)), plain(&one).is_superset(&plain(&other)));
            prop_assert_eq!(of(&one).to_string().parse(), Ok(of(&one)));
            let mut union = of(&other);
            union.add_all(&of(&one));
            prop_assert_eq!(union, of(&[one, other].concat()));
        }
    }
}
