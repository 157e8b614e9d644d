//! A cache-aside application that uses every kind of rule, and the two randomised tests that put it under strain.
//! Its oracle is MySQL: a cached value is stale if it differs from what SELECT gives now.

mod chaos;
mod differential;
mod exactness;
mod traffic;

use std::sync::atomic::{AtomicU64, Ordering};

use redis::{Cmd, RedisResult};

use crate::rig::{Cache, Daemon, Row, command, wait};

const ITEMS: &str = "(id INT PRIMARY KEY, order_id INT, quantity INT NOT NULL DEFAULT 1,
    FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE)";

/// The tables, with rows numbered from 1 to `size`; every fourth is missing.
fn schema(size: u32) -> String {
    let numbers = "FROM numbers WHERE n % 4 <> 0";
    format!(
        "CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers SELECT n + 1 FROM rig.thousand WHERE n < {size};
         CREATE TABLE teams (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT '');
         CREATE TABLE users (id INT PRIMARY KEY, team_id INT, email VARCHAR(40) UNIQUE, bio TEXT,
             status ENUM('active', 'away') NOT NULL DEFAULT 'active', version INT NOT NULL DEFAULT 0,
             FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, total DECIMAL(10, 2) NOT NULL DEFAULT 0,
             FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE items {ITEMS};
         CREATE TABLE untouched (id INT PRIMARY KEY);
         INSERT INTO teams (id) SELECT n FROM numbers;
         INSERT INTO users (id, team_id, email) SELECT n, n, CONCAT('U', n, '@x') {numbers};
         INSERT INTO orders (id, user_id) SELECT n, n {numbers};
         INSERT INTO items (id, order_id) SELECT n, n {numbers};
         INSERT INTO untouched SELECT n {numbers}"
    )
}

const RULES: &str = r#"{
    "teams": {"key": "card:{user_id}", "lookup": "SELECT id AS user_id FROM users WHERE team_id = :id"},
    "users": [
        "user:{id}",
        "mail:{email|lower}",
        {"key": "card:{id}", "columns": ["team_id"]},
        {"key": "version:{id}", "columns": ["version"]},
        {"key": "team:{team_id}:active", "when": {"status": ["active"]}},
        {"key": "statuses", "field": "{id}"},
        {"key": "profile:{id}", "publish": "evict"},
        {"key": "hot:{id}", "refresh": true, "value": "SELECT version FROM users WHERE id = :id"},
        {"bloom": "known:users", "item": "{id}", "capacity": 2000, "error_rate": 0.01}
    ],
    "orders": ["order:{id}", {"match": "user:{user_id}:page:*"}, {"bump": "generation:{user_id}"}],
    "items": ["item:{id}", "order:{order_id}:items"],
    "untouched": "untouched:{id}"
}"#;

/// Where the application keeps something. `#` stands for the number of what it is about.
#[derive(Clone, Copy)]
enum Place {
    Key(&'static str),
    /// A field of this hash, named by the number.
    Field(&'static str),
    /// Under a key that includes the current value of this counter.
    Generation(&'static str),
}

/// What the application caches about the number `n`, and the query that it reloads it with.
const VIEWS: [(Place, &str); 13] = [
    (Place::Key("user:#"), "CONCAT_WS('|', team_id, email, bio, status, version) FROM users WHERE id = n"),
    (Place::Key("mail:u#@x"), "CONCAT_WS('|', id, version) FROM users WHERE email = CONCAT('u', n, '@x')"),
    (Place::Key("card:#"), "t.name FROM users u JOIN teams t ON t.id = u.team_id WHERE u.id = n"),
    (Place::Key("version:#"), "version FROM users WHERE id = n"),
    (Place::Key("team:#:active"), "GROUP_CONCAT(id ORDER BY id) FROM users WHERE team_id = n AND status = 'active'"),
    (Place::Field("statuses"), "CONCAT(status) FROM users WHERE id = n"),
    (Place::Key("profile:#"), "CONCAT_WS('|', bio, version) FROM users WHERE id = n"),
    (Place::Key("hot:#"), "version FROM users WHERE id = n"),
    (Place::Key("order:#"), "CONCAT_WS('|', user_id, total) FROM orders WHERE id = n"),
    (Place::Key("user:#:page:1"), "GROUP_CONCAT(id, '=', total ORDER BY id) FROM orders WHERE user_id = n"),
    (Place::Generation("generation:#"), "SUM(total) FROM orders WHERE user_id = n"),
    (Place::Key("item:#"), "CONCAT_WS('|', order_id, quantity) FROM items WHERE id = n"),
    (Place::Key("order:#:items"), "GROUP_CONCAT(id, '=', quantity ORDER BY id) FROM items WHERE order_id = n"),
];

/// Keys that fit no rule, though they come close.
const BYSTANDERS: [&str; 6] = ["user:session:abc", "user:7:cart", "order:queue", "generation:x", "users:1", "team:7"];

/// Selects each number that meets `condition`, with all its views.
fn select(condition: &str) -> String {
    let views: Vec<_> = VIEWS.iter().map(|(_, query)| format!("(SELECT {query})")).collect();
    format!("SELECT n, {} FROM numbers WHERE {condition}", views.join(", "))
}

/// One view of one number, as MySQL gave it. An absent row is cached too, as `none`.
#[derive(Clone, PartialEq)]
struct Entry {
    key: String,
    field: Option<String>,
    value: String,
}

impl Entry {
    fn read(&self) -> Cmd {
        match &self.field {
            Some(field) => command(("HGET", &self.key, field)),
            None => command(("GET", &self.key)),
        }
    }

    fn write(&self) -> Vec<&str> {
        match &self.field {
            Some(field) => vec!["HSET", &self.key, field, &self.value],
            None if self.key.starts_with("total:") => vec!["SET", &self.key, &self.value, "EX", "60"],
            None => vec!["SET", &self.key, &self.value],
        }
    }
}

/// Reads a number's generation. A missing one starts far from any earlier, so that no old entry comes back to life.
fn generation(number: u32) -> Cmd {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let script = "redis.call('SET', KEYS[1], ARGV[1], 'NX') return redis.call('GET', KEYS[1])";
    let counter = VIEWS.iter().find_map(|(place, _)| if let Place::Generation(key) = place { Some(key) } else { None });
    let key = counter.unwrap().replace('#', &number.to_string());
    command(("EVAL", script, 1, key, NEXT.fetch_add(1, Ordering::Relaxed) * 1_000_000))
}

fn number_of(row: &Row) -> u32 {
    String::from_utf8_lossy(row[0].as_ref().unwrap()).parse().unwrap()
}

/// The entries for one row of `select`.
fn entries(row: &Row, generation: u64) -> Vec<Entry> {
    let number = number_of(row).to_string();
    let entry = |(place, _): &(Place, &str), value: &Option<Vec<u8>>| {
        let (key, field) = match place {
            Place::Key(key) => (key.replace('#', &number), None),
            Place::Field(key) => (key.to_string(), Some(number.clone())),
            Place::Generation(_) => (format!("total:{number}:{generation}"), None),
        };
        Entry { key, field, value: String::from_utf8_lossy(value.as_deref().unwrap_or(b"none")).into_owned() }
    };
    VIEWS.iter().zip(&row[1..]).map(|(view, value)| entry(view, value)).collect()
}

/// The cache held against MySQL.
struct Comparison {
    truth: Vec<Entry>,
    /// How many of the entries were cached.
    cached: usize,
    stale: Vec<String>,
}

fn compare(cache: &Cache, rows: &[Row]) -> RedisResult<Comparison> {
    let generations = cache.try_ask_each::<u64>(rows.iter().map(|row| generation(number_of(row))))?;
    let truth: Vec<_> = rows.iter().zip(generations).flat_map(|(row, generation)| entries(row, generation)).collect();
    let found = cache.try_ask_each::<Option<String>>(truth.iter().map(Entry::read))?;
    let cached: Vec<_> = truth.iter().zip(found).filter_map(|(entry, found)| Some((entry, found?))).collect();
    let describe = |(entry, found): &(&Entry, String)| {
        format!("{} {} holds {found:?}, not {:?}", entry.key, entry.field.as_deref().unwrap_or(""), entry.value)
    };
    let stale = cached.iter().filter(|(entry, found)| entry.value != *found).map(describe).collect();
    Ok(Comparison { cached: cached.len(), stale, truth })
}

/// The Bloom filter of users, asked as a reader would.
struct Filter(String);

impl Filter {
    fn of(daemon: &Daemon) -> Self {
        Self(daemon.lua("maybe"))
    }

    fn denied(&self, cache: &Cache, ids: Vec<String>) -> Vec<String> {
        let script: String = cache.ask(("SCRIPT", "LOAD", &self.0));
        let answers = cache.ask_each::<bool>(ids.iter().map(|id| command(("EVALSHA", &script, 1, "known:users", id))));
        ids.into_iter().zip(answers).filter(|(_, maybe)| !maybe).map(|(id, _)| id).collect()
    }

    /// A filter that always said "maybe" would deny no row either.
    fn wait_until_it_denies_strangers(&self, cache: &Cache) {
        wait("the Bloom filter is built", || {
            self.denied(cache, (1..=100).map(|id| format!("-{id}")).collect()).len() > 80
        });
    }
}

/// What a round did, told only if the round fails.
struct Story(String);

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}
