//! Stands in for the binlog reader and the planner. Where it starts and goes on is decided by the engine's own code.

use std::sync::{Arc, LazyLock};

use unstale::engine::{Circumstances, Input, Join, Read, ReaderProgress, Rejoined, Resume, Started, StreamRequest};
use unstale::error::Error;
use unstale::model::{Commits, LogEnd, PackedValues, Point, Signatures, StartFrom};
use unstale::mysql::schema::Schema;
use unstale::plan::{Reason, RuleFit, Stretch, Work};
use unstale::rules::{Age, Invalidation};

use crate::daemon::Task;
use crate::mysql::TransactionId;
use crate::world::{Key, LOOKUP_RULE, MILLISECOND, REFRESH_RULE, RULES, World};

static SIGNATURES: LazyLock<Arc<Signatures>> = LazyLock::new(Arc::default);

pub struct Reader {
    /// An index into MySQL's logs.
    log: usize,
    /// Whole transactions read.
    count: usize,
    /// The next one's first row has been read.
    is_within: bool,
    log_end: LogEnd,
    offered: Option<LogEnd>,
    /// It has nothing to read, and no event that would wake it.
    is_idle: bool,
}

/// Each transaction also deletes a key that bears its id, by which a batch shows whose work it has.
pub fn transaction_of(key: &[u8]) -> Option<TransactionId> {
    Some(TransactionId::from_le_bytes(key.try_into().ok()?))
}

fn reader(world: &mut World, task: Task) -> &mut Reader {
    task.connection(world).reader.as_mut().unwrap()
}

pub fn start(world: &mut World, task: Task, resume: Resume) {
    let takes = world.random(0..200 * MILLISECOND);
    task.after(world, takes, move |world| {
        if let Err(error) = world.mysql.demand_up(world.now) {
            return task.tell(world, Input::Failed(error));
        }
        let log_end = world.mysql.log_end(world.instant());
        let circumstances = Circumstances {
            rules: &RULES,
            resume: &resume,
            start_from: &StartFrom::Sweep,
            lossless_failover: world.setup.lossless_failover,
            may_be_evicted: false,
            log_end: &log_end,
            replication: None,
        };
        let join = open(world, task, &circumstances.stream_request(), log_end.clone());
        let fit = RuleFit::of(&RULES, &Schema::default());
        let shapes = fit.shapes.clone();
        let sweeps = circumstances.sweeps(join);
        let started = Started { position: position(world, task), fit, shapes, signatures: Arc::default(), sweeps };
        task.tell(world, Input::Started(started.into()));
        read_more(world, task);
    });
}

fn open(world: &mut World, task: Task, request: &StreamRequest, log_end: LogEnd) -> Join {
    let (count, join) = world.mysql.open(request);
    if join == Join::ByGtids {
        world.seen.insert("a failover followed by GTIDs");
    }
    let log = world.mysql.logs.len() - 1;
    task.connection(world).reader =
        Some(Reader { log, count, is_within: false, log_end, offered: None, is_idle: false });
    join
}

fn position(world: &mut World, task: Task) -> ReaderProgress {
    let Reader { log, count, is_within, ref log_end, .. } = *reader(world, task);
    let (log_end, log_end_asked) = (log_end.point.clone(), log_end.asked);
    let log = &world.mysql.logs[log];
    let boundary = log.point(count);
    let commits = Commits {
        point: Point { offset: boundary.offset + u64::from(is_within), ..boundary.clone() },
        gtids: log.gtids(count + usize::from(is_within)).clone(),
        anonymous: u64::from(!world.setup.has_gtids),
    };
    let resume_at = world.mysql.position(log, count);
    ReaderProgress { commits, boundary, resume_at, log_end, log_end_asked, backlog_since: None }
}

pub fn read_more(world: &mut World, task: Task) {
    let latency = world.latency();
    task.after(world, latency, move |world| read(world, task));
}

/// For when a daemon's reader may have something new.
pub fn wake(world: &mut World, daemon: usize) {
    if let Some(task) = Task::of(world, daemon)
        && task.connection(world).reader.as_mut().is_some_and(|reader| std::mem::take(&mut reader.is_idle))
    {
        read_more(world, task);
    }
}

pub fn offer_log_end(world: &mut World, daemon: usize, log_end: &LogEnd) {
    if let Some(reader) = world.daemons[daemon].connection.as_mut().and_then(|it| it.reader.as_mut()) {
        reader.offered = Some(log_end.clone());
        wake(world, daemon);
    }
}

fn read(world: &mut World, task: Task) {
    let is_down = world.mysql.demand_up(world.now).is_err();
    let state = reader(world, task);
    let offered = state.offered.take().filter(|offered| offered.asked >= state.log_end.asked);
    // A replaced primary keeps the stream alive, so only the end of the log tells.
    if is_down || offered.as_ref().is_some_and(|offered| !offered.point.reaches(&state.log_end.point)) {
        return fail(world, task);
    }
    let has_new_log_end = offered.is_some();
    if let Some(offered) = offered {
        state.log_end = offered;
    }
    let before = position(world, task);
    let mut work = plan_some(world, task);
    let until = position(world, task).commits.point;
    let signatures = SIGNATURES.clone();
    work.set_origin(|rules| Stretch { from: before.resume_at, after: before.commits.point, until, signatures, rules });
    if work.is_empty() && !has_new_log_end {
        reader(world, task).is_idle = true;
        return;
    }
    let read = Read { work, position: position(world, task), signatures: Arc::default() };
    task.tell(world, Input::Read(read.into()));
}

fn plan_some(world: &mut World, task: Task) -> Work {
    let mut work = Work::default();
    for _ in 0..world.random(1..4) {
        let Reader { log, count, is_within, .. } = *reader(world, task);
        let Some(&id) = world.mysql.logs[log].history.get(count) else { break };
        let stops_within = !is_within && world.mysql.transactions[id].keys.len() > 1 && world.one_in(4);
        let transaction = &world.mysql.transactions[id];
        let rule = transaction.keys[0].rule;
        work.keys.push(rule, Invalidation::Delete { key: &id.to_le_bytes() });
        if transaction.is_truncate {
            work.sweep(rule, &RULES[rule], None, Reason::Ddl);
        } else {
            let end = if stops_within { 1 } else { transaction.keys.len() };
            for key in &transaction.keys[usize::from(is_within)..end] {
                plan_row(*key, &mut work);
            }
        }
        let state = reader(world, task);
        state.is_within = stops_within;
        if stops_within {
            world.seen.insert("a part of a transaction");
            break;
        }
        state.count += 1;
    }
    work
}

/// The keys of the stretch's rows, if MySQL still has that part of its log.
pub fn read_again(world: &World, stretch: &Stretch) -> Option<Vec<Key>> {
    let (first, join) = world.mysql.open(&StreamRequest { position: stretch.from.clone(), join: Join::SameLog });
    let log = world.mysql.log();
    let within = (first..log.history.len()).take_while(|count| !log.point(*count).reaches(&stretch.until));
    let transactions = within.map(|count| &world.mysql.transactions[log.history[count]]);
    let keys = transactions.filter(|it| !it.is_truncate).flat_map(|it| it.keys.iter().copied());
    (join == Join::SameLog).then(|| keys.collect())
}

fn plan_row(row: Key, work: &mut Work) {
    let rule = row.rule;
    let key = &row.bytes();
    match rule {
        LOOKUP_RULE => work.queries.push(rule, Invalidation::LookUp { inputs: PackedValues(key), age: Age::New }),
        REFRESH_RULE => work.queries.push(rule, Invalidation::Refresh { key, parameters: PackedValues(&[]) }),
        _ => work.keys.push(rule, Invalidation::Delete { key }),
    }
}

fn fail(world: &mut World, task: Task) {
    task.tell(world, Input::StreamFailed(Error::mysql("the stream broke")));
    let pause = world.random(0..500 * MILLISECOND);
    if world.daemons[task.daemon].connection.is_some() {
        task.after(world, pause, move |world| reconnect(world, task));
    }
}

fn reconnect(world: &mut World, task: Task) {
    if world.mysql.demand_up(world.now).is_err() {
        return fail(world, task);
    }
    let log_end = world.mysql.log_end(world.instant());
    let ReaderProgress { resume_at, commits, .. } = position(world, task);
    let request = StreamRequest::going_on(&resume_at, &commits.gtids, &log_end, world.setup.lossless_failover);
    let join = open(world, task, &request, log_end);
    let rejoined = Rejoined { join, position: position(world, task), signatures: Arc::default() };
    task.tell(world, Input::Rejoined(rejoined.into()));
    read_more(world, task);
}
