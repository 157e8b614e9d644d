//! One daemon for several caches.

use serde_json::Value;

use crate::commands::ends;
use crate::rig::{Redis, Scratch, sleep_ms, wait};
use crate::users::{self, TOUCH};

#[test]
fn a_cache_that_is_down_holds_up_no_other_and_misses_nothing() {
    let ((mysql, near), mut far) = (users::servers(), Redis::durable());
    let urls = format!("{}\n {}", near.url(), far.url());
    let daemon = users::daemon(&mysql, &near).set("REDIS_URL", urls).delay("50ms").started();
    let [near_name, far_name] = [near.port(), far.port()].map(|port| format!("127.0.0.1:{port}/0"));
    far.seed(["user:1", "user:2"]);
    far.process.kill();
    users::change_one(&mysql, &near);
    near.gone(["user:1"]);
    daemon.shows(&format!("unstale_up{{target=\"redis\",cache=\"{far_name}\"}}"), |up| up == 0.0);
    assert!(daemon.get("/readyz").1.contains(&far_name));
    let syncs =
        [&format!("cache={near_name}"), "timeout=200ms", "cache=other"].map(|it| daemon.get(&format!("/sync?{it}")).0);
    assert_eq!(syncs, [200, 504, 400]);
    ends(&daemon, &["status"], 1, &[&near_name, &far_name, "Redis down"]);
    ends(&daemon, &["sweep", "--dry-run"], 1, &["user:2", &format!("failed on the cache {far_name}")]);
    far.start();
    far.gone(["user:1"]);
    daemon.settle();
    far.kept(["user:2"]);
    assert!(daemon.log().contains("Redis answers again"));
    assert_eq!(daemon.get("/metrics").1.matches("# TYPE unstale_deletes_total").count(), 1);
}

#[test]
fn commands_take_each_cache_in_turn() {
    let ((mysql, one), two) = (users::servers(), Redis::default());
    let daemon = users::daemon(&mysql, &one).set("REDIS_URL", format!("{},127.0.0.1:{}", one.url(), two.port()));
    [&one, &two].iter().for_each(|cache| cache.seed(["user:1"]));
    let reports: Value = serde_json::from_str(&daemon.command(&["check", "--json"]).stdout).unwrap();
    assert_eq!([&reports[0]["report"]["ok"], &reports[1]["report"]["ok"]], [true, true]);
    ends(&daemon, &["sweep", "--cache", "elsewhere"], 2, &[&format!("127.0.0.1:{}/0", two.port())]);
    ends(&daemon, &["sweep", "--cache", &format!("127.0.0.1:{}/0", two.port())], 0, &[]);
    two.gone(["user:1"]);
    one.kept(["user:1"]);
    ends(&daemon, &["sweep"], 0, &[]);
    one.gone(["user:1"]);
}

#[test]
fn two_databases_of_one_redis_are_two_caches() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).set("REDIS_URL", format!("{0}/0 {0}/5 {0}", cache.url())).started();
    let mut fifth = cache.connect().unwrap();
    redis::pipe().cmd("SELECT").arg(5).cmd("SET").arg("user:1").arg(1).exec(&mut *fifth).unwrap();
    users::is_served_by(&daemon);
    assert!(!redis::cmd("EXISTS").arg("user:1").query::<bool>(&mut *fifth).unwrap());
    assert_eq!(daemon.metric("unstale_active"), 2.0);
    daemon.stop();
}

#[test]
fn a_wrong_password_stops_the_start_but_not_a_daemon_that_runs() {
    let ((mysql, good), mut locked) = (users::servers(), Redis::default());
    let urls = format!("{} redis://nobody:s3cr3t@127.0.0.1:{}", good.url(), locked.port());
    let mut daemon = users::daemon(&mysql, &good).set("REDIS_URL", urls);
    daemon.refuses(&[&format!("cache 127.0.0.1:{}/0", locked.port()), "password"]);
    locked.process.kill();
    daemon.spawn();
    sleep_ms(5500);
    locked.start();
    wait("it says why", || daemon.get("/readyz").1.contains("password"));
    good.seed(["user:1"]);
    mysql.sql(TOUCH);
    good.gone(["user:1"]);
    locked.run(("ACL", "SETUSER", "nobody", &["on", ">s3cr3t", "~*", "&*", "+@all"]));
    daemon.ready();
}

#[test]
fn a_reordered_file_of_urls_leaves_each_cache_its_deletes() {
    let ((mysql, one), two, files) = (users::servers(), Redis::default(), Scratch::default());
    let write = |first: &Redis, second: &Redis| files.write("urls", format!("{}\n{}", first.url(), second.url()));
    let daemon = users::daemon(&mysql, &one).unset("REDIS_URL").set("REDIS_URL_FILE", write(&one, &two)).started();
    write(&two, &one);
    one.run(("CLIENT", "KILL", "TYPE", "normal"));
    users::is_served_by(&daemon);
}
