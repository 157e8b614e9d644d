//! Asks the primary and each read replica which of the commits that wait in the ledger its readers can see.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::ledger::Question;
use super::session::Session;
use crate::error::{Error, Result};
use crate::mysql::{Connection, Endpoint};
use crate::observe::{METRICS, Pulse};
use crate::patience::{Backoff, Pace};

/// One probe covers all commits read before it, so under load more of them would only be load.
const PRIMARY_PROBES_PER_SECOND: u32 = 1000;
const REPLICA_PROBES_PER_SECOND: u32 = 200;
/// An idle replica is asked this often, so that its metric is true.
const REPLICA_CHECK: Duration = Duration::from_secs(1);
/// A connection that has been idle for this long is tested before a commit has to wait on it.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Probes may keep a server at work for this many microseconds of each second.
const SERVER_MICROS_PER_SECOND: u32 = 100_000;
/// A probe's cost is the least among this many, since the others also met a busy network or processor.
const COST_WINDOW: usize = 8;

/// Keeps probes to their share of a server's time, however costly each is there.
struct ProbeBudget {
    pace: Pace,
    round_trip: Duration,
    recent: VecDeque<Duration>,
}

impl ProbeBudget {
    async fn measure(connection: &mut Connection) -> Result<Self> {
        let began = Instant::now();
        connection.run("DO 0").await?;
        Ok(Self::new(began.elapsed()))
    }

    fn new(round_trip: Duration) -> Self {
        Self { pace: Pace::new(SERVER_MICROS_PER_SECOND), round_trip, recent: VecDeque::new() }
    }

    fn record(&mut self, took: Duration) {
        if self.recent.len() == COST_WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(took);
    }

    async fn wait(&self) {
        let cost = self.recent.iter().min().map_or(Duration::ZERO, |least| least.saturating_sub(self.round_trip));
        self.pace.take(cost.as_micros() as usize).await;
    }
}

pub async fn prove(session: Arc<Session>, source: usize, endpoint: Endpoint) -> Result<()> {
    let (pulse, mut backoff) = (Pulse::new("visibility probe"), Backoff::default());
    let up = (source > 0).then(|| METRICS.replica_up.with_label_values(&[&endpoint.host_and_port]));
    loop {
        let answered = || {
            backoff.reset();
            up.iter().for_each(|up| up.set(1));
        };
        let Err(error) = ask(&session, source, &endpoint, &pulse, answered).await;
        up.iter().for_each(|up| up.set(0));
        pulse.beat(Instant::now());
        backoff
            .after(&if source > 0 {
                Error::mysql(format!("replica {}: {error}", endpoint.host_and_port))
            } else {
                error
            })
            .await;
    }
}

async fn ask(
    session: &Session,
    source: usize,
    endpoint: &Endpoint,
    pulse: &Pulse,
    mut answered: impl FnMut(),
) -> Result<std::convert::Infallible> {
    let is_primary = source == 0;
    let (rate, idle) =
        if is_primary { (PRIMARY_PROBES_PER_SECOND, KEEP_ALIVE) } else { (REPLICA_PROBES_PER_SECOND, REPLICA_CHECK) };
    let (mut connection, pace, mut fruitless) = (Connection::open(endpoint).await?, Pace::new(rate), 0u32);
    let mut budget = ProbeBudget::measure(&mut connection).await?;
    loop {
        let open = timeout(idle, session.when(pulse, |ledger, _| ledger.unproven_since(source).ok_or(None))).await;
        pace.take(1).await;
        budget.wait().await;
        let primary = session.invalidator.queries.server.lock().clone().unwrap_or(connection.server.clone());
        let question = open.ok().and_then(|_| session.ledger.lock().question(source));
        let Some(Question { mut sight, oldest, newest, head, era }) = question else {
            if is_primary {
                connection.run("DO 0").await?
            } else {
                drop(connection.applied(&primary).await?)
            }
            answered();
            continue;
        };
        let began = Instant::now();
        if !is_primary {
            sight = connection.applied(&primary).await?;
        } else if connection.server.id == newest.point.server {
            connection.look(&mut sight, &oldest, &newest, &head).await?;
        } else {
            return Err(Error::mysql("another server answers at the address"));
        }
        budget.record(began.elapsed());
        sight.pass_renamed_log(&oldest.point, &head);
        answered();
        let proved = session.update(|ledger| ledger.answer(source, era, sight, Instant::now()));
        fruitless = if proved { 0 } else { fruitless + 1 };
        // A commit usually shows within microseconds. One that does not is waiting for a disk or a replica.
        if fruitless > 3 {
            sleep(Duration::from_millis(u64::from(fruitless / 4).min(100))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many probes fit into ten seconds.
    async fn probes(round_trip: Duration, cost: Duration) -> u32 {
        let (mut budget, began, mut count) = (ProbeBudget::new(round_trip), Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(10) {
            budget.wait().await;
            sleep(round_trip + cost).await;
            budget.record(round_trip + cost);
            count += 1;
        }
        count
    }

    #[tokio::test(start_paused = true)]
    async fn costly_probes_take_a_tenth_of_the_time_and_distant_ones_are_not_held_back() {
        let milliseconds = Duration::from_millis;
        assert!((200..205).contains(&probes(milliseconds(1), milliseconds(5)).await));
        assert_eq!(probes(milliseconds(20), Duration::ZERO).await, 500);
    }
}
