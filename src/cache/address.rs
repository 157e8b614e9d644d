//! A Redis URL.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, PushInfo, RedisConnectionInfo,
    RedisError, RedisFuture, RedisResult, TlsCertificates,
};
use tokio::sync::mpsc::UnboundedSender;

use super::slots::Member;
use crate::error::{Error, Result, certificate_remedy};
use crate::retry::TIMEOUT;
use crate::urls::{self, decode};

const FORM: &str = "redis://user:password@host:6379/0, or redis+sentinel://host:26379,host:26379/master";

pub type Host = (String, u16);

#[derive(Clone)]
pub struct Address {
    /// The server, or the sentinels.
    pub hosts: Vec<Host>,
    /// The name under which the sentinels know the server.
    pub master: Option<String>,
    pub login: Login,
    pub sentinel_login: Login,
    tls: bool,
    authority: Option<Vec<u8>>,
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parse = |text: &str| urls::parse(text, &["redis", "rediss", "redis+sentinel", "rediss+sentinel"], FORM);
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
        let mut address = Self {
            hosts: all
                .iter()
                .map(|url| (urls::host(url), url.port().unwrap_or(if is_sentinel { 26379 } else { 6379 })))
                .collect(),
            master: master.transpose()?,
            login: Login {
                user: Some(decode(url.username())).filter(|user| !user.is_empty()),
                password: url.password().map(decode),
                database: path
                    .next()
                    .map_or(Ok(0), str::parse)
                    .map_err(|_| format!("the database is no number. Write the URL as {FORM}"))?,
            },
            sentinel_login: Login::default(),
            tls: url.scheme().starts_with("rediss"),
            authority: None,
        };
        for (name, value) in urls::options(url, &["ssl-ca", "sentinel-username", "sentinel-password"])? {
            match name {
                "sentinel-username" => address.sentinel_login.user = Some(value),
                "sentinel-password" => address.sentinel_login.password = Some(value),
                _ if !address.tls => return Err("ssl-ca needs TLS. Begin the URL with rediss".into()),
                _ => {
                    let read = std::fs::read(&value)
                        .map_err(|error| format!("cannot read ssl-ca {value}: {error}. Name a PEM file"));
                    address.authority = Some(read?);
                }
            }
        }
        if address.sentinel_login.user.is_some() && address.sentinel_login.password.is_none() {
            address.sentinel_login.password.clone_from(&address.login.password);
        }
        Ok(address)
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
        let client = match self.authority.clone() {
            Some(pem) => Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(pem) })?,
            None => Client::open(info)?,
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
        return Error::Redis(format!("it turns the connection away: {state}"));
    }
    let problem = if error.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
    {
        // The server's own words may repeat the password.
        "Redis refuses the login. Check the user and the password".into()
    } else if text.contains("invalid peer certificate") || error.kind() == redis::ErrorKind::InvalidClientConfig {
        format!("Redis's TLS certificate is refused: {text}. {}", certificate_remedy(&text))
    } else if text.contains("CertificateRequired") {
        "Redis asks for a client certificate, which is not supported. Set tls-auth-clients to no or optional".into()
    } else if text.contains("Parse error") {
        "what answers at the address is no Redis. Check the port".into()
    } else if text.contains("switch database") {
        format!("{text}. Use a database that exists, and allow SELECT in the ACL")
    } else {
        return Error::Redis(text);
    };
    Error::Settings(format!("UNSTALE_REDIS_URL: {problem}"))
}

/// A Redis whose URL is read again for each connection.
#[derive(Clone)]
pub struct Endpoint {
    read: Arc<dyn Fn() -> Result<Address> + Send + Sync>,
    /// A Cluster's nodes as last seen, for when the one in the URL is gone.
    pub(super) members: Rc<RefCell<Members>>,
}

#[derive(Clone, Default)]
pub struct Members {
    /// The URL's hosts at the time.
    pub found_through: Vec<Host>,
    pub members: Vec<Member>,
}

impl Endpoint {
    pub fn new(read: impl Fn() -> Result<Address> + Send + Sync + 'static) -> Result<Self> {
        read()?;
        Ok(Self { read: Arc::new(read), members: Rc::default() })
    }

    /// Stands for a URL that could not be read: each use fails with `error`.
    pub fn unusable(error: crate::error::Error) -> Self {
        Self { read: Arc::new(move || Err(error.clone())), members: Rc::default() }
    }

    /// The number of its database.
    pub fn database(&self) -> Result<i64> {
        Ok(self.address()?.login.database)
    }

    /// The same server, with another database selected.
    pub fn in_database(&self, database: i64) -> Self {
        let read = self.read.clone();
        let with_database = move || read().map(|it| Address { login: Login { database, ..it.login.clone() }, ..it });
        Self { read: Arc::new(with_database), members: Rc::default() }
    }

    pub(super) fn address(&self) -> Result<Address> {
        (self.read)()
    }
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
