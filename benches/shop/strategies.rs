//! The first table: each way of keeping the cache in step, under the same requests, with and without crashes.

use std::time::Duration;

use fastrand::Rng;

use crate::application::{DELAY, Design, Reader, Writer};
use crate::chart::Bars;
use crate::figures::{grouped, milliseconds, print_head, print_row};
use crate::shop::{PRODUCTS, Shop};
use crate::staleness::Staleness;
use crate::traffic::{Action, Request, arrivals, merged, popular};

const READS_PER_SECOND: u32 = 4000;
const WRITES_PER_SECOND: u32 = 100;
const CRASHES: f64 = 0.02;
const SLOW: f64 = 0.05;
/// These outlast the delay, which no second delete can mend.
const VERY_SLOW: f64 = 0.005;

const STRATEGIES: [(&str, Writer, Reader); 7] = [
    ("Update the cache, then MySQL", Writer::SetThenCommit, Reader::Plain),
    ("Update MySQL, then the cache", Writer::CommitThenSet, Reader::Plain),
    ("Delete, then write", Writer::DeleteThenCommit, Reader::Plain),
    ("Write, then delete", Writer::CommitThenDelete, Reader::Plain),
    ("Delayed double delete", Writer::DoubleDelete, Reader::Plain),
    ("unstale", Writer::CommitOnly, Reader::Plain),
    ("unstale with leases", Writer::CommitOnly, Reader::Leased),
];

fn requests(time: Duration, seed: u64) -> Vec<Request> {
    let rng = &mut Rng::with_seed(seed);
    let reads = arrivals(rng, READS_PER_SECOND, time, |rng| {
        let stall = match rng.f64() {
            luck if luck < VERY_SLOW => DELAY.mul_f64(1.5),
            luck if luck < VERY_SLOW + SLOW => Duration::from_millis(rng.u64(10..=200)),
            _ => Duration::ZERO,
        };
        (popular(rng, PRODUCTS), Action::Read { stall })
    });
    let write = |rng: &mut Rng| (popular(rng, PRODUCTS), Action::Write { is_doomed: rng.f64() < CRASHES });
    merged(reads, arrivals(rng, WRITES_PER_SECOND, time, write))
}

struct Outcome {
    stale_per_million: f64,
    /// Stale reads, the longest staleness, and keys left stale.
    staleness: [String; 3],
    /// Queries per second, and the time of a read.
    cost: [String; 2],
}

fn run(shop: &mut Shop, design: Design, requests: &[Request], kills_daemon: bool) -> Outcome {
    shop.reset();
    shop.cache_all();
    let start = || shop.daemon("product:{id}".into()).started();
    let mut daemon = (design.writer == Writer::CommitOnly).then(start);
    let _standby = kills_daemon.then(start);
    let time = requests[requests.len() - 1].at;
    let (history, load) = shop.play(
        design,
        requests,
        || {},
        |_| {
            if let Some(daemon) = daemon.as_mut().filter(|_| kills_daemon) {
                std::thread::sleep(time / 4);
                daemon.kill();
                daemon.spawn();
            }
        },
    );
    // The application's own second deletes are over by now.
    daemon.inspect(|daemon| daemon.settle());
    let (Staleness { per_million, longest }, left) = (Staleness::of(&history), shop.stale_keys());
    let longest = match milliseconds(longest) {
        longest if longest < 10.0 => format!("{longest:.1} ms"),
        longest => format!("{} ms", grouped(longest)),
    };
    Outcome {
        stale_per_million: per_million,
        staleness: [grouped(per_million), if left > 0 { format!("≥ {longest}") } else { longest }, left.to_string()],
        cost: [grouped(load.queries as f64 / time.as_secs_f64()), history.read_p99()],
    }
}

pub fn compare(shop: &mut Shop, time: Duration, seed: u64) -> Vec<Bars> {
    let requests = requests(time, seed);
    let count = |wanted: fn(&Action) -> bool| grouped(requests.iter().filter(|it| wanted(&it.action)).count() as f64);
    println!(
        "Each run: {} reads and {} writes in {time:?}, over {} products. Of the readers that miss, {}% stall for 10 to \
         200 ms before they store the value, and {}% for 1.5 s. With crashes, {} writers die before their last step. \
         A key left stale stays so until it is written again or expires, hence ≥.",
        count(|action| matches!(action, Action::Read { .. })),
        count(|action| matches!(action, Action::Write { .. })),
        grouped(PRODUCTS as f64),
        100.0 * SLOW,
        100.0 * VERY_SLOW,
        count(|action| matches!(action, Action::Write { is_doomed: true })),
    );
    let calm = ["Strategy", "Stale reads per million", "Longest staleness", "Keys left stale"];
    let crashing = ["With crashes: stale reads per million", "Longest staleness", "Keys left stale"];
    print_head(&[&calm[..], &crashing, &["MySQL queries/s", "Read p99"]].concat(), 1);

    let mut bars = Vec::new();
    for (name, writer, reader) in STRATEGIES {
        let design = |has_crashes| Design { reader, writer, has_crashes, ..Design::default() };
        let [calm, crashing] = [false, true].map(|has_crashes| run(shop, design(has_crashes), &requests, false));
        print_row(&[&[name.into()][..], &calm.staleness, &crashing.staleness, &calm.cost].concat());
        bars.push(Bars { name, values: [calm.stale_per_million, crashing.stale_per_million] });
    }
    // A dying writer cannot hurt the daemon, so it is only fair that the daemon dies too. This gets no bar: one
    // outage's share of the reads depends on the length of the run.
    let name = "unstale with a standby, killed once";
    let killed = run(shop, Design { has_crashes: true, ..Design::default() }, &requests, true);
    print_row(&[&[name, "", "", ""].map(String::from)[..], &killed.staleness, &killed.cost].concat());
    bars
}
