//! A MySQL URL.

use std::sync::Arc;

use super::tls::{SslMode, Tls};
use crate::error::{Error, Result};
use crate::urls::{self, TlsFiles, decode};

/// The server says that a privilege is missing.
const NOT_ALLOWED: u16 = 1227;
const ACCESS_DENIED: u16 = 1045;
const FORM: &str = "mysql://user:password@host:3306/database";

#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
    /// The path of a Unix socket, which is used in place of the host and the port.
    pub socket: Option<String>,
    pub user: String,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: Tls,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = urls::parse(text, &["mysql", "mariadb"], FORM)?;
        let options = urls::options(&url, &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"])?;
        let option = |wanted| options.iter().rfind(|(name, _)| *name == wanted).map(|(_, value)| value);
        let (socket, files) = (option("socket").cloned(), TlsFiles::read(&options)?);
        let mode = match option("ssl-mode") {
            Some(mode) => SslMode::parse(mode)?,
            None if files.authority.is_some() => SslMode::VerifyCa,
            None if files.client.is_some() => SslMode::Required,
            None if socket.is_some() => SslMode::Disabled,
            None => SslMode::Preferred,
        };
        if url.username().is_empty() {
            return Err(format!("the URL names no user. Write it as {FORM}"));
        }
        Ok(Self {
            host: urls::host(&url),
            port: url.port().unwrap_or(3306),
            user: decode(url.username()),
            password: url.password().map(decode),
            database: Some(decode(url.path().trim_matches('/'))).filter(|name| !name.is_empty()),
            tls: Tls::new(mode, &files)?,
            socket,
        })
    }

    pub fn name(&self) -> String {
        self.socket.clone().unwrap_or_else(|| format!("{}:{}", self.host, self.port))
    }
}

/// A server whose URL is read again for each connection.
#[derive(Clone)]
pub struct Endpoint {
    pub host_and_port: String,
    pub database: Option<String>,
    pub user: String,
    read: Arc<dyn Fn() -> Result<Address> + Send + Sync>,
}

impl Endpoint {
    pub fn new(read: impl Fn() -> Result<Address> + Send + Sync + 'static) -> Result<Self> {
        let address = read()?;
        Ok(Self { host_and_port: address.name(), database: address.database, user: address.user, read: Arc::new(read) })
    }

    /// Stands for a URL that could not be read: each use fails with `error`.
    pub fn unusable(error: crate::error::Error) -> Self {
        // The URL may well name a database, so rules must not be blamed for lacking one.
        let database = Some("?".into());
        Self { host_and_port: "?".into(), database, user: "?".into(), read: Arc::new(move || Err(error.clone())) }
    }

    /// Turns a refusal for want of a global privilege into the GRANT that mends it.
    pub fn explain(&self, error: Error, privilege: &str) -> Error {
        match error.mysql_code() {
            Some(NOT_ALLOWED | ACCESS_DENIED) => Error::Settings(format!(
                "the MySQL account lacks a privilege. Run: GRANT {privilege} ON *.* TO '{}'",
                self.user
            )),
            _ => error,
        }
    }

    pub(super) fn address(&self) -> Result<Address> {
        (self.read)()
    }
}
