//! The ways that a server lets an account in, and servers that say less or other than usual.

use crate::rig::{Database, Flavour, Forwarder, MySql, Redis};
use crate::users;

/// The account logs in with and without TLS, and a wrong password or name is a plain refusal.
fn logs_in(mysql: &Database, identified: &str) {
    mysql.sql(&format!(
        "CREATE USER other {identified}; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO other"
    ));
    for mode in ["preferred", "disabled"] {
        let cache = Redis::default();
        let with = |login: &str| {
            let url = format!("mysql://{login}@127.0.0.1:{}/app?ssl-mode={mode}", mysql.port);
            users::daemon(mysql, &cache).set("MYSQL_URL", url)
        };
        users::is_served_by(&with("other:a-secret-longer-than-the-nonce").started());
        for login in ["other:wrong", "other", "othre:x", "nobody:x", "app:x", "admin:x", "cache:x", "someone:x"] {
            with(login).refuses(&["UNSTALE_MYSQL_URL"]);
        }
    }
}

fn sha256_password(flavour: Flavour) {
    logs_in(&users::private(flavour, &[]), "IDENTIFIED WITH sha256_password BY 'a-secret-longer-than-the-nonce'");
}
on_flavours!(sha256_password: mysql80, mysql84);

#[test]
fn ed25519_on_mariadb() {
    let mysql = users::private(Flavour::Mariadb, &["--plugin-load-add=auth_ed25519"]);
    logs_in(&mysql, "IDENTIFIED VIA ed25519 USING PASSWORD('a-secret-longer-than-the-nonce')");
}

fn skip_show_database_hides_nothing(flavour: Flavour) {
    let (mysql, cache) = (users::private(flavour, &["--skip-show-database"]), Redis::default());
    users::is_served_by(&crate::rig::Daemon::new(&mysql, &cache, r#"{"ap*.user*": "user:{id}"}"#).started());
}
on_flavours!(skip_show_database_hides_nothing: mysql57, mysql84, mariadb);

#[test]
fn a_proxy_may_greet_for_mysql84_with_an_older_version() {
    let (mysql, cache) = (MySql::shared(Flavour::Mysql84, users::TABLE), Redis::default());
    let proxy = Forwarder::to(mysql.port);
    proxy.rewrite(b"\x0a8.4.", b"\x0a8.0.");
    users::is_served_by(&users::daemon(&mysql.via(proxy.port), &cache).started());
}

/// No MariaDB at hand has the option, so the question about it is turned into one about another that is `InnoDB`.
#[test]
fn a_mariadb_that_keeps_its_binlog_in_an_engine_is_refused() {
    let (mysql, cache) = (MySql::shared(Flavour::Mariadb, users::TABLE), Redis::default());
    let proxy = Forwarder::to(mysql.port);
    proxy.rewrite(b"('binlog_storage_engine')", b"('storage_engine'       )");
    let url = mysql.via(proxy.port).url() + "?ssl-mode=disabled";
    users::daemon(&mysql, &cache).set("MYSQL_URL", url).refuses(&["binlog_storage_engine is InnoDB", "Remove"]);
}
