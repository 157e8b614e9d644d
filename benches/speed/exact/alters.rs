//! The ALTERs of typical migrations, each on a table of its own that has a child. What SELECT gives before and after
//! decides which keys should go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::trial::Trial;
use super::{Finding, counted};
use crate::figures::milliseconds;
use crate::keys::{count_cached, stock};
use crate::rig::{Daemon, Redis, Row, Session};
use crate::stage::Stage;

fn cases() -> impl Iterator<Item = &'static str> + Clone {
    include_str!("alters.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The table `t`, and its child `t_child`.
fn tables(t: &str, alter: &str) -> String {
    // A partitioned table can neither have a foreign key nor be the target of one.
    let (own_key, partitions, childs_key) = if alter.contains("PARTITION") {
        let ranges =
            "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN (20))";
        (String::new(), ranges, String::new())
    } else {
        (
            format!(", CONSTRAINT {t}_owner FOREIGN KEY (owner) REFERENCES owners (id)"),
            "",
            format!(", FOREIGN KEY (parent) REFERENCES {t} (id) ON DELETE CASCADE ON UPDATE CASCADE"),
        )
    };
    format!(
        "CREATE TABLE {t} (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL, city VARCHAR(20) CHARACTER SET latin1,
           note TEXT, raw VARBINARY(8), code BINARY(4), visits INT, level SMALLINT UNSIGNED, price DECIMAL(8, 2),
           role ENUM('reader', 'writer'), tags SET('new', 'hot'), seen DATETIME(3), owner INT,
           KEY by_name (name), CONSTRAINT {t}_price CHECK (price >= 0) {own_key}) {partitions};
         INSERT INTO {t} VALUES
           (1, 'Zoë Smith ', 'Köln', '東京', 'a', 'abcd', -5, 40000, 9.99, 'writer', 'new,hot', '2020-01-02 03:04:05.678', 1),
           (2, 'Bob', NULL, NULL, NULL, 'efgh', NULL, 1, 1.50, 'reader', '', NULL, NULL);
         CREATE TABLE {t}_child (id INT PRIMARY KEY, parent INT {childs_key});
         INSERT INTO {t}_child VALUES (1, 1), (2, 2);"
    )
}

/// What `SELECT *` gives for each row of a table, by the row's key.
fn read(session: &mut Session, table: &str) -> BTreeMap<String, Row> {
    // The names count too, since two columns may swap theirs.
    let names: Row =
        session.sql(&format!("SHOW COLUMNS FROM {table}")).iter().map(|column| column[0].clone()).collect();
    let entry = |row: Row| {
        let id = String::from_utf8_lossy(row[0].as_ref().unwrap());
        (format!("{table}:{id}"), [&names[..], &row].concat())
    };
    session.sql(&format!("SELECT * FROM {table}")).into_iter().map(entry).collect()
}

pub fn migrations(stage: &mut Stage) -> Vec<Finding> {
    let count = stage.size(1050);
    let alters: Vec<_> = (1..=count).map(|n| format!("t{n}")).zip(cases().cycle()).collect();
    let setup: String = alters.iter().map(|(t, alter)| tables(t, alter)).collect();
    let mysql =
        stage.emptied(&format!("CREATE TABLE owners (id INT PRIMARY KEY); INSERT INTO owners VALUES (1); {setup}"));
    let (mut session, cache) = (mysql.session(), Redis::default());
    let names = alters.iter().flat_map(|(t, alter)| [(t.clone(), *alter), (format!("{t}_child"), *alter)]);
    let cached: Vec<_> = names.map(|(table, alter)| (read(&mut session, &table), table, alter)).collect();
    stock(&cache, &cached.iter().flat_map(|(rows, ..)| rows.keys()).collect::<Vec<_>>());
    let rules: Vec<_> = cached.iter().map(|(_, table, _)| format!(r#""{table}": "{table}:{{id}}""#)).collect();
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, &format!("{{{}}}", rules.join(","))));

    // A strict server refuses most ALTERs that would lose data.
    session.sql("SET sql_mode = ''");
    let (mut refused, mut slowest) = (0, Duration::ZERO);
    for (t, alter) in &alters {
        let began = Instant::now();
        // Not every flavour knows every case.
        refused += u64::from(session.try_sql(&format!("ALTER TABLE {t} {}", alter.replace("{t}", t))).is_err());
        slowest = slowest.max(began.elapsed());
        if !trial.catch_up() {
            break;
        }
    }
    trial.finish();

    let (mut changed, mut sound, mut changed_tables) = (Vec::new(), Vec::new(), 0);
    let mut faults = BTreeSet::new();
    for (before, table, alter) in &cached {
        let after = read(&mut session, table);
        let (same, different): (Vec<_>, Vec<_>) =
            before.keys().cloned().partition(|key| before.get(key) == after.get(key));
        // Where one row has changed, the whole table may be swept.
        if different.is_empty() {
            if count_cached(&cache, &same) < same.len() {
                faults.insert(("lost", alter));
            }
            sound.extend(same);
        } else {
            if count_cached(&cache, &different) > 0 {
                faults.insert(("stale", alter));
            }
            changed.extend(different);
            changed_tables += 1;
        }
    }
    faults.iter().for_each(|(fault, alter)| eprintln!("Keys {fault} after: {alter}"));
    let tally = trial.tally(&changed, &sound);
    vec![Finding {
        work: format!("ALTERs of {} kinds, each on a table with a child", cases().count().min(alters.len())),
        size: format!(
            "{}, of which {changed_tables} change values and {refused} are refused",
            counted(count, "ALTERs")
        ),
        measured: format!("{tally}; the slowest ALTER took {:.0} ms", milliseconds(slowest)),
        target: "none stale, and none lost where no value changed".into(),
        is_met: tally.is_right(),
    }]
}
