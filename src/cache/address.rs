//! A Redis URL.

use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, PushInfo,
    RedisConnectionInfo, RedisError, RedisFuture, RedisResult, TlsCertificates,
};
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{Error, Result, certificate_remedy};
use crate::retry::TIMEOUT;
use crate::urls::{self, TlsFiles, decode};

const FORM: &str = "redis://user:password@host:6379/0, or redis+sentinel://host:26379,host:26379/master";

const SCHEMES: [&str; 5] = ["redis", "rediss", "redis+sentinel", "rediss+sentinel", "unix"];
const UNIX: &str = "unix://";

/// A Unix socket has its path, and the port 0.
pub type Host = (String, u16);

pub fn place((host, port): &Host) -> String {
    if *port == 0 { host.clone() } else { format!("{host}:{port}") }
}

#[derive(Clone)]
pub struct Address {
    /// The server, or the sentinels.
    pub hosts: Vec<Host>,
    /// The name under which the sentinels know the server.
    pub master: Option<String>,
    pub login: Login,
    pub sentinel_login: Login,
    /// Its one host is the path of a Unix socket.
    is_socket: bool,
    tls: bool,
    files: TlsFiles,
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

impl Login {
    fn of(url: &url::Url, database: Option<&str>) -> Result<Self, String> {
        Ok(Self {
            user: Some(decode(url.username())).filter(|user| !user.is_empty()),
            password: url.password().map(decode),
            database: database
                .map_or(Ok(0), str::parse)
                .map_err(|_| format!("a Redis database is a number, such as 0. Write the URL as {FORM}"))?,
        })
    }
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parse = |text: &str| urls::parse(text, &SCHEMES, FORM);
        if text.get(..UNIX.len()).is_some_and(|scheme| scheme.eq_ignore_ascii_case(UNIX)) {
            return Self::of_socket(&text[UNIX.len()..]);
        }
        // A URL has room for one host, so a list is read as one URL for each.
        let after_scheme = text.find("://").map_or(0, |at| at + 3);
        let end = text[after_scheme..].find(['/', '?']).map_or(text.len(), |length| after_scheme + length);
        let start = text[..end].rfind('@').map_or(0, |at| at + 1).max(after_scheme);
        let each = text[start..end].split(',').map(|host| parse(&[&text[..start], host.trim(), &text[end..]].concat()));
        let all = each.collect::<Result<Vec<_>, _>>()?;
        let (url, is_sentinel) = (&all[0], all[0].scheme().ends_with("sentinel"));
        let mut path = url.path().split('/').filter(|part| !part.is_empty());
        let master =
            is_sentinel.then(|| path.next().map(decode).ok_or(format!("the URL names no master. Write it as {FORM}")));
        let options = urls::options(url, &["ssl-ca", "ssl-cert", "ssl-key", "sentinel-username", "sentinel-password"])?;
        let option = |wanted| options.iter().rfind(|(name, _)| *name == wanted).map(|(_, value)| value.clone());
        let mut address = Self {
            hosts: all
                .iter()
                .map(|url| (urls::host(url), url.port().unwrap_or(if is_sentinel { 26379 } else { 6379 })))
                .collect(),
            master: master.transpose()?,
            login: Login::of(url, path.next())?,
            sentinel_login: Login {
                user: option("sentinel-username"),
                password: option("sentinel-password"),
                database: 0,
            },
            is_socket: false,
            tls: url.scheme().starts_with("rediss"),
            files: TlsFiles::read(&options)?,
        };
        if !address.tls && !address.files.is_empty() {
            return Err("ssl-ca and ssl-cert need TLS. Begin the URL with rediss".into());
        }
        if address.sentinel_login.user.is_some() && address.sentinel_login.password.is_none() {
            address.sentinel_login.password.clone_from(&address.login.password);
        }
        Ok(address)
    }

    /// From what follows `unix://`.
    fn of_socket(text: &str) -> Result<Self, String> {
        const FORM: &str = "unix:///path/to/redis.sock, or unix://user:password@/path/to/redis.sock?db=0";
        let (login, path) = text.split_at(text.find('/').unwrap_or(0));
        if !path.starts_with('/') || !login.is_empty() && !login.ends_with('@') {
            return Err(format!("the socket's path must begin with a slash. Write the URL as {FORM}"));
        }
        // A URL with a login needs a host.
        let url = urls::parse(&format!("{UNIX}{login}localhost{path}"), &["unix"], FORM)?;
        let database = urls::options(&url, &["db"])?.pop();
        Ok(Self {
            hosts: vec![(decode(url.path()), 0)],
            master: None,
            login: Login::of(&url, database.as_ref().map(|(_, number)| number.as_str()))?,
            sentinel_login: Login::default(),
            is_socket: true,
            tls: false,
            files: TlsFiles::default(),
        })
    }

    /// The URLs in a setting that may list several. A comma or a space alone may be part of one.
    pub fn each_in(text: &str) -> Vec<&str> {
        let is_gap = |it: char| it.is_whitespace() || it == ',';
        let begins_url = |at: &usize| {
            text[*at..]
                .split_once("://")
                .is_some_and(|(scheme, _)| SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme)))
        };
        let starts = text.match_indices(is_gap).map(|(at, gap)| at + gap.len()).filter(begins_url);
        let cuts: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
        cuts.windows(2).map(|pair| text[pair[0]..pair[1]].trim_matches(is_gap)).filter(|url| !url.is_empty()).collect()
    }

    /// What logs, metrics and `--cache` call it.
    pub fn name(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(place).collect();
        let master = self.master.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}{master}/{}", hosts.join(","), self.login.database)
    }

    /// Under TLS, the server's certificate must list `certified`. With `pushes`, it speaks RESP3.
    pub async fn dial(
        &self,
        (host, port): &Host,
        certified: &str,
        login: &Login,
        pushes: Option<UnboundedSender<PushInfo>>,
    ) -> RedisResult<MultiplexedConnection> {
        let place = match self.tls {
            true => ConnectionAddr::TcpTls { host: certified.into(), port: *port, insecure: false, tls_params: None },
            false if self.is_socket => ConnectionAddr::Unix(host.into()),
            false => ConnectionAddr::Tcp(host.clone(), *port),
        };
        let mut settings = RedisConnectionInfo::default().set_db(login.database).set_skip_set_lib_name();
        settings = login.user.iter().fold(settings, RedisConnectionInfo::set_username);
        settings = login.password.iter().fold(settings, RedisConnectionInfo::set_password);
        if pushes.is_some() {
            settings = settings.set_protocol(ProtocolVersion::RESP3);
        }
        let info = place
            .into_connection_info()?
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let TlsFiles { authority: root_cert, client } = self.files.clone();
        let client_tls = client.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let client = match self.files.is_empty() {
            true => Client::open(info)?,
            false => Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })?,
        };
        let mut config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_dns_resolver(ResolveTo(host.clone()));
        if let Some(pushes) = pushes {
            config = config.set_push_sender(pushes);
        }
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

/// The client connects to the name that it checks the certificate for. This sends it to another host.
struct ResolveTo(String);

impl AsyncDNSResolver for ResolveTo {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((self.0.as_str(), port)).await?) as Box<_>) })
    }
}

/// Tells a connection that will never work from one that does not work now.
pub fn dial_failure(error: RedisError) -> Error {
    let text = error.to_string();
    // The crate reports any error that AUTH or SELECT gets as a failure of those.
    if let Some(state) = ["max number of clients", "LOADING", "BUSY"].iter().find(|state| text.contains(**state)) {
        return Error::Redis(format!("the server refuses the connection: {state}"));
    }
    let problem = if error.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
    {
        // The server's own words may repeat the password.
        "Redis refuses the login. Check the user and the password".into()
    } else if text.contains("invalid peer certificate") || error.kind() == redis::ErrorKind::InvalidClientConfig {
        format!("Redis's TLS certificate is refused: {text}. {}", certificate_remedy(&text))
    } else if text.contains("CertificateRequired") {
        "Redis asks for a client certificate. Add ssl-cert=FILE&ssl-key=FILE to the URL".into()
    } else if ["UnknownCA", "BadCertificate", "UnsupportedCertificate", "CertificateExpired"]
        .iter()
        .any(|it| text.contains(it))
    {
        format!(
            "Redis refuses the client certificate ({text}). Give an ssl-cert for clients that its tls-ca-cert-file signed"
        )
    } else if text.contains("Parse error") {
        "the server at this address is not Redis. Check the port".into()
    } else if text.contains("switch database") {
        format!("{text}. Use a database that exists, and allow SELECT in the ACL")
    } else {
        return Error::Redis(text);
    };
    Error::Settings(format!("UNSTALE_REDIS_URL: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_lists_hosts_and_names_a_master() {
        let address = Address::parse("redis+sentinel://me:p%40,s@a:1, B,[::1]:3/main/2").unwrap();
        assert_eq!(address.hosts, [("a".into(), 1), ("b".into(), 26379), ("::1".into(), 3)]);
        assert_eq!((address.master.as_deref(), address.login.database), (Some("main"), 2));
        assert_eq!((address.login.user.as_deref(), address.login.password.as_deref()), (Some("me"), Some("p@,s")));
    }

    #[test]
    fn a_setting_lists_urls_and_a_url_lists_hosts() {
        let text = "redis://:a b@a, b/1\r\n unix://me:p%2F@/run/r.sock?db=2,REDISS://c redis+sentinel://d/main ";
        let names: Vec<_> = Address::each_in(text).into_iter().map(|url| Address::parse(url).unwrap().name()).collect();
        assert_eq!(names, ["a:6379,b:6379/1", "/run/r.sock/2", "c:6379/0", "d:26379/main/0"]);
        assert!(Address::parse("unix://run/r.sock").err().unwrap().contains("slash"));
    }

    #[test]
    fn a_sentinel_password_is_taken_as_it_is_typed() {
        for password in ["a+b==", "a@b", "a&b=c&", "a,b/c?d"] {
            let text = format!("redis+sentinel://a,b/main?sentinel-password={password}&sentinel-username=me");
            let Address { hosts, sentinel_login: login, .. } = Address::parse(&text).unwrap();
            assert_eq!(
                (hosts.len(), login.user.as_deref(), login.password.as_deref()),
                (2, Some("me"), Some(password))
            );
        }
    }
}
