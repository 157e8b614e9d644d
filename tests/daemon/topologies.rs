//! Redis set-ups in which the daemon must find every server that holds keys, or say that it cannot.

use crate::rig::{Authority, Cluster, Port, Redis, Sentinel, wait};
use crate::users;

#[test]
fn hosts_that_are_not_one_cluster_each_get_the_deletes() {
    let ((mysql, alone), other, cluster) = (users::servers(), Redis::default(), Cluster::default());
    let with = |one: u16, two: u16| {
        users::daemon(&mysql, &cluster).set("REDIS_URL", format!("redis://127.0.0.1:{one},127.0.0.1:{two}"))
    };
    for (one, two) in [(&*alone, &*other), (&*cluster, &*alone)] {
        let _daemon = with(one.port(), two.port()).started();
        two.seed(["user:1"]);
        users::change_one(&mysql, one);
        one.gone(["user:1"]);
        two.gone(["user:1"]);
    }
    users::is_served_by(&with(cluster.nodes[0].port(), cluster.nodes[1].port()).started());
}

#[test]
fn a_failover_is_followed_while_a_replica_still_resyncs() {
    let (mysql, group, slow) = (users::mysql(), Sentinel::default(), Redis::with(&["--replica-priority", "0"]));
    slow.follow(group.master.port());
    group.sentinel.run(("SENTINEL", "RESET", "main"));
    wait("Sentinel knows both replicas", || {
        let known: Vec<Vec<String>> = group.sentinel.ask(("SENTINEL", "REPLICAS", "main"));
        known.concat().windows(2).filter(|pair| pair == &["master-link-status", "ok"]).count() == 2
    });
    let _daemon = users::daemon(&mysql, &group.master).set("REDIS_URL", group.url()).started();
    for server in [&group.master, &group.replica] {
        server.run(("CONFIG", "SET", "repl-diskless-sync-delay", 600));
    }
    slow.run(("REPLICAOF", "NO", "ONE"));
    slow.seed(["diverged"]);
    slow.run(("REPLICAOF", "127.0.0.1", group.master.port()));
    group.sentinel.run(("SENTINEL", "FAILOVER", "main"));
    wait("the replica is promoted", || {
        group.sentinel.ask::<(String, u16)>(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")).1 == group.replica.port()
    });
    users::change_one(&mysql, &group.replica);
    group.replica.gone(["user:1"]);
    assert!(
        group.sentinel.ask::<Vec<String>>(("SENTINEL", "MASTER", "main")).concat().contains("failover_in_progress")
    );
}

#[test]
fn a_sentinel_may_have_a_user_of_its_own() {
    let (mysql, group) = (users::mysql(), Sentinel::default());
    group.sentinel.run(("ACL", "SETUSER", "finder", "on", ">a+b@c&s3cr3t=", "+@all", "&*"));
    group.sentinel.run(("ACL", "SETUSER", "default", "off"));
    let with = |password| {
        let url = format!("{}?sentinel-username=finder&sentinel-password={password}", group.url());
        users::daemon(&mysql, &group.master).set("REDIS_URL", url)
    };
    with("a&s3cr3t").refuses(&["sentinel-password"]);
    users::is_served_by(&with("a+b@c&s3cr3t=").started());
}

#[test]
fn a_clusters_host_names_may_be_mere_metadata() {
    let (mysql, cluster) = (users::mysql(), Cluster::default());
    // It leads to a loopback address on which nothing listens.
    for node in &cluster.nodes {
        node.run(("CONFIG", "SET", "cluster-announce-hostname", "127.0.0.9"));
    }
    wait("the names are known", || {
        cluster.nodes[0].ask::<String>(("CLUSTER", "NODES")).matches("127.0.0.9").count() == 3
    });
    users::is_served_by(&users::daemon(&mysql, &cluster).started());
}

#[test]
fn a_tls_cluster_may_announce_addresses_that_its_certificate_does_not_list() {
    let (mysql, authority, [tls, bus]) = (users::mysql(), Authority::default(), [(); 2].map(|()| Port::claim()));
    let ((certificate, key), port) = (authority.issue("DNS:localhost"), tls.number);
    let options = format!(
        "--cluster-enabled yes --cluster-port {} --cluster-announce-ip 127.0.0.1 --tls-port {port} --tls-auth-clients no \
         --tls-cert-file {certificate} --tls-key-file {key}",
        bus.number
    );
    let node = Redis::with(&options.split(' ').collect::<Vec<_>>());
    node.run(("CLUSTER", "ADDSLOTSRANGE", 0, 16383));
    wait("it serves", || node.ask::<String>(("CLUSTER", "INFO")).contains("cluster_state:ok"));
    let url = format!("rediss://localhost:{port}?ssl-ca={}", authority.certificate());
    users::is_served_by(&users::daemon(&mysql, &node).set("REDIS_URL", url).started());
}
