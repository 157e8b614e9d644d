//! `unstale why`, on a binlog in which every change is to the key's own table.

use crate::Figures;
use crate::figures::grouped;
use crate::finding_rules::run;
use crate::logs::Log;
use crate::rig::{Daemon, Process, Redis};
use crate::stage::{Server, Stage};

pub fn history(stage: &mut Stage) -> Figures {
    let measure = |(log, about): (Log, &str)| {
        let mysql = stage.fresh(Server::Plain, "");
        mysql.reset_binlog();
        let (written, cache, mut process) = (log.write(mysql, stage), Redis::default(), Process::new("unstale"));
        let daemon = Daemon::with_defaults(&mysql, &cache, r#"{"t": "row:{id}"}"#);
        let (time, peak) = run(&mut process, daemon.program().args(["why", &format!("row:{}", written.rows)]));
        assert!(process.stdout().contains("1 change since"), "{}", process.stdout());
        let what = format!("a binlog of {} changed rows, {about}", grouped(written.rows as f64));
        (what, format!("{:.1} s, {peak} MB", time.as_secs_f64()))
    };
    [(Log::Single, "one in each transaction"), (Log::Bulk, "1,000 in each")].map(measure).into()
}
