//! Works out from the records in Redis where to start, and which rules need a sweep first.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{Checkpoint, Position, Shapes, Signature, Signatures};
use crate::rules::{KeyShapes, Rule, RuleId, Rules};

/// A rule that last ran this much longer ago than the others is swept, which is quicker than a replay for all.
const TOO_FAR_BEHIND: Duration = Duration::from_secs(600);

#[derive(Debug, Default, PartialEq)]
pub struct Resume {
    pub from: Option<Position>,
    /// Rules that no record knows.
    pub new: Vec<RuleId>,
    /// Rules that the records know only by a predecessor.
    amended: Vec<RuleId>,
    /// Known rules that reading on from `from` would not make good.
    pub owed: Vec<RuleId>,
    shapes: Vec<(RuleId, Shapes)>,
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
    /// `nodes` has the checkpoints on each node of Redis: one for each set of rules that has run under this name.
    pub fn new(rules: &Rules, nodes: &[Vec<Checkpoint>]) -> Self {
        // For each rule, its latest checkpoint on each node.
        let latest: Vec<Vec<Option<&Checkpoint>>> =
            rules.iter().map(|rule| nodes.iter().map(|node| latest_with(node, rule)).collect()).collect();
        let newest_on = |node: usize| latest.iter().filter_map(|found| Some(found[node]?.record.written)).max();
        let newest_by_node: Vec<_> = (0..nodes.len()).map(|node| newest_on(node).unwrap_or(0)).collect();
        let newest = latest.iter().flatten().flatten().max_by_key(|checkpoint| checkpoint.record.written);
        let mut resume = Self {
            from: newest.map(|checkpoint| checkpoint.record.position.clone()),
            is_missing: nodes.iter().any(Vec::is_empty),
            ..Self::default()
        };
        for (id, found) in latest.iter().enumerate() {
            resume.add_rule(id, &rules[id], found, &newest_by_node);
        }
        let has_run = |id: RuleId| nodes.iter().flatten().any(|it| it.rules.contains_key(&rules[id].fingerprint));
        resume.amended = rules.ids().filter(|id| !has_run(*id) && resume.new.binary_search(id).is_err()).collect();
        // A rule that has gained a `type` has another fingerprint. It may be the one that spared keys.
        if nodes.iter().flatten().any(|checkpoint| !checkpoint.record.spared.is_empty()) {
            resume.spared.extend(resume.new.iter().filter(|id| rules[**id].redis_type.is_some()));
        }
        // The rules of a checkpoint from another server are owed a sweep anyway.
        let is_relevant = |checkpoint: &&Checkpoint| {
            latest.iter().flatten().flatten().any(|used| std::ptr::eq(*used, *checkpoint))
                && resume.from.as_ref().is_some_and(|from| from.point.server == checkpoint.record.position.point.server)
        };
        let relevant: Vec<_> = nodes.iter().flatten().filter(is_relevant).collect();
        resume.replicated = relevant.iter().filter_map(|checkpoint| checkpoint.record.replicated.clone()).collect();
        let signatures: Option<Vec<_>> = relevant.iter().map(|checkpoint| checkpoint.tables.clone()).collect();
        resume.signatures = signatures.and_then(|all| all.into_iter().reduce(merge_signatures));
        resume
    }

    /// The rules that have never run as they are written now, in order.
    pub fn unvalidated(&self) -> Vec<RuleId> {
        self.new.iter().chain(&self.amended).copied().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Adds the shapes that keys had before a change of type.
    pub fn add_shapes_to(&self, all: &mut KeyShapes) {
        for (rule, shapes) in &self.shapes {
            all.add_to_rule(*rule, shapes);
        }
    }

    /// `found` is the rule's latest checkpoint on each node, and `newest` is when that node's newest was written.
    fn add_rule(&mut self, id: RuleId, rule: &Rule, found: &[Option<&Checkpoint>], newest: &[u64]) {
        let Some(from) = self.from.as_mut().filter(|_| found.iter().any(Option::is_some)) else {
            return self.new.push(id);
        };
        let mut is_owed = false;
        let mut is_rising = false;
        for (checkpoint, newest) in found.iter().zip(newest) {
            let Some(Checkpoint { record, rules, .. }) = checkpoint else {
                is_owed = true;
                continue;
            };
            let Some((fingerprint, shapes)) = rule.known_as().find_map(|it| rules.get_key_value(it)) else { continue };
            let is_in = |list: &[String]| list.binary_search(fingerprint).is_ok();
            if is_in(&record.gentle) {
                self.gentle.insert(id);
            }
            if is_in(&record.spared) {
                self.spared.insert(id);
            }
            self.shapes.push((id, shapes.clone()));
            is_rising |= is_in(&record.rising);
            is_owed |= is_in(&record.owed) && !is_in(&record.rising);
            let is_near = Duration::from_millis(newest - record.written) <= TOO_FAR_BEHIND;
            match record.position.order_in_one_log(from).filter(|_| is_near) {
                Some(Ordering::Less) => *from = record.position.clone(),
                Some(_) => {}
                None => is_owed = true,
            }
        }
        if is_owed {
            self.owed.push(id);
        } else if is_rising {
            self.rising.push(id);
        }
    }
}

/// A predecessor that gave way to other rules long ago does not count: to replay so much would hold up first deletes.
fn latest_with<'a>(checkpoints: &'a [Checkpoint], rule: &Rule) -> Option<&'a Checkpoint> {
    let newest = checkpoints.iter().map(|it| it.record.written).max()?;
    let has_rule = |it: &&Checkpoint| {
        let is_near = Duration::from_millis(newest - it.record.written) <= TOO_FAR_BEHIND;
        it.rules.contains_key(&rule.fingerprint)
            || is_near && rule.predecessors.iter().any(|former| it.rules.contains_key(former))
    };
    checkpoints.iter().filter(has_rule).max_by_key(|it| it.record.written)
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
    use crate::model::{Point, Record};

    const RULES: &str = r#"{"app.t": ["a:{id}", "b:{id}"]}"#;

    /// A record's rules, server, offset and minute of writing.
    type Written<'a> = (&'a [RuleId], &'a str, u64, u64);

    fn resume(nodes: &[&[Written]]) -> (Option<u64>, Vec<RuleId>, Vec<RuleId>) {
        resume_as(RULES, nodes)
    }

    /// The records are of [`RULES`], and `json` has the rules that start.
    fn resume_as(json: &str, nodes: &[&[Written]]) -> (Option<u64>, Vec<RuleId>, Vec<RuleId>) {
        let (rules, starting) = (Rules::parse(RULES, None).unwrap(), Rules::parse(json, None).unwrap());
        let stored = |&(ids, server, offset, minute): &Written| {
            let point = Point { server: server.into(), file: "log.1".into(), offset };
            Checkpoint {
                record: Record {
                    written: minute * 60_000,
                    ..Record::at(Position { point, created: None, gtids: None })
                },
                tables: None,
                rules: ids.iter().map(|id| (rules[*id].fingerprint.clone(), Vec::new())).collect(),
            }
        };
        let resume = Resume::new(
            &starting,
            &nodes.iter().map(|records| records.iter().map(stored).collect()).collect::<Vec<_>>(),
        );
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
    fn a_narrowed_rule_resumes_unless_its_predecessor_was_replaced_long_ago() {
        let narrowed = r#"{"app.t": {"key": "a:{id}", "columns": ["x"]}}"#;
        assert_eq!(resume_as(narrowed, &[&[(&[0], "a", 50, 1)]]), (Some(50), vec![], vec![]));
        assert_eq!(resume_as(narrowed, &[&[(&[0], "a", 50, 1), (&[1], "a", 90, 60)]]), (None, vec![0], vec![]));
    }

    #[test]
    fn the_shard_furthest_back_decides_and_one_that_cannot_be_placed_means_a_sweep() {
        let current: &[_] = &[(&[0, 1][..], "a", 90, 60)];
        assert_eq!(resume(&[current, &[(&[0, 1], "a", 50, 1)]]), (Some(50), vec![], vec![]));
        assert_eq!(resume(&[current, &[(&[0, 1], "old", 50, 1)]]), (Some(90), vec![], vec![0, 1]));
        assert_eq!(resume(&[current, &[]]), (Some(90), vec![], vec![0, 1]));
    }
}
