//! Random DML and DDL, under random row images and formats, with the daemon stopped and started at random.
//! The cache is full before each round; after it, no value may be stale and no bystander gone.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use mysql_async::Error;

use super::{BYSTANDERS, Entry, Filter, ITEMS, RULES, Story, compare, schema, select};
use crate::rig::{Daemon, Flavour, MySql, Redis, command, knob};

/// Few rows, so that changes collide and cascades reach far.
const SIZE: u32 = 12;
const SHORT_ROUNDS: u32 = 40;

struct Workload {
    dice: Rng,
    flavour: Flavour,
    /// The tables that have the column `extra`, and those that have the index `spare`.
    altered: HashSet<(&'static str, &'static str)>,
    /// Whether this round has done something after which any rule may be swept.
    sweeps_all: bool,
}

impl Workload {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())]
    }

    fn change(&mut self) -> String {
        let [a, b, c] = [(); 3].map(|()| self.dice.u32(1..=SIZE));
        let fresh = self.dice.u32(1..100_000);
        let rows = match self.dice.u8(..4) {
            0 => format!("id BETWEEN {a} AND {a} + 3"),
            _ => format!("id = {a}"),
        };
        match self.dice.u8(..24) {
            0 => format!("UPDATE teams SET name = 't{fresh}' WHERE {rows}"),
            1 => format!("DELETE FROM teams WHERE {rows}"),
            2 => format!("UPDATE teams SET id = {b} WHERE id = {a}"),
            3 => format!("REPLACE INTO teams (id, name) VALUES ({a}, 't{fresh}')"),
            4 => format!("UPDATE users SET version = {fresh} WHERE {rows}"),
            5 => format!("UPDATE users SET bio = 'b{fresh}' WHERE {rows}"),
            6 => format!("UPDATE users SET status = IF(status = 'away', 'active', 'away') WHERE {rows}"),
            7 => format!("UPDATE users SET team_id = {b} WHERE {rows}"),
            8 => format!("UPDATE users SET email = IF(email IS NULL, 'U{b}@x', NULL) WHERE id = {a}"),
            9 => format!("UPDATE users SET id = {b} WHERE id = {a}"),
            10 => format!("DELETE FROM users WHERE {rows}"),
            11 => format!("REPLACE INTO users (id, team_id, email, version) VALUES ({a}, {b}, 'u{c}@X', {fresh})"),
            12 => {
                format!("INSERT INTO users (id, team_id) VALUES ({a}, {b}) ON DUPLICATE KEY UPDATE version = {fresh}")
            }
            13 => format!("UPDATE orders SET total = {fresh} / 100 WHERE {rows}"),
            14 => format!("UPDATE orders SET user_id = {b} WHERE {rows}"),
            15 => format!("UPDATE orders SET id = {b} WHERE id = {a}"),
            16 => format!("DELETE FROM orders WHERE {rows}"),
            17 => format!("REPLACE INTO orders (id, user_id, total) VALUES ({a}, {b}, {fresh} / 100)"),
            18 => format!("UPDATE items SET quantity = {fresh}, order_id = {b} WHERE {rows}"),
            19 => format!("DELETE FROM items WHERE {rows}"),
            20 => format!(
                "UPDATE users u JOIN orders o ON o.user_id = u.id SET version = {fresh}, total = {c} WHERE u.id = {a}"
            ),
            21 => format!("INSERT INTO users (id) VALUES (1000 + {fresh})"),
            _ => format!(
                "INSERT IGNORE INTO teams (id, name) SELECT n, 't{fresh}' FROM numbers WHERE n % 5 <> {a} % 5;
                 INSERT IGNORE INTO users (id, team_id, email)
                     SELECT n, n DIV 2 + 1, CONCAT('U', n, '@x') FROM numbers WHERE n % 5 <> {b} % 5;
                 INSERT IGNORE INTO orders (id, user_id, total) SELECT n, n DIV 2 + {c} % 6, n + 0.25 FROM numbers;
                 INSERT IGNORE INTO items (id, order_id) SELECT n, n DIV 2 + {a} % 6 FROM numbers"
            ),
        }
    }

    /// Whether to add something to a table; the next time, it is dropped.
    fn lacks(&mut self, table: &'static str, thing: &'static str) -> bool {
        self.altered.insert((table, thing)) || !self.altered.remove(&(table, thing))
    }

    fn schema_change(&mut self) -> String {
        let table = self.pick(&["teams", "users", "orders"]);
        let place = self.pick(&["FIRST", "AFTER id"]);
        match self.dice.u8(..11) {
            0 => "TRUNCATE items".into(),
            1 => format!("SET foreign_key_checks = 0; TRUNCATE {table}"),
            2 | 3 if self.lacks(table, "extra") => format!("ALTER TABLE {table} ADD extra INT DEFAULT 3 {place}"),
            2 | 3 => format!("ALTER TABLE {table} DROP extra"),
            4 if self.lacks(table, "spare") => format!("CREATE INDEX spare ON {table} (id)"),
            4 => format!("ALTER TABLE {table} DROP INDEX spare"),
            5 => format!("ALTER TABLE users MODIFY version INT NOT NULL DEFAULT 0 {place}"),
            6 => format!(
                "SET foreign_key_checks = 0, sql_mode = '';
                 ALTER TABLE orders MODIFY total DECIMAL(10, {}) NOT NULL DEFAULT 0",
                self.dice.u8(..3)
            ),
            7 => format!(
                "SET foreign_key_checks = 0; CREATE TABLE ghost {ITEMS};
                 INSERT INTO ghost SELECT id, order_id, quantity + 1 FROM items;
                 RENAME TABLE items TO retired, ghost TO items; DROP TABLE retired"
            ),
            8 => format!("DROP TABLE items; CREATE TABLE items {ITEMS}"),
            9 => format!("ANALYZE TABLE {table}"),
            _ => "FLUSH BINARY LOGS".into(),
        }
    }

    /// What one connection does.
    fn session(&mut self) -> String {
        if self.dice.u8(..5) == 0 {
            return self.schema_change();
        }
        let mut sql = format!("SET binlog_row_image = {};", self.pick(&["FULL", "FULL", "MINIMAL", "NOBLOB"]));
        let modern = !matches!(self.flavour, Flavour::Mysql57 | Flavour::Mariadb);
        match self.dice.u8(..20) {
            0 => {
                self.sweeps_all = true;
                sql += &format!("SET binlog_format = {};", self.pick(&["STATEMENT", "MIXED"]));
            }
            1 => sql += "SET foreign_key_checks = 0;",
            2..6 if modern => sql += "SET binlog_transaction_compression = ON;",
            _ => {}
        }
        let [first, second] = [self.change(), self.change()];
        sql + &match self.dice.u8(..20) {
            0 => {
                // A restart between the two phases forgets the transaction's keys.
                self.sweeps_all = true;
                format!("XA START 'x'; {first}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
            }
            1 => format!("BEGIN; {first}; SAVEPOINT s; {second}; ROLLBACK TO s; COMMIT"),
            2..6 => format!("BEGIN; {first}; {second}; COMMIT"),
            _ => first,
        }
    }
}

/// Duplicate keys and missing parents, which random changes are bound to meet.
pub fn is_constraint(error: &Error) -> bool {
    matches!(error, Error::Server(error) if [1062, 1451, 1452, 1761, 1762].contains(&error.code))
}

fn every_cached_value_equals_what_select_returns(flavour: Flavour) {
    let seed = knob("TEST_SEED").unwrap_or(flavour as u64 + 1);
    let deadline = knob("TEST_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut workload = Workload { dice: Rng::with_seed(seed), flavour, altered: HashSet::new(), sweeps_all: false };
    let (mysql, cache) = (MySql::shared(flavour, &schema(SIZE)), Redis::default());
    let mut daemon = Daemon::new(&mysql, &cache, RULES).delay("30ms").started();
    let (filter, mut announced) = (Filter::of(&daemon), cache.subscribe("evict"));
    let untouched: Vec<_> = (1..=SIZE).map(|id| format!("untouched:{id}")).collect();
    filter.wait_until_it_denies_strangers(&cache);
    cache.seed(BYSTANDERS);

    let mut truth = compare(&cache, &mysql.sql(&select("TRUE"))).unwrap().truth;
    let (mut rounds, mut sessions, mut restarts, mut changed, mut spared) = (0, 0, 0, 0, 0);
    while deadline.map_or(rounds < SHORT_ROUNDS, |deadline| Instant::now() < deadline) {
        rounds += 1;
        cache.ask_each::<()>(truth.iter().map(|entry| command(entry.write())));
        cache.seed(&untouched);
        announced();

        let mut story = format!("{}, TEST_SEED={seed}, round {rounds}:", flavour.name());
        let count = workload.dice.u32(1..=4);
        // A crash costs the three seconds of the lease, so it is the rarer.
        let (stop_at, crash) = (workload.dice.u32(..count * 4), workload.dice.u8(..5) == 0);
        for step in 0..count {
            if step == stop_at {
                story += if crash { "\n  the daemon is killed" } else { "\n  the daemon is stopped" };
                if crash { daemon.kill() } else { daemon.stop() }
            }
            let sql = workload.session();
            story += &format!("\n  {sql}");
            match mysql.session().try_sql(&sql) {
                Ok(_) => sessions += 1,
                Err(error) if is_constraint(&error) => story += " -- refused",
                Err(error) => panic!("{story}\n{error}"),
            }
        }
        if stop_at < count {
            restarts += 1;
            daemon.start();
        }
        let _story = Story(story);
        daemon.fence();
        daemon.settle();

        let now = compare(&cache, &mysql.sql(&select("TRUE"))).unwrap();
        assert_eq!(now.stale, [""; 0], "stale keys");
        assert_eq!(filter.denied(&cache, mysql.column("SELECT id FROM users")), [""; 0], "rows that the filter denies");
        let outdated: Vec<&Entry> = truth.iter().filter(|entry| !now.truth.contains(entry)).collect();
        let heard = announced();
        for entry in outdated.iter().filter(|entry| entry.key.starts_with("profile:")) {
            assert!(heard.contains(&entry.key), "{} changed and was not published", entry.key);
        }
        cache.kept(BYSTANDERS);
        if std::mem::take(&mut workload.sweeps_all) {
            // Moves the checkpoint on, or a crash in the next round could replay this one's sweep.
            daemon.stop();
            daemon.start();
            daemon.settle();
        } else {
            cache.kept(&untouched);
        }
        (changed, spared) = (changed + outdated.len(), spared + now.cached);
        truth = now.truth;
    }
    filter.wait_until_it_denies_strangers(&cache);
    println!(
        "differential: {}, seed {seed}: {rounds} rounds, {sessions} sessions of SQL, {restarts} restarts, \
         {changed} cached values outdated, {spared} left cached, 0 stale",
        flavour.name()
    );
    assert!(changed > rounds as usize && spared > rounds as usize, "the rounds tested too little");
}
on_flavours!(every_cached_value_equals_what_select_returns);
