//! Timing a change until Redis says that its keys are gone.

use std::thread;
use std::time::{Duration, Instant};

use crate::figures::{milliseconds, quantile};
use crate::keys::OLD;
use crate::rig::{Cache, Connection, Database, PATIENCE, Session, command, sleep_ms};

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

pub struct Stopwatch {
    session: Session,
    cache: Connection,
    events: redis::Connection,
    user: u64,
}

impl Stopwatch {
    pub fn new(mysql: &Database, cache: &Cache) -> Self {
        cache.run(("CONFIG", "SET", "notify-keyspace-events", "Kg"));
        let events = redis::Client::open(cache.url()).unwrap().get_connection().unwrap();
        events.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { session: mysql.session(), cache: cache.connect().unwrap(), events, user: 0 }
    }

    /// Caches the keys, and gives the milliseconds from sending the statement until it returns, and until they are all
    /// gone. It stops waiting once none has gone for `PATIENCE`.
    pub fn time(&mut self, statement: &str, keys: &[String]) -> (f64, f64) {
        let mut events = self.events.as_pubsub();
        for key in keys {
            events.subscribe(format!("__keyspace@0__:{key}")).unwrap();
            command(("SET", key, OLD)).exec(&mut *self.cache).unwrap();
        }
        let began = Instant::now();
        self.session.sql(statement);
        let returned = began.elapsed();
        if let Err(error) = keys.iter().try_for_each(|_| events.get_message().map(drop)) {
            assert!(error.is_timeout(), "{error}");
        }
        (milliseconds(returned), milliseconds(began.elapsed()))
    }

    /// Times a change of the next user, whose rule is a plain key.
    pub fn once(&mut self) -> (f64, f64) {
        self.user = self.user % USERS + 1;
        let id = self.user;
        self.time(&format!("UPDATE users SET k = k + 1 WHERE id = {id}"), &[format!("user:{id}")])
    }

    /// Both times of each change of a user, at about 300 a second.
    fn until(&mut self, mut is_over: impl FnMut() -> bool) -> (Vec<f64>, Vec<f64>) {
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

    /// Runs `work`, and returns its result with the times that users' keys took to go meanwhile.
    pub fn beside<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> (T, Vec<f64>) {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            let (_, gone) = self.until(|| work.is_finished());
            (work.join().unwrap(), gone)
        })
    }
}

/// Runs `work`, and returns its result with the milliseconds of another client's GETs meanwhile.
pub fn beside_a_reader<T: Send>(cache: &Cache, work: impl FnOnce() -> T + Send) -> (T, Vec<f64>) {
    let (mut connection, get, mut samples) = (cache.connect().unwrap(), command(("GET", "session:1")), Vec::new());
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while samples.is_empty() || !work.is_finished() {
            sleep_ms(1);
            let began = Instant::now();
            get.exec(&mut *connection).unwrap();
            samples.push(milliseconds(began.elapsed()));
        }
        (work.join().unwrap(), samples)
    })
}
