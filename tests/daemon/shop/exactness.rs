//! Random changes to tables that cascade in every way. The cache holds each row and each list whole, so a key has cause to
//! go just if its value has changed. None may be stale. While the daemon has its snapshot none may go without cause, but for
//! a rare one that changed a moment earlier.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::Story;
use super::differential::is_constraint;
use crate::rig::{Daemon, Flavour, MySql, Redis, Session, knob};

const SIZE: u32 = 8;
const SHORT_ROUNDS: u32 = 60;
/// After a cascade that reaches one row in two ways, a row's old versions count until the snapshot is renewed.
const LONGEST_SNAPSHOT: Duration = Duration::from_secs(15);

/// `stamp` is new at each write, so that no change leaves a row as it was.
const SCHEMA: &str = "
    CREATE TABLE teams (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, stamp INT);
    CREATE TABLE users (id INT PRIMARY KEY, team VARCHAR(9), level INT NOT NULL DEFAULT 3, note VARCHAR(9), stamp INT,
        FOREIGN KEY (team) REFERENCES teams (code) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE orders (user INT, id INT, stamp INT, PRIMARY KEY (user, id),
        FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE items (id INT PRIMARY KEY, user INT, of_order INT, stamp INT,
        FOREIGN KEY (user, of_order) REFERENCES orders (user, id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE posts (id INT PRIMARY KEY, author INT, reply_to INT, stamp INT,
        FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE,
        FOREIGN KEY (reply_to) REFERENCES posts (id) ON DELETE CASCADE);
    CREATE TABLE grants (id INT PRIMARY KEY, level INT, stamp INT);
    CREATE TABLE shelves (item INT PRIMARY KEY, shelf INT);
    INSERT INTO shelves SELECT n, 1 + n DIV 2 FROM rig.thousand WHERE n < 20";

/// Each table with a rule's members, and in SQL the key of a row and what that key holds of it.
const KEYS: [(&str, &str, &str, &str); 14] = [
    ("teams", r#""key": "team:{code}""#, "'team:', code", "*"),
    ("users", r#""key": "user:{id}""#, "'user:', id", "*"),
    ("users", r#""key": "members:{team}""#, "'members:', team", "*"),
    ("users", r#""key": "level:{level}""#, "'level:', level", "*"),
    ("users", r#""key": "stamp:{id}", "columns": ["stamp"]"#, "'stamp:', id", "stamp"),
    ("orders", r#""key": "order:{user}:{id}""#, "'order:', user, ':', id", "*"),
    ("orders", r#""key": "number:{id}""#, "'number:', id", "*"),
    ("items", r#""key": "item:{id}""#, "'item:', id", "*"),
    ("items", r#""key": "items:{of_order}""#, "'items:', of_order", "*"),
    ("items", r#""match": "pages:{user}:{id}:*""#, "'pages:', user, ':', id, ':1'", "*"),
    (
        "items",
        r#""key": "shelf:{shelf}", "lookup": "SELECT shelf FROM shelves WHERE item = :id""#,
        "'shelf:', (SELECT shelf FROM shelves WHERE item = items.id)",
        "*",
    ),
    ("posts", r#""key": "post:{id}""#, "'post:', id", "*"),
    ("posts", r#""key": "replies:{reply_to}""#, "'replies:', reply_to", "*"),
    ("grants", r#""key": "grant:{id}:{level}""#, "'grant:', id, ':', level", "*"),
];

fn rules() -> String {
    format!("{{{}}}", KEYS.map(|(table, members, ..)| format!(r#""{table}": {{{members}}}"#)).join(", "))
}

/// For each key that some row gives, those rows.
type Values = BTreeMap<String, BTreeSet<Vec<Option<Vec<u8>>>>>;

fn values(session: &mut Session) -> Values {
    let mut values = Values::new();
    for (table, _, key, held) in KEYS {
        for row in session.sql(&format!("SELECT CONCAT({key}), {table}.{held} FROM {table}")) {
            if let Some(key) = &row[0] {
                values.entry(String::from_utf8(key.clone()).unwrap()).or_default().insert(row);
            }
        }
    }
    values
}

fn differing<'a>(before: &'a Values, after: &'a Values) -> impl Iterator<Item = String> {
    before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)).cloned()
}

/// Keys for every number, whether or not a row gives them.
fn all_keys() -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for (a, b) in (1..=SIZE).flat_map(|a| (1..=SIZE).map(move |b| (a, b))) {
        let names = ["user", "level", "stamp", "number", "item", "items", "shelf", "post", "replies"];
        keys.extend(names.map(|name| format!("{name}:{a}")));
        keys.extend([
            format!("team:c{a}"),
            format!("members:c{a}"),
            format!("order:{a}:{b}"),
            format!("pages:{a}:{b}:1"),
        ]);
        keys.insert(format!("grant:{a}:{b}"));
    }
    keys
}

fn change(dice: &mut Rng, stamp: u32) -> String {
    let [a, b, c] = [(); 3].map(|()| dice.u32(1..=SIZE));
    let rows = if dice.u8(..4) == 0 { format!("id BETWEEN {a} AND {a} + 2") } else { format!("id = {a}") };
    let table = ["teams", "users", "orders", "items", "posts", "grants"][dice.usize(..6)];
    let numbers = format!("FROM rig.thousand WHERE n BETWEEN 1 AND {SIZE} AND n % 4 <> {a} % 4");
    match dice.u8(..22) {
        0..3 => format!("DELETE FROM {table} WHERE {rows}"),
        3 => format!("DELETE FROM users WHERE id = {a}"),
        4..6 => format!("UPDATE {table} SET stamp = {stamp} WHERE {rows}"),
        6..8 => format!("UPDATE {table} SET id = {b}, stamp = {stamp} WHERE id = {a}"),
        8 => format!("UPDATE teams SET code = 'c{b}', stamp = {stamp} WHERE id = {a}"),
        9 => format!("UPDATE users SET team = 'c{b}', level = {c}, stamp = {stamp} WHERE {rows}"),
        10 => format!("UPDATE orders SET user = {b}, stamp = {stamp} WHERE user = {a} AND id = {c}"),
        11 => format!("UPDATE items SET of_order = {b}, stamp = {stamp} WHERE {rows}"),
        12 => format!("UPDATE posts SET reply_to = {b}, stamp = {stamp} WHERE id = {a} AND id > {b}"),
        13 => format!("REPLACE INTO grants (id, level, stamp) VALUES ({a}, {b}, {stamp})"),
        14 => format!("INSERT IGNORE INTO teams (id, code, stamp) SELECT n, CONCAT('c', n), {stamp} {numbers}"),
        15..17 => format!(
            "INSERT IGNORE INTO users (id, team, stamp) SELECT n, IF(n > 6, NULL, CONCAT('c', n DIV 2 + {b} % 5)), {stamp} {numbers}"
        ),
        17..19 => format!("INSERT IGNORE INTO orders (user, id, stamp) SELECT n, 1 + (n + {b}) % 2, {stamp} {numbers}"),
        19..21 => format!(
            "INSERT IGNORE INTO items (id, user, of_order, stamp) SELECT n, n DIV 2 + {b} % 5, 1 + n % 2, {stamp} {numbers}"
        ),
        _ => format!(
            "INSERT IGNORE INTO posts (id, author, reply_to, stamp) SELECT n, 1 + (n + {b}) % {SIZE}, NULLIF(n DIV 2, 0), {stamp} {numbers}"
        ),
    }
}

/// Each leaves every value as it is, whatever came before.
fn harmless_alter(dice: &mut Rng, stamp: u32) -> String {
    let table = ["teams", "users", "orders", "items", "posts", "grants"][dice.usize(..6)];
    match dice.u8(..4) {
        0 => format!("ALTER TABLE {table} COMMENT '{stamp}'"),
        1 => format!("ALTER TABLE {table} ENGINE = InnoDB"),
        2 => format!("ALTER TABLE {table} MODIFY stamp {}", if dice.bool() { "INT" } else { "BIGINT" }),
        _ => format!("ALTER TABLE users MODIFY note VARCHAR({})", 9 + stamp / 100),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
enum State {
    CaughtUp,
    /// It is frozen during the changes, and so asks its snapshot only when they are all done.
    Behind,
    /// It is stopped during the changes, and has no snapshot from before them.
    Stopped,
    /// It is frozen during changes and DDL, which makes its snapshot useless for some tables.
    BehindDdl,
    Migrating,
}

fn no_key_is_stale_and_none_goes_without_cause(flavour: Flavour) {
    let seed = knob("TEST_SEED").unwrap_or(flavour as u64 + 1);
    let deadline = knob("TEST_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut dice = Rng::with_seed(seed);
    let (mysql, cache) = (MySql::shared(flavour, SCHEMA), Redis::default());
    let mut daemon = Daemon::new(&mysql, &cache, &rules()).delay("off").started();
    let (mut session, keys) = (mysql.session(), all_keys());
    let mut before = values(&mut session);
    // For each state of the daemon: rounds, rounds with a sweep, outdated keys, and keys that went without cause.
    let mut totals = BTreeMap::<_, [usize; 4]>::new();
    let mut outdated_at = BTreeMap::<String, Instant>::new();
    let (mut round, mut stamp, mut deleted_again) = (0, 0, 0);
    while deadline.map_or(round < SHORT_ROUNDS, |deadline| Instant::now() < deadline) {
        round += 1;
        let state = match dice.u8(..20) {
            0 => State::Stopped,
            1 => State::BehindDdl,
            2..4 => State::Migrating,
            4..11 => State::Behind,
            _ => State::CaughtUp,
        };
        let mut story = format!("{}, TEST_SEED={seed}, round {round}, {state:?}:", flavour.name());
        let sweeps_before = daemon.metric("unstale_sweeps_total");
        cache.seed(&keys);
        match state {
            State::Stopped => daemon.stop(),
            State::Behind | State::BehindDdl => daemon.pause(),
            State::CaughtUp | State::Migrating => {}
        }
        let mut outdated = BTreeSet::new();
        for _ in 0..if state == State::Migrating { 1 } else { dice.u32(1..=8) } {
            stamp += 1;
            let is_ddl = state == State::Migrating || state == State::BehindDdl && dice.u8(..3) == 0;
            let image = ["FULL", "MINIMAL", "NOBLOB"][dice.usize(..3)];
            let sql = if is_ddl { harmless_alter(&mut dice, stamp) } else { change(&mut dice, stamp) };
            story += &format!("\n  {image}: {sql}");
            match session.try_sql(&format!("SET binlog_row_image = {image}; {sql}")) {
                Ok(_) => {}
                Err(error) if is_constraint(&error) => story += " -- refused",
                Err(error) => panic!("{story}\n{error}"),
            }
            let after = values(&mut session);
            outdated.extend(differing(&before, &after));
            before = after;
        }
        match state {
            State::Stopped => daemon.start(),
            State::Behind | State::BehindDdl => daemon.resume(),
            State::CaughtUp | State::Migrating => {}
        }
        let story_has_minimal = story.contains("MINIMAL");
        let _story = Story(story);
        daemon.fence();
        daemon.settle();

        let left: BTreeSet<_> = cache.present(&keys).into_iter().map(|key| String::from_utf8(key).unwrap()).collect();
        assert_eq!(Vec::from_iter(left.intersection(&outdated)), [""; 0], "stale keys");
        let lost: Vec<_> = keys.iter().filter(|key| !left.contains(*key) && !outdated.contains(*key)).collect();
        let has_swept =
            daemon.metric("unstale_sweeps_total") > if state == State::Stopped { 0.0 } else { sweeps_before };
        // A parent's change names the lists of its children, whether or not it has any.
        let mut excused = vec!["members:", "replies:", "items:"];
        // This server logs cascades, and under MINIMAL as if they had written every column.
        if flavour == Flavour::Mysql96 && story_has_minimal {
            excused.push("stamp:");
        }
        let is_needless = |key: &&String| !excused.iter().any(|prefix| key.starts_with(prefix));
        let needless: Vec<_> = lost.iter().copied().filter(is_needless).collect();
        if !has_swept {
            let is_recent = |key: &&String| outdated_at.get(*key).is_some_and(|at| at.elapsed() < LONGEST_SNAPSHOT);
            assert!(needless.iter().all(is_recent), "gone without cause or sweep: {needless:?}");
            deleted_again += needless.len();
        }
        outdated_at.extend(outdated.iter().map(|key| (key.clone(), Instant::now())));
        let total = totals.entry(state).or_default();
        for (sum, count) in total.iter_mut().zip([1, has_swept.into(), outdated.len(), needless.len()]) {
            *sum += count;
        }
    }
    for (state, [rounds, swept, outdated, lost]) in &totals {
        println!(
            "exactness: {}, seed {seed}, {state:?}: {rounds} rounds, {swept} with a sweep, {outdated} keys outdated, \
             0 stale, {lost} gone without cause",
            flavour.name()
        );
    }
    println!("exactness: {}, seed {seed}: {deleted_again} of those went in rounds without a sweep", flavour.name());
    let outdated: usize = totals.values().map(|[.., outdated, _]| outdated).sum();
    assert!(outdated > round as usize, "the rounds tested too little");
    assert!(deleted_again <= 10 + outdated / 100, "{deleted_again} keys went without cause or sweep");
    // A machine that stalls can cost the daemon a snapshot, so a few rounds may sweep.
    for state in [State::CaughtUp, State::Behind, State::Migrating] {
        let [rounds, swept, ..] = totals.get(&state).copied().unwrap_or_default();
        assert!(swept <= 1 + rounds / 5, "{state:?}: {swept} of {rounds} rounds swept");
    }
}
on_flavours!(no_key_is_stale_and_none_goes_without_cause);
