//! A logged-in connection on which no wait is endless.

mod address;
mod login;
mod tls;
mod tunnel;

use std::collections::BTreeMap;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Row};

pub use address::{Address, Endpoint};
use login::TLS_FAILED;
use tls::SslMode;
use tunnel::Tunnel;
pub(super) use tunnel::{Packet, Socket};

use super::Server;
use crate::error::{Error, Result};
use crate::retry::TIMEOUT;
use crate::sql::quote_name;

/// `information_schema` is slow on a server with very many tables, and a table under DDL keeps its readers waiting.
const SLOW_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that a server can send.
const LARGEST_PACKET: usize = 1 << 30;
const STATEMENTS_AT_ONCE: usize = 250;

pub struct Connection {
    pub(super) client: Conn,
    tunnel: Tunnel,
    pub server: Server,
    /// How long a query may take.
    pub timeout: Duration,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let address = endpoint.address()?;
        match within(TIMEOUT, Self::log_in(&address, address.tls.mode)).await {
            // Old builds of 5.7 offer only TLS 1.1, which rustls does not speak.
            Err(error) if error.mysql_code() == Some(TLS_FAILED) && address.tls.mode == SslMode::Preferred => {
                within(TIMEOUT, Self::log_in(&address, SslMode::Disabled)).await
            }
            result => result,
        }
    }

    /// A session in the URL's database that cannot write, and whose queries the server ends after `limit`.
    pub async fn read_only(endpoint: &Endpoint, limit: Duration) -> Result<Self> {
        let mut connection = Self::open(endpoint).await?;
        let setting = match connection.server.mariadb {
            true => format!("max_statement_time = {}", limit.as_secs_f64()),
            false => format!("max_execution_time = {}", limit.as_millis()),
        };
        let sql = format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY; SET SESSION {setting}");
        connection.run(&sql).await?;
        if let Some(database) = &endpoint.database {
            // A database that is gone fails the queries that need it, and no others.
            connection.run(&format!("USE {}", quote_name(database))).await.or_else(Error::forgive_refusal)?;
        }
        connection.timeout += limit;
        Ok(connection)
    }

    async fn log_in(address: &Address, mode: SslMode) -> Result<Self> {
        let (tunnel, options) = Tunnel::open(address, mode).await?;
        let options = options
            .user(Some(&address.user))
            .pass(address.password.as_ref())
            .prefer_socket(false)
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(28_800));
        let mut client = match Conn::new(options).await {
            Ok(client) => client,
            Err(mysql_async::Error::Server(refusal)) if DENIED.contains(&refusal.code) => {
                let remedy = "Check the user, password, ssl-mode and ssl-cert in the URL; migrations/01-account.sql makes the account";
                return Err(Error::Settings(format!(
                    "UNSTALE_MYSQL_URL: {}. {remedy}",
                    refusal.message.trim_end_matches('.')
                )));
            }
            // MySQL answers an unknown user with a plugin picked at random, which may be one that neither side has.
            Err(error) if is_about_a_plugin(&error) => {
                return Err(Error::Settings(format!(
                    "UNSTALE_MYSQL_URL: the login failed ({error}). Check that the user exists, and logs in with a password"
                )));
            }
            Err(error @ mysql_async::Error::Io(_)) => {
                return Err(tunnel.into_socket().await.err().unwrap_or(error.into()));
            }
            Err(error) => return Err(error.into()),
        };
        let server = Server::identify(&mut client).await?;
        Ok(Self { client, tunnel, server, timeout: TIMEOUT })
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        within(self.timeout, self.client.query_drop(sql)).await
    }

    /// The rows of every statement in `sql`, one list for each.
    pub async fn results(&mut self, sql: &str) -> Result<Vec<Vec<Row>>> {
        within(self.timeout, all_results(&mut self.client, sql)).await
    }

    pub async fn rows<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>> {
        self.results(sql).await?.into_iter().flatten().map(read_row).collect()
    }

    /// The rows of each statement, or the server's refusal of it, in few round trips. Each must give a list of rows.
    pub(super) async fn each_result(&mut self, statements: &[String]) -> Result<Vec<Result<Vec<Row>>>> {
        let mut results = Vec::new();
        while results.len() < statements.len() {
            let rest = &statements[results.len()..];
            let sql = rest[..rest.len().min(STATEMENTS_AT_ONCE)].join(";");
            let mut lists = Vec::new();
            let outcome = within(self.timeout, collect_results(&mut self.client, &sql, &mut lists)).await;
            results.extend(lists.into_iter().map(Ok));
            match outcome {
                // The server has left out the statements after it.
                Err(error) if error.is_lasting_refusal() => results.push(Err(error)),
                outcome => outcome?,
            }
        }
        Ok(results)
    }

    /// Hands over each row of every statement as it comes, for results too large to hold.
    pub async fn each_row<T: FromRow>(&mut self, sql: &str, mut take: impl FnMut(T)) -> Result<()> {
        let mut result = within(self.timeout, self.client.query_iter(sql)).await?;
        while !result.is_empty() {
            while let Some(row) = within(self.timeout, result.next()).await? {
                take(read_row(row)?);
            }
        }
        within(self.timeout, result.drop_result()).await
    }

    /// The server's variables among `names`, which is a list in SQL. One that this server lacks is left out.
    pub(super) async fn variables(&mut self, names: &str) -> Result<BTreeMap<String, String>> {
        let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})");
        Ok(self.rows::<(String, String)>(&sql).await?.into_iter().collect())
    }

    /// Gives `queries` the time that reading a schema can take.
    pub(super) async fn slowly<T>(&mut self, queries: impl AsyncFnOnce(&mut Self) -> T) -> T {
        let usual = std::mem::replace(&mut self.timeout, SLOW_TIMEOUT);
        let answer = queries(self).await;
        self.timeout = usual;
        answer
    }

    /// A counter of the whole server. The session's list has those too, while the global one is summed over every
    /// connection each time that it is asked for.
    pub(super) async fn status(&mut self, name: &str) -> Result<Option<u64>> {
        let rows = self.rows::<(String, u64)>(&format!("SHOW SESSION STATUS LIKE '{name}'")).await?;
        Ok(rows.first().map(|(_, count)| *count))
    }

    /// Says goodbye, so that the server counts no aborted client.
    pub async fn close(self) {
        let _ = within(TIMEOUT, self.client.disconnect()).await;
        let _ = self.tunnel.into_socket().await;
    }

    pub(super) async fn into_socket(self) -> Result<Socket> {
        self.tunnel.into_socket().await
    }
}

fn is_about_a_plugin(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Server(error) => error.code == 1524,
        error => matches!(error, mysql_async::Error::Driver(mysql_async::DriverError::UnknownAuthPlugin { .. })),
    }
}

/// Wrong password, host not allowed, expired password, locked account, TLS demanded.
const DENIED: [u16; 7] = [1045, 1698, 1130, 1862, 3118, 4151, 3159];

pub(super) async fn all_results(client: &mut Conn, sql: &str) -> Result<Vec<Vec<Row>>> {
    let mut lists = Vec::new();
    collect_results(client, sql, &mut lists).await?;
    Ok(lists)
}

async fn collect_results(client: &mut Conn, sql: &str, lists: &mut Vec<Vec<Row>>) -> Result<()> {
    let mut result = client.query_iter(sql).await?;
    lists.push(result.collect().await?);
    while !result.is_empty() {
        lists.push(result.collect().await?);
    }
    // A later statement's error looks like the end, and would otherwise fail the next query.
    Ok(result.drop_result().await?)
}

pub(super) fn read_row<T: FromRow>(row: Row) -> Result<T> {
    T::from_row_opt(row).map_err(|_| Error::mysql("a result has columns of unexpected types"))
}

pub(super) async fn within<T, E: Into<Error>>(limit: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::mysql(format!("no answer in {limit:?}"))),
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(error) => Self::MySql { code: Some(error.code), message: error.message },
            mysql_async::Error::Io(error) => Self::mysql(error),
            mysql_async::Error::Driver(mysql_async::DriverError::UnexpectedPacket { .. }) => {
                Self::mysql("received an unexpected packet")
            }
            error => Self::mysql(error),
        }
    }
}
