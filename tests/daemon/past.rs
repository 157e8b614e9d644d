//! The snapshot behind exact cascades: what it costs MySQL, and what happens without it. `tests/cases/past.toml` has the keys.

use crate::rig::{Daemon, Database, Flavour, Forwarder, MySql, Redis, sleep_ms, wait};
use crate::users;

const SHOP: &str = "
    CREATE TABLE buyers (id INT PRIMARY KEY); INSERT INTO buyers SELECT a.n * 1000 + b.n FROM rig.thousand a, rig.thousand b WHERE a.n < 2;
    CREATE TABLE orders (id INT PRIMARY KEY, buyer INT, FOREIGN KEY (buyer) REFERENCES buyers (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO orders SELECT id, id FROM buyers";
const ORDERS: &str = r#"{"orders": "order:{id}"}"#;

fn orders(ids: std::ops::Range<u32>) -> Vec<String> {
    ids.map(|id| format!("order:{id}")).collect()
}

/// The server caches this list for a tenth of a second after each look.
fn open_transactions(mysql: &Database) -> Vec<String> {
    sleep_ms(150);
    mysql.column("SELECT trx_id FROM information_schema.INNODB_TRX WHERE trx_is_read_only")
}

#[test]
fn there_is_a_snapshot_only_where_a_rule_needs_one() {
    let (mysql, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    let _by_primary_key = users::daemon(&mysql, &cache).started();
    wait("none is open", || open_transactions(&mysql).is_empty());
    let mut by_second_column = Daemon::new(&mysql, &cache, r#"{"users": "mail:{email}"}"#).started();
    wait("one is open", || !open_transactions(&mysql).is_empty());
    by_second_column.stop();
    wait("none is open", || open_transactions(&mysql).is_empty());
}

fn a_frozen_daemon_holds_up_no_ddl_and_its_snapshot_ends(flavour: Flavour) {
    let (mysql, cache) = (MySql::private(flavour, &[], SHOP), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, ORDERS).delay("off").started();
    mysql.sql("DELETE FROM buyers WHERE id = 1");
    daemon.sync();
    daemon.pause();
    mysql.sql("SET lock_wait_timeout = 8; ALTER TABLE orders COMMENT 'not held up'");
    wait("the server ends the snapshot", || open_transactions(&mysql).is_empty());

    cache.seed(orders(2..4));
    mysql.sql("DELETE FROM buyers WHERE id = 2");
    daemon.resume();
    cache.gone(["order:2"]);
    daemon.settle();
    cache.kept(["order:3"]);
}
on_flavours!(a_frozen_daemon_holds_up_no_ddl_and_its_snapshot_ends: mysql84, mariadb);

#[test]
fn a_snapshot_is_not_trusted_to_show_a_commit_that_was_logged_and_not_yet_visible() {
    let (mysql, cache) = (MySql::private(Flavour::main(), &[], SHOP), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, ORDERS).delay("off").started();
    mysql.hide_commits();
    let unproven = std::thread::scope(|scope| {
        cache.seed(["order:5000"]);
        scope.spawn(|| mysql.sql("INSERT INTO orders VALUES (5000, 1)"));
        cache.gone(["order:5000"]);
        // Long enough for several new snapshots.
        sleep_ms(1000);
        let unproven = daemon.metric(r#"unstale_deletes_total{pass="first"}"#);
        daemon.pause();
        mysql.reveal_commits();
        unproven
    });
    mysql.sql("DELETE FROM buyers WHERE id = 1");
    daemon.resume();
    daemon.settle();
    // The insert's key, and those of both children.
    assert_eq!(daemon.metric(r#"unstale_deletes_total{pass="first"}"#) - unproven, 3.0);
}

#[test]
fn without_a_snapshot_a_cascade_from_many_parents_spares_the_other_children() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), SHOP), Redis::default());
    let mut daemon = Daemon::new(&mysql, &cache, ORDERS).delay("30ms").started();
    daemon.stop();
    cache.seed(orders(0..2000));
    mysql.sql("UPDATE buyers SET id = -1 - id WHERE id < 1500");
    daemon.start();
    cache.gone(orders(0..1500));
    daemon.settle();
    cache.kept(orders(1500..2000));
}

#[test]
fn a_cascade_spares_the_keys_of_another_primary() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), SHOP), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, ORDERS).delay("30ms").started();
    // This server has no orders from 2000 on.
    cache.seed(orders(1990..2010));
    mysql.sql("DELETE FROM buyers WHERE id = 1990");
    cache.gone(["order:1990"]);
    daemon.settle();
    cache.kept(orders(1991..2010));
}

#[test]
fn a_cascades_sweep_waits_for_mysql() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), SHOP), Redis::default());
    let link = Forwarder::to(mysql.port);
    let mut daemon = Daemon::new(&mysql.via(link.port), &cache, ORDERS).delay("1s").started();
    daemon.stop();
    cache.seed(orders(0..100));
    mysql.sql("DELETE FROM buyers WHERE id = 1");
    daemon.start();
    cache.gone(["order:1"]);
    // The second pass comes while MySQL is away.
    link.cut();
    sleep_ms(2000);
    link.mend();
    daemon.settle();
    cache.kept(orders(2..100));
}

#[test]
fn other_keys_do_not_wait_for_the_past_but_sync_and_the_checkpoint_do() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), &format!("{SHOP}; {}", users::TABLE)), Redis::default());
    let mut daemon =
        Daemon::new(&mysql, &cache, r#"{"orders": "order:{id}", "users": "user:{id}"}"#).delay("off").started();
    daemon.pause();
    cache.seed(["order:1"]);
    mysql.sql("DELETE FROM buyers WHERE id = 1");
    let mut lock = mysql.session();
    lock.sql("LOCK TABLES orders WRITE");
    users::change_one(&mysql, &cache);
    daemon.resume();
    cache.gone(["user:1"]);
    let status = daemon.get("/sync?timeout=200ms").0;
    assert!(status == 504 || cache.present(["order:1"]).is_empty(), "/sync answers {status}");
    daemon.kill();
    drop(lock);
    daemon.start();
    cache.gone(["order:1"]);
}
