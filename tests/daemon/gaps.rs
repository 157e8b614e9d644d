//! Stretches of history that the log does not hold, commits that come late, and how a sweep goes about its work.

use crate::rig::{Daemon, Flavour, MySql, Redis, sleep_ms, wait};
use crate::users::{self, TOUCH};

#[test]
fn without_a_checkpoint_it_sweeps() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1", "user:session:a"]);
    let daemon = users::daemon(&mysql, &cache).unset("START_FROM").started();
    cache.gone(["user:1"]);
    daemon.settle();
    cache.kept(["user:session:a"]);
    assert_eq!(daemon.metric("unstale_swept_keys_total"), 1.0);
}

#[test]
fn starting_from_now_sweeps_nothing() {
    let (mysql, cache) = users::servers();
    users::change_one(&mysql, &cache);
    users::daemon(&mysql, &cache).delay("50ms").started().settle();
    cache.kept(["user:1", "user:2"]);
}

#[test]
fn an_added_rule_is_swept_and_the_others_resume() {
    let (mysql, cache) = users::servers();
    users::daemon(&mysql, &cache).started().stop();
    cache.seed(["mail:old@example.com"]);
    users::change_one(&mysql, &cache);
    let daemon =
        Daemon::new(&mysql, &cache, r#"{"users": ["mail:{email}", "user:{id}"]}"#).unset("START_FROM").started();
    cache.gone(["user:1", "mail:old@example.com"]);
    daemon.settle();
    cache.kept(["user:2"]);
}

#[test]
fn a_rule_that_was_left_out_for_a_while_misses_nothing() {
    let (mysql, cache) = users::servers();
    let both = || Daemon::new(&mysql, &cache, r#"{"users": ["user:{id}", "mail:{email}"]}"#).unset("START_FROM");
    let mut daemon = both().delay("50ms").started();
    daemon.settle();
    daemon.stop();
    cache.seed(["mail:u1@example.com"]);
    let mut fewer = users::daemon(&mysql, &cache).delay("50ms").started();
    users::is_served_by(&fewer);
    fewer.settle();
    fewer.stop();
    cache.kept(["mail:u1@example.com"]);
    let _daemon = both().started();
    cache.gone(["mail:u1@example.com"]);
}

fn sweeps_over_lost_logs(mysql: &MySql) {
    let (cache, filler) = (Redis::default(), "UPDATE users SET version = version + 1 WHERE id = 9");
    mysql.reset_binlog();
    mysql.sql(filler);
    let mut daemon = users::daemon(mysql, &cache).delay("50ms").started();
    let reset = || {
        // A file's creation time is kept to the second.
        sleep_ms(1100);
        // The new history has a transaction boundary at the very position of the checkpoint.
        mysql.reset_binlog();
        mysql.sql(&[filler; 2].join(";"));
    };
    for lose in [&reset as &dyn Fn(), &|| mysql.purge_binlog()] {
        daemon.stop();
        cache.seed(["user:1", "user:session:a"]);
        mysql.sql(TOUCH);
        lose();
        daemon.start();
        users::recovered("binlog lost", cache.gone(["user:1"]));
        daemon.settle();
        cache.kept(["user:session:a"]);
        users::is_served_by(&daemon);
        daemon.settle();
    }
}

fn a_reset_or_purged_binlog_is_swept_over(flavour: Flavour) {
    sweeps_over_lost_logs(&users::private(flavour, &[]));
}
on_flavours!(a_reset_or_purged_binlog_is_swept_over);

#[test]
fn a_lost_binlog_is_swept_over_with_gtids_on_mysql84() {
    sweeps_over_lost_logs(&users::private(Flavour::Mysql84, Flavour::Mysql84.gtid()));
}

fn a_binlog_reset_under_the_running_daemon_is_outlived(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, flavour.gtid()), Redis::default());
    let daemon = users::daemon(&mysql, &cache).started();
    daemon.fence();
    sleep_ms(1100);
    mysql.reset_binlog();
    users::change_one(&mysql, &cache);
    cache.gone(["user:1"]);
    daemon.settle();
    users::is_served_by(&daemon);
}
on_flavours!(a_binlog_reset_under_the_running_daemon_is_outlived: mysql57, mysql84);

fn a_damaged_event_is_swept_over(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, &[]), Redis::default());
    let mut daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    daemon.stop();
    cache.seed(["user:1"]);
    mysql.sql(TOUCH);
    let path = mysql.process.dir.path().join("data").join(mysql.position().0);
    mysql.sql("FLUSH BINARY LOGS");
    // Turns the id, which comes just before the email, from 1 into 3 in both images.
    let mut log = std::fs::read(&path).unwrap();
    let emails: Vec<_> = (0..log.len()).filter(|&at| log[at..].starts_with(b"u1@example.com")).collect();
    for at in &emails[emails.len() - 2..] {
        let id = log[..*at].iter().rposition(|&byte| byte == 1).unwrap();
        log[id] = 3;
    }
    std::fs::write(path, log).unwrap();
    daemon.start();
    cache.gone(["user:1"]);
    daemon.settle();
    users::is_served_by(&daemon);
}
on_flavours!(a_damaged_event_is_swept_over: mysql84, mariadb);

fn xa_is_invalidated_when_it_commits(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, users::TABLE), Redis::default());
    let mut daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    for restart in [false, true] {
        let mut session = mysql.session();
        session.sql(&format!("XA START 'x'; {TOUCH}; XA END 'x'; XA PREPARE 'x'"));
        daemon.fence();
        daemon.settle();
        if restart {
            daemon.stop();
            daemon.start();
            daemon.settle();
        }
        cache.seed(["user:1", "user:2"]);
        session.sql("XA COMMIT 'x'");
        cache.gone(["user:1"]);
        daemon.settle();
        if !restart {
            cache.kept(["user:2"]);
        }
    }
}
on_flavours!(xa_is_invalidated_when_it_commits);

fn load_data_as_a_statement_sweeps(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, &["--secure-file-priv="]), Redis::default());
    let file = mysql.process.dir.write("rows", "500\n");
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    cache.seed(["user:500"]);
    mysql.sql(&format!("SET binlog_format = STATEMENT; LOAD DATA INFILE '{file}' INTO TABLE users (id)"));
    cache.gone(["user:500"]);
    daemon.settle();
    users::is_served_by(&daemon);
}
on_flavours!(load_data_as_a_statement_sweeps: mysql84, mariadb);

fn the_case_of_table_names_is_the_servers_affair(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, &["--lower-case-table-names=1"]), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, r#"{"Users": "user:{id}"}"#).started();
    users::is_served_by(&daemon);
    mysql.sql("TRUNCATE APP.USERS");
    cache.gone(["user:2"]);
}
on_flavours!(the_case_of_table_names_is_the_servers_affair: mysql57, mariadb);

fn the_past_is_asked_only_where_the_server_hides_cascades(flavour: Flavour) {
    let orders = "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT,
                      FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
                  INSERT INTO orders VALUES (10, 1), (20, 2)";
    for (options, asks) in [(&[][..], false), (&["--innodb-native-foreign-keys=ON"], true)] {
        let (mysql, cache) = (users::private(flavour, options), Redis::default());
        mysql.sql(orders);
        let daemon = Daemon::new(&mysql, &cache, r#"{"orders": "order:{id}"}"#).delay("50ms").started();
        cache.seed(["order:10", "order:20"]);
        mysql.sql("DELETE FROM users WHERE id = 1");
        cache.gone(["order:10"]);
        daemon.settle();
        cache.kept(["order:20"]);
        assert_eq!(daemon.metric(r#"unstale_queries_total{kind="past"}"#) > 0.0, asks);
    }
}
on_flavours!(the_past_is_asked_only_where_the_server_hides_cascades: mysql96);

#[test]
fn accepted_rules_restart_though_the_server_now_logs_statements() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).started();
    daemon.stop();
    mysql.sql("SET GLOBAL binlog_format = STATEMENT");
    daemon.start();
    users::change_one(&mysql, &cache);
    cache.gone(["user:1"]);
    mysql.sql("SET GLOBAL binlog_format = ROW");
}

#[test]
fn a_rule_that_lost_its_column_shows_and_sweeps() {
    let (mysql, cache) = users::servers();
    let mut daemon = Daemon::new(&mysql, &cache, r#"{"users": "mail:{email}"}"#).delay("off").started();
    mysql.sql("ALTER TABLE users CHANGE email address VARCHAR(80)");
    for _before_and_after_a_restart in 0..2 {
        daemon.shows("unstale_rules_broken", |broken| broken == 1.0);
        daemon.settle();
        cache.seed(["mail:u1@example.com"]);
        mysql.sql(TOUCH);
        cache.gone(["mail:u1@example.com"]);
        daemon.stop();
        daemon.start();
    }
    mysql.sql("ALTER TABLE users CHANGE address email VARCHAR(80)");
    daemon.shows("unstale_rules_broken", |broken| broken == 0.0);
}

#[test]
fn a_sweep_is_paced_and_holds_up_no_exact_delete() {
    let ((mysql, cache), many) = (users::servers(), users::keys(1000..5000));
    let daemon = users::daemon(&mysql, &cache).set("SWEEP_RATE", 1000).started();
    cache.seed(&many);
    let began = std::time::Instant::now();
    mysql.sql("TRUNCATE users");
    daemon.fence();
    assert!(!cache.present(&many).is_empty(), "the exact delete waited for the sweep");
    assert!(daemon.metric("unstale_sweeps_pending") >= 1.0);
    daemon.sync();
    assert_eq!(cache.present(&many).len(), 0, "/sync did not wait for the sweep");
    assert!(began.elapsed().as_secs_f64() > 2.5, "4,000 keys went at more than 1,000 a second");
    assert!(daemon.metric("unstale_sweeps_total") >= 1.0);
}

#[test]
fn a_sweep_survives_a_crash_and_a_stop() {
    let ((mysql, cache), many) = (users::servers(), users::keys(1000..7000));
    let mut daemon = users::daemon(&mysql, &cache).set("SWEEP_RATE", 1000).delay("50ms").started();
    cache.seed(&many);
    mysql.sql("TRUNCATE users");
    daemon.fence();
    // Long enough for the checkpoint to pass the TRUNCATE.
    sleep_ms(1500);
    daemon.kill();
    let left = cache.present(&many).len();
    daemon.start();
    wait("the sweep goes on", || cache.present(&many).len() < left);
    daemon.stop();
    assert!(!cache.present(&many).is_empty(), "the sweep was to be cut short");
    let _daemon = daemon.unset("SWEEP_RATE").started();
    cache.gone(&many);
}

#[test]
fn a_sweep_has_a_second_pass() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).delay("2s").started();
    cache.seed(["user:1"]);
    mysql.sql("TRUNCATE users");
    cache.gone(["user:1"]);
    daemon.sync();
    cache.seed(["user:1"]);
    cache.gone(["user:1"]);
}

#[test]
fn a_rule_that_fits_the_daemons_own_keys_leaves_them_alone() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": "un{email|any}"}"#).delay("50ms").started();
    cache.seed(["unread"]);
    mysql.sql("TRUNCATE users");
    cache.gone(["unread"]);
    daemon.settle();
    assert_eq!(daemon.metric("unstale_swept_keys_total"), 1.0);
}
