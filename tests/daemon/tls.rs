//! TLS to both servers, with certificates really verified where the URL asks for that.

use crate::rig::{Authority, Daemon, Flavour, Port, Redis, wait};
use crate::users;

const RIGHT_NAME: &str = "IP:127.0.0.1";
const WRONG_NAME: &str = "DNS:elsewhere.invalid";

/// Demands that the daemon does not get through to `target`, and says `why`. It may give up or go on trying.
#[track_caller]
fn is_kept_out(mut daemon: Daemon, target: &str, why: &str) {
    daemon.spawn();
    let retried = format!("unstale_retries_total{{target=\"{target}\"}} ");
    wait("it has tried", || {
        assert_ne!(daemon.get("/readyz").0, 200, "it got through");
        let page = daemon.get("/metrics").1;
        !daemon.is_running() || page.lines().any(|line| line.strip_prefix(&retried).is_some_and(|count| count != "0"))
    });
    wait(&format!("the log says {why:?}"), || daemon.log().to_lowercase().contains(why));
    assert!(if daemon.is_running() { daemon.get("/readyz").0 != 200 } else { daemon.exit_code() == Some(2) });
}

fn every_ssl_mode_means_what_it_does_in_the_mysql_client(flavour: Flavour) {
    let (authority, stranger) = (Authority::default(), Authority::default());
    let (right, wrong) = (authority.certificate(), stranger.certificate());
    for name in [RIGHT_NAME, WRONG_NAME] {
        let (certificate, key) = authority.issue(name);
        let mysql = users::private(flavour, &[&format!("--ssl-cert={certificate}"), &format!("--ssl-key={key}")]);
        mysql.sql("ALTER USER unstale REQUIRE SSL");
        for (query, refusal) in [
            (String::new(), None),
            ("?ssl-mode=preferred".into(), None),
            ("?ssl-mode=REQUIRED".into(), None),
            ("?ssl-mode=disabled".into(), Some("denied")),
            (format!("?ssl-mode=verify_ca&ssl-ca={right}"), None),
            (format!("?ssl-mode=verify_ca&ssl-ca={wrong}"), Some("certificate")),
            (format!("?ssl-mode=verify_identity&ssl-ca={right}"), (name == WRONG_NAME).then_some("certificate")),
            (format!("?ssl-mode=VERIFY_IDENTITY&ssl-ca={wrong}"), Some("certificate")),
            ("?ssl-mode=verify_identity".into(), Some("certificate")),
            // A CA without a mode means verify_ca.
            (format!("?ssl-ca={wrong}"), Some("certificate")),
        ] {
            println!("a certificate for {name}, and {query}");
            let cache = Redis::default();
            let daemon = users::daemon(&mysql, &cache).set("MYSQL_URL", mysql.url() + &query);
            match refusal {
                None => _ = users::is_served_by(&daemon.started()),
                Some(why) => is_kept_out(daemon, "mysql", why),
            }
        }
    }
}
on_flavours!(every_ssl_mode_means_what_it_does_in_the_mysql_client: mysql84, mariadb);

fn a_server_without_tls_serves_only_those_who_can_do_without(flavour: Flavour) {
    let off = if flavour == Flavour::Mariadb { "--skip-ssl" } else { "--tls-version=" };
    let mysql = users::private(flavour, &[off]);
    for mode in ["disabled", "preferred", "required"] {
        let cache = Redis::default();
        let daemon = users::daemon(&mysql, &cache).set("MYSQL_URL", format!("{}?ssl-mode={mode}", mysql.url()));
        match mode {
            "required" => is_kept_out(daemon, "mysql", "tls"),
            _ => _ = users::is_served_by(&daemon.started()),
        }
    }
}
on_flavours!(a_server_without_tls_serves_only_those_who_can_do_without: mysql84, mariadb);

#[test]
fn the_certificate_that_mysql84_makes_for_itself_is_good_enough_by_default() {
    let (mysql, cache) = (users::private(Flavour::Mysql84, &[]), Redis::default());
    mysql.sql("ALTER USER unstale REQUIRE SSL");
    users::is_served_by(&users::daemon(&mysql, &cache).started());
}

#[test]
fn redis_is_verified_against_a_private_ca() {
    let (mysql, authority, stranger) = (users::mysql(), Authority::default(), Authority::default());
    for name in [RIGHT_NAME, WRONG_NAME] {
        let ((certificate, key), claim) = (authority.issue(name), Port::claim());
        let port = claim.number.to_string();
        let cache = Redis::with(&[
            "--tls-port",
            &port,
            "--tls-cert-file",
            &certificate,
            "--tls-key-file",
            &key,
            "--tls-auth-clients",
            "no",
        ]);
        let with =
            |query: &str| users::daemon(&mysql, &cache).set("REDIS_URL", format!("rediss://127.0.0.1:{port}{query}"));
        is_kept_out(with(""), "redis", "certificate");
        is_kept_out(with(&format!("?ssl-ca={}", stranger.certificate())), "redis", "certificate");
        let trusting = with(&format!("?ssl-ca={}", authority.certificate()));
        match name {
            RIGHT_NAME => _ = users::is_served_by(&trusting.started()),
            _ => is_kept_out(trusting, "redis", "certificate"),
        }
    }
}

#[test]
fn a_version_1_certificate_is_named_as_the_cause() {
    let (authority, tls) = (Authority::default(), Port::claim());
    let ((certificate, key), ca) = (authority.issue_version_1(), authority.certificate());
    let mysql = users::private(Flavour::main(), &[&format!("--ssl-cert={certificate}"), &format!("--ssl-key={key}")]);
    let options =
        format!("--tls-port {} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no", tls.number);
    let cache = Redis::with(&options.split(' ').collect::<Vec<_>>());
    let redis_url = format!("rediss://127.0.0.1:{}", tls.number);
    for (setting, url) in [("MYSQL_URL", mysql.url()), ("REDIS_URL", redis_url)] {
        users::daemon(&mysql, &cache)
            .set(setting, format!("{url}?ssl-ca={ca}"))
            .refuses(&["version 1", "subjectAltName"]);
    }
}
