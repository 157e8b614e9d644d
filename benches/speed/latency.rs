//! How long one change takes: until its key is gone, and until `/sync` says so.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use redis::FromRedisValue;

use crate::Figures;
use crate::figures::{QueryCounter, milliseconds, quantile};
use crate::rig::{Cache, Connection, Daemon, Database, PATIENCE, Redis, Session, command, sleep_ms, wait};
use crate::stage::{Server, Stage};

/// A row is used again only long after its second delete, which would pass for a quick first one.
const USERS: u64 = 10_000;
pub const USERS_RULE: &str = r#""users": "user:{id}""#;

pub fn users_table() -> String {
    let numbers = Database::numbers(USERS);
    format!("CREATE TABLE users (id INT PRIMARY KEY, k INT); INSERT INTO users SELECT n, 0 FROM {numbers};")
}

pub fn p50_and_p99(samples: &[f64]) -> String {
    let [p50, p99] = [0.5, 0.99].map(|share| quantile(samples.iter().copied(), share));
    format!("{p50:.2} / {p99:.2} ms")
}

/// Changes one user after another, and hears from Redis when each key is deleted.
pub struct Stopwatch {
    session: Session,
    cache: Connection,
    events: redis::Connection,
    id: u64,
}

impl Stopwatch {
    pub fn new(mysql: &Database, cache: &Cache) -> Self {
        cache.run(("CONFIG", "SET", "notify-keyspace-events", "Kg"));
        let mut events = redis::Client::open(cache.url()).unwrap().get_connection().unwrap();
        events.set_read_timeout(Some(PATIENCE)).unwrap();
        command(("PSUBSCRIBE", "__keyspace@0__:user:*")).exec(&mut events).unwrap();
        Self { session: mysql.session(), cache: cache.connect().unwrap(), events, id: 0 }
    }

    /// Milliseconds from sending an UPDATE until it returns, and until its key is gone.
    fn once(&mut self) -> (f64, f64) {
        self.id = self.id % USERS + 1;
        let (key, update) = (format!("user:{}", self.id), format!("UPDATE users SET k = k + 1 WHERE id = {}", self.id));
        command(("SET", &key, "old")).exec(&mut *self.cache).unwrap();
        let began = Instant::now();
        self.session.sql(&update);
        let returned = began.elapsed();
        let event = self.events.recv_response().expect("the key is deleted");
        let gone = began.elapsed();
        assert!(Vec::<String>::from_redis_value(event).unwrap()[2].ends_with(&key), "another key was deleted");
        (milliseconds(returned), milliseconds(gone))
    }

    /// Both times of each change, at about 300 a second.
    pub fn until(&mut self, mut is_over: impl FnMut() -> bool) -> (Vec<f64>, Vec<f64>) {
        let mut samples = vec![self.once()];
        while !is_over() {
            sleep_ms(3);
            samples.push(self.once());
        }
        samples.into_iter().unzip()
    }

    pub fn during(&mut self, time: Duration) -> (Vec<f64>, Vec<f64>) {
        let began = Instant::now();
        self.until(|| began.elapsed() > time)
    }
}

pub fn commit_to_delete(stage: &mut Stage, server: Server) -> Figures {
    let (mysql, cache) = (stage.fresh(server, &users_table()), Redis::default());
    let _daemon = Daemon::with_defaults(&mysql, &cache, &format!("{{{USERS_RULE}}}")).started();
    let mut stopwatch = Stopwatch::new(&mysql, &cache);
    // From here on, second deletes flow beside the first ones.
    stopwatch.during(Duration::from_secs(1));
    let (returned, gone) = stopwatch.during(stage.time(4.0));
    vec![
        ("from sending an UPDATE until its key is gone, p50 / p99".into(), p50_and_p99(&gone)),
        ("the UPDATE alone, p50 / p99".into(), p50_and_p99(&returned)),
    ]
}

pub fn sync(stage: &mut Stage) -> Figures {
    let (mysql, cache) = (stage.fresh(Server::Plain, &users_table()), Redis::default());
    let [active, standby] =
        [(); 2].map(|()| Daemon::with_defaults(&mysql, &cache, &format!("{{{USERS_RULE}}}")).started());
    wait("the second daemon stands by", || standby.role() == "standby");
    let (mut session, mut figures) = (mysql.session(), Figures::new());
    for (role, daemon) in [("active daemon", &active), ("standby", &standby)] {
        for (when, commits) in [("caught up", false), ("right after a commit", true)] {
            daemon.sync();
            let (end, mut samples) = (Instant::now() + stage.time(2.0), Vec::new());
            while Instant::now() < end {
                sleep_ms(3);
                if commits {
                    session.sql("UPDATE users SET k = k + 1 WHERE id = 1");
                }
                let began = Instant::now();
                assert_eq!(daemon.get("/sync?timeout=10s").0, 200);
                samples.push(milliseconds(began.elapsed()));
            }
            figures.push((format!("{role}, {when}, p50 / p99"), p50_and_p99(&samples)));
        }
    }
    drop(standby);
    figures.push(waiting_callers(&active, &mut session));
    figures
}

/// Redis takes no writes for a second, so that all the callers wait for one delete.
fn waiting_callers(daemon: &Daemon, session: &mut Session) -> (String, String) {
    daemon.settle();
    let mut callers: Vec<_> = (0..1000).map(|_| TcpStream::connect(("127.0.0.1", daemon.port())).unwrap()).collect();
    daemon.cache.run(("CLIENT", "PAUSE", 1000, "WRITE"));
    session.sql("UPDATE users SET k = k + 1 WHERE id = 1");
    let mut queries = QueryCounter::start(&daemon.mysql);
    for caller in &mut callers {
        caller.set_read_timeout(Some(PATIENCE)).unwrap();
        // A caller that was turned away shows in the count of answers.
        let _ = caller.write_all(b"GET /sync?timeout=10s HTTP/1.0\r\n\r\n");
    }
    let is_served = |mut caller: &TcpStream| {
        let mut reply = String::new();
        caller.read_to_string(&mut reply).is_ok() && reply.split(' ').nth(1) == Some("200")
    };
    let served = callers.iter().filter(|caller| is_served(caller)).count();
    (format!("queries to MySQL while 1,000 callers wait a second ({served} got 200)"), queries.count().to_string())
}
