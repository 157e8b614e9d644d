//! The servers and the application's threads: plays a run's requests, and records all that happens.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::application::{Commit, Design, LIFETIME_MS, Scripts, Sent, Worker, key};
use crate::figures::{QueryCounter, milliseconds, quantile, sleep_until};
use crate::rig::{Daemon, Database, Flavour, MySql, Redis, command};
use crate::traffic::{Action, Request};

pub const PRODUCTS: u64 = 1000;
/// Enough that a request seldom waits for a thread, so that a slow answer does not thin out the traffic.
pub const WORKERS: usize = 200;
const WINDOW: Duration = Duration::from_millis(100);

pub struct Read {
    pub product: u64,
    pub price: Option<u64>,
    pub began: Instant,
    /// From when the request was due, and only if the reader is not one that stalls on purpose.
    latency: Option<Duration>,
}

pub struct Write {
    pub product: u64,
    /// No two writes of a run set the same price, and none sets the first one, 0.
    pub price: u64,
    pub began: Instant,
    pub commit: Option<Commit>,
}

#[derive(Default)]
pub struct History {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
}

impl History {
    pub fn read_p99(&self) -> String {
        format!("{:.1} ms", quantile(self.reads.iter().filter_map(|read| read.latency).map(milliseconds), 0.99))
    }
}

/// Statements that reached MySQL, other than the writers' transactions.
pub struct Load {
    pub queries: u64,
    pub by_daemon: u64,
    /// Per second, in the busiest window.
    pub peak: f64,
}

pub struct Shop {
    workers: Vec<Worker>,
    pub scripts: Scripts,
    pub mysql: MySql,
    pub cache: Redis,
}

impl Shop {
    pub fn open() -> Self {
        let setup = format!(
            "CREATE TABLE products (id BIGINT PRIMARY KEY, price BIGINT, version BIGINT, stock INT);
             INSERT INTO products SELECT n, 0, 0, 0 FROM {}",
            Database::numbers(PRODUCTS)
        );
        let (mysql, cache) = (MySql::private(Flavour::main(), &[], &setup), Redis::default());
        let program = Daemon::with_defaults(&mysql, &cache, "{}");
        let [get, fill, maybe] = ["get", "fill", "maybe"].map(|name| cache.ask(("SCRIPT", "LOAD", program.lua(name))));
        let scripts = Scripts { get, fill, maybe };
        let worker = |_| Worker { mysql: mysql.session(), cache: cache.connect().unwrap(), scripts: scripts.clone() };
        Self { workers: (0..WORKERS).map(worker).collect(), scripts, mysql, cache }
    }

    /// Every price is 0 again, and Redis is empty.
    pub fn reset(&self) {
        self.mysql.sql("UPDATE products SET price = 0, version = 0");
        self.cache.run("FLUSHALL");
    }

    pub fn cache_all(&self) {
        self.cache.ask_each::<()>((1..=PRODUCTS).map(|product| command(("SET", key(product), 0, "PX", LIFETIME_MS))));
    }

    /// A daemon, not yet started, with this rule for the products.
    pub fn daemon(&self, rule: serde_json::Value) -> Daemon {
        Daemon::with_defaults(&self.mysql, &self.cache, &serde_json::json!({"products": rule}).to_string())
    }

    /// How many keys hold a price other than MySQL's.
    pub fn stale_keys(&self) -> usize {
        let cached: Vec<Option<String>> = self.cache.ask(("MGET", (1..=PRODUCTS).map(key).collect::<Vec<_>>()));
        let prices = self.mysql.column("SELECT price FROM products ORDER BY id");
        cached.iter().zip(&prices).filter(|(cached, price)| cached.as_ref().is_some_and(|it| it != *price)).count()
    }

    /// Runs `prelude`, then the requests with `meanwhile` beside them. The load is that of all three.
    pub fn play(
        &mut self,
        design: Design,
        requests: &[Request],
        prelude: impl FnOnce(),
        meanwhile: impl FnOnce(&Sent),
    ) -> (History, Load) {
        let (sent, next, counter) = (&Sent::default(), &AtomicUsize::new(0), QueryCounter::start(&self.mysql));
        let mut deleter = self.cache.connect().unwrap();
        thread::scope(|scope| {
            let ((running, ended), (later, due)) = (mpsc::channel(), mpsc::channel());
            let meter = scope.spawn(move || meter(counter, sent, &ended));
            scope.spawn(move || {
                for (moment, product) in due {
                    sleep_until(moment);
                    command(("DEL", key(product))).exec(&mut *deleter).unwrap();
                }
            });
            prelude();
            // Leaves the threads time to start.
            let start = Instant::now() + WINDOW;
            let threads: Vec<_> = (self.workers.iter_mut().zip(std::iter::repeat(later)))
                .map(|(worker, later)| {
                    let turns = std::iter::repeat_with(move || next.fetch_add(1, Relaxed));
                    let queue = turns.map_while(move |turn| Some((requests.get(turn)?, turn as u64 + 1)));
                    scope.spawn(move || serve(worker, design, sent, queue, start, &later))
                })
                .collect();
            sleep_until(start);
            meanwhile(sent);
            let mut history = History::default();
            for part in threads.into_iter().map(|thread| thread.join().unwrap()) {
                history.reads.extend(part.reads);
                history.writes.extend(part.writes);
            }
            drop(running);
            (history, meter.join().unwrap())
        })
    }
}

fn serve<'a>(
    worker: &mut Worker,
    design: Design,
    sent: &Sent,
    queue: impl Iterator<Item = (&'a Request, u64)>,
    start: Instant,
    later: &mpsc::Sender<(Instant, u64)>,
) -> History {
    let mut history = History::default();
    for (&Request { at, product, action }, number) in queue {
        sleep_until(start + at);
        let began = Instant::now();
        match action {
            Action::Read { stall } => {
                let price = worker.read(&design, sent, product, stall);
                let latency = stall.is_zero().then(|| (start + at).elapsed());
                history.reads.push(Read { product, price, began, latency });
            }
            Action::Write { is_doomed } => {
                let commit =
                    worker.write(design.writer, sent, (product, number), is_doomed && design.has_crashes, later);
                history.writes.push(Write { product, price: number, began, commit });
            }
        }
    }
    history
}

fn meter(mut counter: QueryCounter, sent: &Sent, ended: &mpsc::Receiver<()>) -> Load {
    let (mut queries, mut since, mut peak) = (0, Instant::now(), 0.0_f64);
    loop {
        let is_over = ended.recv_timeout(WINDOW) != Err(RecvTimeoutError::Timeout);
        let so_far = counter.count().saturating_sub(sent.by_writers.load(Relaxed));
        peak = peak.max(so_far.saturating_sub(queries) as f64 / since.elapsed().max(WINDOW).as_secs_f64());
        (queries, since) = (so_far, Instant::now());
        if is_over {
            return Load { queries, by_daemon: queries - sent.by_readers.load(Relaxed), peak };
        }
    }
}
