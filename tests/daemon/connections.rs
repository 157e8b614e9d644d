//! Client certificates, Unix sockets, tokens in clear text, proxies, and Redis's replicas.

use crate::commands::ends;
use crate::rig::{Authority, Flavour, Port, Process, Redis, Scratch};
use crate::users;

fn client_certificates(flavour: Flavour) {
    let (authority, stranger, port) = (Authority::default(), Authority::default(), Port::claim());
    let (ca, (certificate, key)) = (authority.certificate(), authority.issue("IP:127.0.0.1"));
    let options = format!("--ssl-ca={ca} --ssl-cert={certificate} --ssl-key={key}");
    let mysql = users::private(flavour, &Vec::from_iter(options.split(' ')));
    mysql.sql("ALTER USER unstale REQUIRE X509");
    let options = format!(
        "--tls-port {} --tls-cert-file {certificate} --tls-key-file {key} --tls-ca-cert-file {ca}",
        port.number
    );
    let cache = Redis::with(&Vec::from_iter(options.split(' ')));
    let signed_by = |authority: &Authority| {
        let (certificate, key) = authority.issue("DNS:client");
        format!("&ssl-cert={certificate}&ssl-key={key}")
    };
    let with = |for_mysql: &str, for_redis: &str| {
        users::daemon(&mysql, &cache)
            .set("MYSQL_URL", format!("{}?ssl-ca={ca}{for_mysql}", mysql.url()))
            .set("REDIS_URL", format!("rediss://127.0.0.1:{}?ssl-ca={ca}{for_redis}", port.number))
    };
    let right = signed_by(&authority);
    with("", &right).refuses(&["UNSTALE_MYSQL_URL", "ssl-cert"]);
    with(&right, "").refuses(&["asks for a client certificate", "ssl-cert"]);
    with(&right, &signed_by(&stranger)).refuses(&["refuses the client certificate"]);
    with(&format!("&ssl-cert={certificate}"), &right).refuses(&["no private key"]);
    users::is_served_by(&with(&right, &right).started());
}
on_flavours!(client_certificates: mysql84, mariadb);

fn unix_sockets(flavour: Flavour) {
    let (mysql, files) = (users::private(flavour, &[]), Scratch::default());
    let (socket, path) = (mysql.value("SELECT @@socket"), files.path().join("redis").display().to_string());
    let cache = Redis::with(&["--unixsocket", &path]);
    cache.run(("ACL", "SETUSER", "me", &["on", ">a/b", "~*", "&*", "+@all"]));
    // The first login with this password is the one that sends it whole.
    mysql.sql("CREATE USER near@localhost IDENTIFIED BY 'pw'; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO near@localhost");
    let daemon = users::daemon(&mysql, &cache)
        .set("MYSQL_URL", format!("mysql://near:pw@localhost/app?socket={socket}"))
        .set("REDIS_URL", format!("unix://me:a%2Fb@{path}?db=0"))
        .set("WATCH_FOR", "5s")
        .started();
    users::write_back_after_first_delete(&daemon);
    cache.gone(["user:1"]);
    ends(&daemon, &["check"], 0, &[]);
}
on_flavours!(unix_sockets: mysql57, mysql84, mariadb);

/// Only this server comes with a plugin that takes a known token, and it has no TLS that is still spoken.
#[test]
fn a_token_in_clear_text_goes_over_a_socket_to_mysql57() {
    let (mysql, cache) =
        (users::private(Flavour::Mysql57, &["--plugin-load-add=auth_test_plugin.so"]), Redis::default());
    let token = "s3cr3t".repeat(150);
    mysql.sql(&format!(
        "CREATE USER iam IDENTIFIED WITH cleartext_plugin_server AS '{token}';
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO iam"
    ));
    let with = |token: &str, options: &str| {
        users::daemon(&mysql, &cache)
            .set("MYSQL_URL", format!("mysql://iam:{token}@127.0.0.1:{}/app?{options}", mysql.port))
    };
    with(&token, "").refuses(&["clear text", "verify_identity"]);
    let socket = format!("socket={}", mysql.value("SELECT @@socket"));
    with("wrong", &socket).refuses(&["denied"]);
    users::is_served_by(&with(&token, &socket).started());
}

/// PAM knows no such user, so its denial shows that the password was sent.
#[test]
fn a_pam_password_goes_only_to_a_verified_mariadb() {
    let (authority, cache) = (Authority::default(), Redis::default());
    let (certificate, key) = authority.issue("IP:127.0.0.1");
    for way in ["ON", "OFF"] {
        let options = format!(
            "--ssl-cert={certificate} --ssl-key={key} --plugin-load-add=auth_pam_v1 --pam-use-cleartext-plugin={way}"
        );
        let mysql = users::private(Flavour::Mariadb, &Vec::from_iter(options.split(' ')));
        mysql.sql("CREATE USER unstale_test_nobody IDENTIFIED VIA pam");
        let with = |options: &str| {
            let url = format!("mysql://unstale_test_nobody:s3cr3t@127.0.0.1:{}/app?{options}", mysql.port);
            users::daemon(&mysql, &cache).set("MYSQL_URL", url)
        };
        for mode in ["disabled", "preferred", "required"] {
            with(&format!("ssl-mode={mode}")).refuses(&["clear text", "verify_identity"]);
        }
        with(&format!("ssl-ca={}", authority.certificate())).refuses(&["denied"]);
    }
}

#[test]
fn twemproxy_is_refused_by_name() {
    let ((mysql, cache), mut proxy) = (users::servers(), Process::new("twemproxy"));
    let statistics = Port::claim();
    proxy.launch_server(&[cache.port(), statistics.number].map(|port| port.to_string()));
    let port = proxy.port();
    proxy.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).map(drop).map_err(|error| error.to_string()));
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", format!("redis://127.0.0.1:{port}"));
    daemon.refuses(&["twemproxy", "servers behind it"]);
    ends(&daemon, &["check"], 1, &["twemproxy"]);
}

#[test]
fn check_names_the_replicas_of_redis() {
    let ((mysql, cache), replica) = (users::servers(), Redis::default());
    replica.follow(cache.port());
    ends(&users::daemon(&mysql, &cache), &["check"], 0, &[&format!("127.0.0.1:{}", replica.port()), "/sync"]);
}
