//! Changes that reach no binlog. Each is refused, made good by a sweep, or shown.

use crate::commands::ends;
use crate::rig::{Daemon, Database, Flavour, MySql, Redis, sleep_ms, wait};
use crate::users::{self, TOUCH};

const NO_LOG_OF_REPLICATION: &[&str] = &["--log-slave-updates=OFF"];
const TWO_TABLES: &str = r#"{"users": "user:{id}", "posts*": "{@table}:{id}"}"#;
const POSTS: &str = "CREATE TABLE posts (id INT PRIMARY KEY, v INT); INSERT INTO posts VALUES (1, 0)";

fn follow_from_now(replica: &Database, source: &Database) {
    let (file, offset) = source.position();
    replica.replication(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root',
         SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}; START REPLICA",
        source.port
    ));
}

fn restore_users(mysql: &Database) {
    // Creation times count in seconds.
    sleep_ms(1100);
    mysql.sql(&format!("SET sql_log_bin = 0; DROP TABLE users; {}", users::TABLE));
}

fn a_writable_replica_that_does_not_log_is_not_ready_and_is_swept_once_promoted(flavour: Flavour) {
    let (primary, replica) = (users::private(flavour, &[]), users::private(flavour, NO_LOG_OF_REPLICATION));
    let cache = Redis::default();
    let mut daemon = users::daemon(&replica, &cache).delay("50ms").started();
    follow_from_now(&replica, &primary);
    wait("it is not ready", || daemon.get("/readyz").1.contains("log_slave_updates"));
    ends(&daemon, &["check"], 1, &["log_slave_updates"]);
    users::change_one(&primary, &cache);
    replica.catch_up(&primary);

    // The sweep that is owed outlives the daemon.
    wait("the checkpoint knows", || {
        cache.ask::<Vec<String>>(("HVALS", &cache.keys("*checkpoint")[0])).concat().contains("running")
    });
    daemon.kill();
    replica.promote();
    daemon.start();
    cache.gone(["user:1"]);
}
on_flavours!(a_writable_replica_that_does_not_log_is_not_ready_and_is_swept_once_promoted: mysql57, mysql84, mariadb);

fn replication_that_ran_only_while_the_daemon_was_stopped_is_swept_for(flavour: Flavour) {
    let primary = users::private(flavour, flavour.gtid());
    let (replica, cache) =
        (users::private(flavour, &[NO_LOG_OF_REPLICATION, flavour.gtid()].concat()), Redis::default());
    let mut daemon = users::daemon(&replica, &cache).delay("50ms").started();
    daemon.stop();
    follow_from_now(&replica, &primary);
    users::change_one(&primary, &cache);
    replica.catch_up(&primary);
    replica.promote();
    daemon.start();
    cache.gone(["user:1"]);

    daemon.settle();
    daemon.stop();
    daemon.start();
    users::is_served_by(&daemon);
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
}
on_flavours!(replication_that_ran_only_while_the_daemon_was_stopped_is_swept_for: mysql57, mariadb);

fn tables_that_are_restored_made_or_emptied_outside_the_log_are_swept(flavour: Flavour) {
    let setup = format!(
        "{}; {POSTS}; CREATE TABLE posts_old SELECT * FROM posts;
         CREATE TABLE posts_live (id INT AUTO_INCREMENT PRIMARY KEY) SELECT n + 1 AS id FROM rig.thousand",
        users::TABLE
    );
    let (mysql, cache) = (MySql::shared(flavour, &setup), Redis::default());
    let _daemon = Daemon::new(&mysql, &cache, TWO_TABLES).delay("50ms").started();
    cache.seed(["user:1", "posts:1", "posts_old:1", "posts_new:1", "posts_live:500"]);
    mysql.sql("SET sql_log_bin = 0; TRUNCATE posts_live; SET sql_log_bin = 1; INSERT INTO posts_live VALUES ()");
    restore_users(&mysql);
    mysql.sql("SET sql_log_bin = 0; TRUNCATE posts_old; CREATE TABLE posts_new SELECT * FROM posts");
    cache.gone(["user:1", "posts_old:1", "posts_new:1", "posts_live:500"]);
    cache.kept(["posts:1"]);
}
on_flavours!(tables_that_are_restored_made_or_emptied_outside_the_log_are_swept);

fn a_restore_while_the_daemon_is_stopped_is_swept_and_logged_ddl_is_not(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, &format!("{}; {POSTS}", users::TABLE)), Redis::default());
    let mut daemon = Daemon::new(&mysql, &cache, TWO_TABLES).delay("50ms").started();
    daemon.stop();
    cache.seed(["user:1", "posts:1", "posts_new:1"]);
    mysql.sql("CREATE INDEX i ON users (version); ALTER TABLE posts ADD INDEX (v); CREATE TABLE posts_new (id INT)");
    sleep_ms(2000);
    restore_users(&mysql);
    daemon.start();
    cache.gone(["user:1"]);
    daemon.settle();
    cache.kept(["posts:1", "posts_new:1"]);
}
on_flavours!(a_restore_while_the_daemon_is_stopped_is_swept_and_logged_ddl_is_not: mysql57, mysql84, mariadb);

fn what_the_log_explains_is_not_taken_for_unlogged(flavour: Flavour) {
    let setup = format!(
        "{}; {POSTS}; CREATE TABLE posts_child (id INT, post INT, FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE);
         INSERT INTO posts_child VALUES (1, 1); CREATE TABLE posts_cut SELECT 1 AS id; CREATE TABLE posts_log (id INT NOT NULL) ENGINE = CSV;
         CREATE TABLE posts_split (id INT) PARTITION BY HASH (id) PARTITIONS 2; CREATE TABLE sign (id INT)",
        users::TABLE
    );
    let (mysql, cache) = (MySql::shared(flavour, &setup), Redis::default());
    let rules = TWO_TABLES.replacen('{', r#"{"sign": "sign:{id}", "#, 1);
    let daemon = Daemon::new(&mysql, &cache, &rules).delay("50ms").started();
    sleep_ms(1100);
    mysql.sql(
        "OPTIMIZE TABLE users; ANALYZE TABLE users; CREATE INDEX i ON users (version); ALTER TABLE users FORCE;
         CREATE TRIGGER g BEFORE INSERT ON posts FOR EACH ROW SET NEW.v = 1; DELETE FROM posts; TRUNCATE posts_cut;
         INSERT INTO posts_log VALUES (1); INSERT INTO posts_split VALUES (1); CREATE TABLE posts_new (id INT); FLUSH TABLES",
    );
    daemon.settle();
    let keys = ["user:1", "posts:1", "posts_child:1", "posts_cut:1", "posts_log:1", "posts_split:1", "posts_new:1"];
    cache.seed(keys.into_iter().chain(["sign:1"]));
    // Its sweep shows that the tables have been compared.
    mysql.sql("SET sql_log_bin = 0; ALTER TABLE sign ADD v INT");
    cache.gone(["sign:1"]);
    daemon.settle();
    cache.kept(keys);
}
on_flavours!(what_the_log_explains_is_not_taken_for_unlogged);

#[test]
fn a_binlog_filter_is_named_and_ddl_that_it_drops_is_noticed() {
    let mysql = users::private(Flavour::main(), &["--binlog-do-db=app", "--binlog-do-db=rig"]);
    let cache = Redis::default();
    let daemon = users::daemon(&mysql, &cache).started();
    ends(&daemon, &["check"], 0, &["binlog_do_db=app,rig"]);
    assert!(daemon.log().contains("binlog_do_db"));
    cache.seed(["user:1"]);
    mysql.sql("USE app2; TRUNCATE app.users");
    cache.gone(["user:1"]);

    mysql.sql(
        "CREATE TABLE app2.users (id INT PRIMARY KEY);
         CREATE TABLE orders (id INT, user INT, FOREIGN KEY (user) REFERENCES app2.users (id) ON DELETE CASCADE)",
    );
    for rules in [r#"{"app*.users": "user:{id}"}"#, r#"{"orders": "order:{id}"}"#] {
        let daemon = Daemon::new(&mysql, &cache, rules);
        ends(&daemon, &["check"], 1, &["app2.users", "binlog_do_db"]);
        daemon.refuses(&["app2.users", "binlog_do_db"]);
    }
}

#[test]
fn a_filter_that_comes_later_breaks_its_rules_and_they_are_swept_when_it_goes() {
    let (mut mysql, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    mysql.process.stop();
    mysql.options.push("--binlog-ignore-db=app".into());
    mysql.start();
    daemon.shows("unstale_rules_broken", |broken| broken == 1.0);
    daemon.settle();
    users::change_one(&mysql, &cache);
    mysql.process.stop();
    mysql.options.pop();
    mysql.start();
    cache.gone(["user:1"]);
    daemon.shows("unstale_rules_broken", |broken| broken == 0.0);
}

fn a_restart_empties_a_memory_table(flavour: Flavour) {
    let mut mysql = MySql::private(flavour, &[], "CREATE TABLE t (id INT) ENGINE = MEMORY; INSERT INTO t VALUES (1)");
    let cache = Redis::default();
    let daemon = Daemon::new(&mysql, &cache, r#"{"t": "t:{id}"}"#).started();
    cache.seed(["t:1"]);
    mysql.sql("FLUSH BINARY LOGS");
    daemon.sync();
    cache.kept(["t:1"]);
    mysql.process.stop();
    mysql.start();
    cache.gone(["t:1"]);
    assert_eq!(daemon.metric(r#"unstale_sweeps_total{reason="restart"}"#), 1.0);
}
on_flavours!(a_restart_empties_a_memory_table: mysql57, mysql84, mariadb);

#[test]
fn a_mariadb_table_that_is_versioned_by_transaction_is_refused() {
    let setup = "CREATE TABLE t (id INT, a BIGINT UNSIGNED AS ROW START, b BIGINT UNSIGNED AS ROW END,
                 PERIOD FOR SYSTEM_TIME (a, b)) WITH SYSTEM VERSIONING";
    let (mysql, cache) = (MySql::shared(Flavour::Mariadb, setup), Redis::default());
    Daemon::new(&mysql, &cache, r#"{"t": "t:{id}"}"#).refuses(&["transaction id", "TIMESTAMP(6)"]);
}

#[test]
fn foreign_keys_that_cannot_be_read_break_the_rule_until_they_can() {
    let setup = "CREATE TABLE orders (id INT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE);
                 INSERT INTO orders VALUES (5, 1)";
    let (mysql, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    mysql.sql(setup);
    let mut daemon = Daemon::new(&mysql, &cache, r#"{"orders": "order:{id}"}"#).delay("50ms").started();
    daemon.stop();
    mysql.sql(
        "REVOKE SELECT ON *.* FROM unstale; GRANT SELECT ON rig.* TO unstale; GRANT SELECT (id, user) ON app.orders TO unstale",
    );
    daemon.start();
    assert_eq!(daemon.metric("unstale_rules_broken"), 1.0);
    daemon.settle();
    cache.seed(["order:5"]);
    mysql.sql(
        "DELETE FROM users WHERE id = 1; GRANT SELECT ON app.orders TO unstale; GRANT SELECT ON app.users TO unstale",
    );
    cache.gone(["order:5"]);
    daemon.shows("unstale_rules_broken", |broken| broken == 0.0);
}

fn a_log_that_is_renamed_while_the_daemon_is_behind_keeps_its_second_deletes(flavour: Flavour) {
    let (mut mysql, cache) = (users::private(flavour, &[]), Redis::default());
    let daemon = users::daemon(&mysql, &cache).delay("500ms").started();
    daemon.pause();
    users::change_one(&mysql, &cache);
    mysql.process.stop();
    mysql.options.extend(["--log-bin=archive".into(), "--log-bin-index=binlog.index".into()]);
    mysql.start();
    daemon.resume();
    cache.gone(["user:1"]);
    daemon.settle();
    users::write_back_after_first_delete(&daemon);
    cache.gone(["user:1"]);
}
on_flavours!(a_log_that_is_renamed_while_the_daemon_is_behind_keeps_its_second_deletes: mysql84, mariadb);

fn a_session_that_stays_anonymous_holds_up_neither_sync_nor_second_deletes(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, &[]), Redis::default());
    let daemon = users::daemon(&mysql, &cache).delay("300ms").started();
    let mut replay = mysql.session();
    replay.sql("SET gtid_next = ANONYMOUS");
    users::write_back_after_first_delete(&daemon);
    cache.gone(["user:1"]);

    // A commit that is really hidden is still waited for.
    mysql.hide_commits();
    let before = mysql.position();
    std::thread::scope(|scope| {
        scope.spawn(|| mysql.sql(TOUCH));
        wait("the commit is logged", || mysql.position() != before);
        let status = daemon.get("/sync?timeout=2500ms").0;
        mysql.reveal_commits();
        assert_eq!(status, 504);
    });
}
on_flavours!(a_session_that_stays_anonymous_holds_up_neither_sync_nor_second_deletes: mysql57, mysql84);
