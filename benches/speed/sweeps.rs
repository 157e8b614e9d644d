//! What sweeps cost others: Redis's clients, exact deletes, and the cached rows that a cascade did not touch.

use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use crate::Figures;
use crate::figures::{grouped, milliseconds, sleep_until};
use crate::latency::{Stopwatch, USERS_RULE, p50_and_p99, users_table};
use crate::rig::{Cache, Daemon, Database, Redis, command, sleep_ms};
use crate::stage::{Server, Stage, watch};

/// Runs `call` on the key of each id and sums the answers, inside Redis, since millions are slow to send.
fn for_keys(cache: &Cache, prefix: &str, ids: RangeInclusive<u64>, call: &str) -> u64 {
    const AT_ONCE: u64 = 50_000;
    let script = format!(
        "local sum = 0 for id = tonumber(ARGV[2]), tonumber(ARGV[3]) do
           local key = ARGV[1] .. id sum = sum + redis.call({call}) end return sum"
    );
    let some =
        |first: u64| cache.ask::<u64>(("EVAL", &script, 0, prefix, first, (first + AT_ONCE - 1).min(*ids.end())));
    ids.clone().step_by(AT_ONCE as usize).map(some).sum()
}

fn stock(cache: &Cache, prefix: &str, count: u64) {
    for_keys(cache, prefix, 1..=count, "'SETNX', key, 'old'");
}

fn cached(cache: &Cache, prefix: &str, ids: RangeInclusive<u64>) -> u64 {
    for_keys(cache, prefix, ids, "'EXISTS', key")
}

/// Runs `work`, and returns the times of another client's GETs and of exact deletes meanwhile.
fn beside(cache: &Cache, stopwatch: &mut Stopwatch, work: impl FnOnce() + Send) -> [String; 2] {
    thread::scope(|scope| {
        let work = scope.spawn(work);
        let (running, ended) = std::sync::mpsc::channel::<()>();
        let reader = scope.spawn(move || {
            let (mut connection, get, mut samples) = (cache.connect().unwrap(), command(("GET", "session:1")), vec![]);
            while ended.recv_timeout(Duration::from_millis(1)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                let began = Instant::now();
                get.exec(&mut *connection).unwrap();
                samples.push(milliseconds(began.elapsed()));
            }
            samples
        });
        let (_, deletes) = stopwatch.until(|| work.is_finished());
        drop(running);
        [reader.join().unwrap(), deletes].map(|samples| p50_and_p99(&samples))
    })
}

/// A TRUNCATE, whose table has one key in a hundred. With more, the time would only show `UNSTALE_SWEEP_RATE`.
pub fn large_keyspace(stage: &mut Stage) -> Figures {
    let setup = users_table() + "CREATE TABLE items (id INT PRIMARY KEY)";
    let (mysql, cache) = (stage.fresh(Server::Plain, &setup), Redis::default());
    let (items, others) = (stage.size(50_000), stage.size(4_950_000));
    stock(&cache, "session:", others);
    stock(&cache, "item:", items);
    let daemon =
        Daemon::with_defaults(&mysql, &cache, &format!(r#"{{{USERS_RULE}, "items": "item:{{id}}"}}"#)).started();
    let mut stopwatch = Stopwatch::new(&mysql, &cache);
    stopwatch.during(Duration::from_secs(1));

    let calm = stage.time(3.0);
    let before = beside(&cache, &mut stopwatch, || thread::sleep(calm));
    let mut time = Duration::ZERO;
    let during = beside(&cache, &mut stopwatch, || {
        let began = Instant::now();
        mysql.sql("TRUNCATE items");
        watch("the sweep is over", || daemon.get("/sync?timeout=30s").0 == 200);
        time = began.elapsed();
    });
    assert_eq!(cached(&cache, "item:", 1..=items), 0, "the sweep left keys");
    assert!(cache.ask::<u64>("DBSIZE") >= others, "the sweep took other keys");

    let what =
        format!("first pass over {} keys, to delete {}", grouped((items + others) as f64), grouped(items as f64));
    let mut figures = vec![(what, format!("{:.1} s, {} MB", time.as_secs_f64(), daemon.peak_megabytes()))];
    for (index, what) in ["another client's GET", "from an UPDATE until its key is gone"].iter().enumerate() {
        figures.push((format!("{what}, before, p50 / p99"), before[index].clone()));
        figures.push((format!("{what}, during, p50 / p99"), during[index].clone()));
    }
    figures
}

pub fn cascade(stage: &mut Stage) -> Figures {
    const PER_SECOND: u64 = 100;
    const CHILDREN_EACH: u64 = 5;
    let deleted = stage.time(60.0).as_secs() * PER_SECOND;
    let parents = stage.size(20_000).max(2 * deleted);
    let (children, orphans) = (parents * CHILDREN_EACH, deleted * CHILDREN_EACH);
    let setup = format!(
        "CREATE TABLE parents (id INT PRIMARY KEY); INSERT INTO parents SELECT n FROM {};
         CREATE TABLE children (id INT PRIMARY KEY, parent INT,
                                FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE);
         INSERT INTO children SELECT n, (n - 1) DIV {CHILDREN_EACH} + 1 FROM {}",
        Database::numbers(parents),
        Database::numbers(children)
    );
    let (mysql, cache) = (stage.fresh(Server::Plain, &setup), Redis::default());
    stock(&cache, "child:", children);
    let daemon =
        Daemon::with_defaults(&mysql, &cache, r#"{"parents": "parent:{id}", "children": "child:{id}"}"#).started();

    let (mut session, began, mut memory) = (mysql.session(), Instant::now(), Vec::new());
    for id in 1..=deleted {
        sleep_until(began + Duration::from_millis(id * 1000 / PER_SECOND));
        session.sql(&format!("DELETE FROM parents WHERE id = {id}"));
        if [1, deleted / 2, deleted].contains(&id) {
            memory.push(format!("{:.1}", daemon.resident_megabytes()));
        }
    }
    let (ended, cpu) = (Instant::now(), daemon.cpu_seconds());
    watch("the sweeps have caught up", || daemon.get("/sync?timeout=30s").0 == 200);
    let behind = ended.elapsed();
    assert_eq!(cached(&cache, "child:", 1..=orphans), 0, "deleted children are still cached");
    watch("the second passes are over", || {
        sleep_ms(100);
        daemon.metric("unstale_sweeps_pending") == 0.0
    });
    daemon.settle();
    let kept = cached(&cache, "child:", orphans + 1..=children) as f64 / (children - orphans) as f64;
    let load = format!("{PER_SECOND} parents deleted a second for {} s", deleted / PER_SECOND);
    vec![
        (
            format!("{load}: untouched children still cached, of {}", grouped((children - orphans) as f64)),
            format!("{:.2}%", 100.0 * kept),
        ),
        ("from the last DELETE until its children's keys are gone".into(), format!("{:.1} s", behind.as_secs_f64())),
        ("memory at the start / middle / end".into(), format!("{} MB", memory.join(" / "))),
        ("share of one core".into(), format!("{:.0}%", 100.0 * cpu / (ended - began).as_secs_f64())),
    ]
}
