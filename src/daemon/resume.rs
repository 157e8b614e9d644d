//! Works out from the records in Redis where to start, and which rules need a sweep first.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cache::Stored;
use crate::mysql::Position;
use crate::mysql::schema::{Signature, Signatures};
use crate::plan::decode_signatures;
use crate::rules::{Rule, RuleId, Rules, Shapes};

/// A rule that last ran this much longer ago than the others is swept, which is quicker than a replay for all.
const TOO_FAR_BEHIND: Duration = Duration::from_secs(600);

#[derive(Debug, Default, PartialEq)]
pub struct Resume {
    pub from: Option<Position>,
    /// Rules that no record knows.
    pub new: Vec<RuleId>,
    /// Known rules that reading on from `from` would not make good.
    pub owed: Vec<RuleId>,
    pub shapes: Vec<(RuleId, Shapes)>,
    /// Known rules whose first sweep had not finished.
    pub rising: Vec<RuleId>,
    /// Rules whose gentle sweep had not finished.
    pub gentle: BTreeSet<RuleId>,
    /// Rules whose sweep had spared a key.
    pub spared: BTreeSet<RuleId>,
    /// What each record says of the server's unlogged replication.
    pub replicated: BTreeSet<String>,
    /// The tables as the records know them, if they all do.
    pub signatures: Option<Signatures>,
    /// Whether some node has no checkpoint under this name at all.
    pub is_missing: bool,
}

impl Resume {
    /// `nodes` has the records of each node.
    pub fn new(rules: &Rules, nodes: &[Vec<Stored<Position>>]) -> Self {
        fn latest<'a>(records: &'a [Stored<Position>], rule: &Rule) -> Option<&'a Stored<Position>> {
            records
                .iter()
                .filter(|stored| stored.rules.contains_key(&rule.fingerprint))
                .max_by_key(|stored| stored.record.written)
        }
        let newest_on = |records: &'_ Vec<_>| {
            rules.iter().filter_map(|rule| latest(records, rule)).map(|it| it.record.written).max()
        };
        let newest: Vec<_> = nodes.iter().map(newest_on).collect();
        let all = nodes.iter().flat_map(|records| rules.iter().filter_map(|rule| latest(records, rule)));
        let mut resume = Self {
            from: all.max_by_key(|it| it.record.written).map(|it| it.record.position.clone()),
            is_missing: nodes.iter().any(Vec::is_empty),
            ..Self::default()
        };
        let mut used = Vec::<&Stored<Position>>::new();
        for (id, rule) in rules.iter().enumerate() {
            let found: Vec<_> = nodes.iter().map(|records| latest(records, rule)).collect();
            if found.iter().all(Option::is_none) {
                resume.new.push(id);
                continue;
            }
            let (mut is_owed, mut is_rising) = (false, false);
            for (stored, newest) in found.into_iter().zip(&newest) {
                let (Some(stored), Some(from), Some(newest)) = (stored, &mut resume.from, newest) else {
                    is_owed = true;
                    continue;
                };
                let Stored { record, rules, .. } = stored;
                if !used.iter().any(|other| std::ptr::eq(*other, stored)) {
                    used.push(stored);
                }
                if record.gentle.binary_search(&rule.fingerprint).is_ok() {
                    resume.gentle.insert(id);
                }
                if record.spared.binary_search(&rule.fingerprint).is_ok() {
                    resume.spared.insert(id);
                }
                resume.shapes.push((id, rules[&rule.fingerprint].clone()));
                let is_near = Duration::from_millis(newest - record.written) <= TOO_FAR_BEHIND;
                let order = record.position.point.partial_cmp(&from.point).filter(|_| is_near);
                // A log that was reset repeats its files' names, but not the order in which they were begun.
                let by_age = record.position.created.zip(from.created).map(|(own, other)| own.cmp(&other));
                let is_same_file = record.position.point.file == from.point.file;
                let order =
                    order.filter(|order| by_age.is_none_or(|age| age.is_eq() || age == *order && !is_same_file));
                if order.is_some_and(|order| order.is_lt()) {
                    *from = record.position.clone();
                }
                let lists = |list: &[String]| list.binary_search(&rule.fingerprint).is_ok();
                is_rising |= lists(&record.rising);
                is_owed |= order.is_none() || lists(&record.owed) && !lists(&record.rising);
            }
            if is_owed {
                resume.owed.push(id);
            } else if is_rising {
                resume.rising.push(id);
            }
        }
        // A rule that has gained a `type` has another fingerprint. It may be the one that spared keys.
        if nodes.iter().flatten().any(|stored| !stored.record.spared.is_empty()) {
            resume.spared.extend(resume.new.iter().filter(|id| rules[**id].redis_type.is_some()));
        }
        // The rules of a record from another server are owed a sweep anyway.
        used.retain(|stored| {
            resume.from.as_ref().is_some_and(|from| from.point.server == stored.record.position.point.server)
        });
        resume.replicated = used.iter().filter_map(|stored| stored.record.replicated.clone()).collect();
        let signatures: Option<Vec<_>> = used.iter().map(|stored| decode_signatures(stored.tables.as_ref()?)).collect();
        resume.signatures = signatures.and_then(|all| all.into_iter().reduce(merge_signatures));
        resume
    }
}

/// A table on which two records disagree is left to differ from the server's, unless the log then explains it.
fn merge_signatures(mut all: Signatures, more: Signatures) -> Signatures {
    for (name, signature) in more {
        let known = all.entry(name).or_insert(signature);
        if *known != signature {
            let columns = if known.columns == signature.columns { known.columns } else { 0 };
            *known = Signature { created: known.created.min(signature.created), columns, ..signature };
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Record;
    use crate::mysql::Point;

    /// A record's rules, server, offset and minute of writing.
    type Written<'a> = (&'a [RuleId], &'a str, u64, u64);

    fn resume(nodes: &[&[Written]]) -> (Option<u64>, Vec<RuleId>, Vec<RuleId>) {
        let rules = Rules::parse(r#"{"app.t": ["a:{id}", "b:{id}"]}"#, None).unwrap();
        let stored = |&(ids, server, offset, minute): &Written| {
            let point = Point { server: server.into(), file: "log.1".into(), offset };
            Stored {
                record: Record {
                    written: minute * 60_000,
                    ..Record::new(Position { point, created: None, gtids: None }, Vec::new())
                },
                tables: None,
                rules: ids.iter().map(|id| (rules[*id].fingerprint.clone(), Vec::new())).collect(),
            }
        };
        let resume =
            Resume::new(&rules, &nodes.iter().map(|records| records.iter().map(stored).collect()).collect::<Vec<_>>());
        (resume.from.map(|from| from.point.offset), resume.new, resume.owed)
    }

    #[test]
    fn an_added_rule_is_new_and_the_others_resume() {
        assert_eq!(resume(&[&[(&[0], "a", 50, 1)]]), (Some(50), vec![1], vec![]));
    }

    #[test]
    fn a_rule_that_comes_back_is_replayed_if_it_left_lately_and_else_swept() {
        assert_eq!(resume(&[&[(&[0, 1], "a", 50, 1), (&[0], "a", 90, 5)]]), (Some(50), vec![], vec![]));
        assert_eq!(resume(&[&[(&[0, 1], "a", 50, 1), (&[0], "a", 90, 60)]]), (Some(90), vec![], vec![1]));
    }

    #[test]
    fn the_shard_furthest_back_decides_and_one_that_cannot_be_placed_means_a_sweep() {
        let current: &[_] = &[(&[0, 1][..], "a", 90, 60)];
        assert_eq!(resume(&[current, &[(&[0, 1], "a", 50, 1)]]), (Some(50), vec![], vec![]));
        assert_eq!(resume(&[current, &[(&[0, 1], "old", 50, 1)]]), (Some(90), vec![], vec![0, 1]));
        assert_eq!(resume(&[current, &[]]), (Some(90), vec![], vec![0, 1]));
    }
}
