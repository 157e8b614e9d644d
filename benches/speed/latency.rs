//! How long one change takes: until its key is gone, and until `/sync` says so.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::Figures;
use crate::figures::{QueryCounter, milliseconds};
use crate::rig::{Daemon, PATIENCE, Redis, Session, sleep_ms, wait};
use crate::stage::{Server, Stage};
use crate::stopwatch::{Stopwatch, USERS_RULE, p50_and_p99, users_table};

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
