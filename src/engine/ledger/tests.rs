use super::*;
use crate::model::GtidSet;
use crate::rules::Invalidation;

const SECOND: Duration = Duration::from_secs(1);

fn point(offset: u64) -> Point {
    Point { server: "a".into(), file: "log.1".into(), offset }
}

fn position(offset: u64) -> ReaderProgress {
    ReaderProgress {
        commits: Commits { point: point(offset), gtids: GtidSet::default(), anonymous: offset },
        boundary: point(offset),
        resume_at: Position { point: point(offset), created: None, gtids: None },
        log_end: point(0),
        log_end_asked: Instant::now(),
        backlog_since: None,
    }
}

fn key(text: &str) -> Work {
    let mut work = Work::default();
    work.keys.push(0, Invalidation::Delete { key: text.as_bytes() });
    work
}

fn rules() -> Rules {
    Rules::parse(r#"{"app.t": "t:{id}"}"#, None).unwrap()
}

fn ledger(replicas: usize) -> Ledger {
    let config = Config {
        name: "a".into(),
        rules: rules().into(),
        delays: vec![SECOND],
        replicas,
        memory: 20 << 20,
        longest_drain: SECOND,
        watch_for: Duration::ZERO,
        watch_memory: 0,
    };
    Ledger::new(position(0), &config)
}

fn see(ledger: &mut Ledger, server: usize, offset: u64, now: Instant) {
    ledger.answer(server, VisibleCommits { point: Some(point(offset)), ..VisibleCommits::default() }, now);
}

/// Sends every batch that is due, and returns their passes.
fn run(ledger: &mut Ledger, now: Instant) -> Vec<Pass> {
    let out = &mut Outbox::new(now);
    let mut passes = Vec::new();
    while let Some((_, sent)) = ledger.next_first(usize::MAX, out).or_else(|| ledger.next_second(usize::MAX, out)) {
        passes.push(sent.pass);
        ledger.finish(&sent);
    }
    passes
}

fn progress(ledger: &Ledger) -> u64 {
    ledger.done_before(ledger.awaiting_first()).unwrap().offset
}

fn checkpoint(ledger: &Ledger, now: Instant) -> u64 {
    ledger.resume_at(ledger.awaiting_unless_stalled(now).0).point.offset
}

#[test]
fn both_deletes_wait_for_proof_and_the_checkpoint_for_both() {
    let (ledger, now) = (&mut ledger(0), Instant::now());
    ledger.add(key("t:1"), position(10), now);
    assert_eq!(run(ledger, now), []);
    assert_eq!(run(ledger, now + 5 * SECOND), [Pass::Unproven]);
    assert_eq!(progress(ledger), 0);
    see(ledger, 0, 10, now + 6 * SECOND);
    assert_eq!(run(ledger, now + 7 * SECOND - GATHERING), [Pass::First]);
    assert_eq!((progress(ledger), checkpoint(ledger, now)), (10, 0));
    assert_eq!(run(ledger, now + 7 * SECOND + GATHERING), [Pass::Second(0)]);
    assert_eq!(checkpoint(ledger, now), 10);
}

#[test]
fn replicas_that_keep_up_share_a_second_delete_and_a_stopped_one_gets_its_own() {
    let (ledger, now) = (&mut ledger(2), Instant::now());
    ledger.add(key("t:1"), position(10), now);
    see(ledger, 0, 10, now);
    see(ledger, 1, 10, now + GATHERING / 2);
    assert_eq!(run(ledger, now + 2 * SECOND), [Pass::First, Pass::Second(0)]);
    assert_eq!(checkpoint(ledger, now), 0);
    see(ledger, 2, 10, now + 60 * SECOND);
    assert_eq!(run(ledger, now + 62 * SECOND), [Pass::Second(2)]);
    assert_eq!(ledger.pending_bytes(), 0);
}

/// Returns the keys and the sweeps that a replica gets once it comes back.
fn behind_a_stopped_replica(commits: u64, key_length: usize) -> (usize, usize) {
    let (ledger, mut now, rules) = (&mut ledger(1), Instant::now(), rules());
    see(ledger, 0, commits, now);
    for offset in 1..=commits {
        now += Duration::from_millis(5);
        ledger.add(key(&format!("{offset:<key_length$}")), position(offset), now);
        run(ledger, now);
        assert!(ledger.make_room(&rules, &mut Outbox::new(now)) && ledger.pending_bytes() < 21 << 20);
    }
    assert_eq!(checkpoint(ledger, now), 0);
    (ledger.pending_keys(), ledger.entries.iter().map(|entry| entry.work.sweeps.len()).sum())
}

#[test]
fn many_small_commits_stay_exact_behind_a_stopped_replica() {
    assert_eq!(behind_a_stopped_replica(50_000, 8), (50_000, 0));
}

#[test]
fn too_many_keys_behind_a_stopped_replica_become_one_sweep_and_never_hold_the_reader() {
    assert_eq!(behind_a_stopped_replica(2000, 50_000).1, 1);
}

#[test]
fn a_replica_that_stays_stopped_leaves_its_rules_owed_and_the_checkpoint_free() {
    let (ledger, now) = (&mut ledger(1), Instant::now());
    ledger.add(key("t:1"), position(10), now);
    see(ledger, 0, 10, now);
    run(ledger, now + 2 * SECOND);
    assert_eq!(checkpoint(ledger, now + 2 * STALLED), 10);
    assert_eq!(ledger.awaiting_unless_stalled(now + 2 * STALLED).1, [0].into());
}
