//! Passes `mysql_async`'s login to the server, and takes the steps that it cannot: starting TLS, sending the
//! password inside it, clear text and `sha256_password`. Those use up sequence numbers, so each side's packets are numbered apart.

use std::io;

use mysql_common::constants::CapabilityFlags;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use super::Address;
use super::tls::SslMode;
use super::tunnel::{Packet, Socket};
use crate::error::{Error, Result, certificate_remedy};

/// The number that the `mysql` client gives a failure to set up TLS.
pub const TLS_FAILED: u16 = 2026;

/// rustls reads its socket 4 KB at a time.
const TLS_READ_AHEAD: usize = 256 << 10;
/// The start of a login packet, which alone is the request for TLS.
const SSL_REQUEST_LENGTH: usize = 32;

const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
const MORE_DATA: u8 = 0x01;
/// The cached password fits, and the server goes on without waiting for the client.
const FAST_AUTH_SUCCESS: u8 = 0x03;
/// The server has not cached the password, and wants it whole.
const FULL_AUTH: u8 = 0x04;
const SWITCH_TO_SHA256: &[u8] = b"\xfesha256_password\0";
/// RDS's IAM tokens, PAM and LDAP. `dialog` is MariaDB's way to ask for a PAM password.
const SWITCHES_TO_CLEAR_TEXT: [&[u8]; 2] = [b"\xfemysql_clear_password\0", b"\xfedialog\0"];
const NO_CLEAR_TEXT: &str = "UNSTALE_MYSQL_URL: MySQL asks for the password in clear text, which is sent only to a \
    server whose certificate is verified. Check that the user exists, and add ssl-mode=verify_identity or ssl-ca=FILE";
const SWITCH_TO_PARSEC: &[u8] = b"\xfeparsec\0";
const REQUEST_PUBLIC_KEY: u8 = 0x01;
const NONCE_LENGTH: usize = 20;

/// One end of the login.
struct Side<'a> {
    socket: &'a mut Socket,
    /// That of the last packet, in either direction.
    sequence: u8,
}

impl Side<'_> {
    async fn read(&mut self) -> Result<Vec<u8>> {
        let packet = Packet::read(self.socket).await.map_err(Error::mysql)?;
        self.sequence = packet.sequence;
        Ok(packet.body)
    }

    async fn write(&mut self, body: &[u8]) -> Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        Packet { sequence: self.sequence, body: body.to_vec() }.write(self.socket).await.map_err(Error::mysql)
    }
}

/// Runs from after the greeting until the server has accepted or refused. Returns the socket to the server.
pub async fn relay(
    client: &mut Socket,
    server: Socket,
    address: &Address,
    nonce: &[u8],
    uses_tls: bool,
) -> Result<Socket> {
    let password = address.password.as_deref().unwrap_or_default();
    let mut client = Side { socket: client, sequence: 0 };
    let mut login = client.read().await?;
    if !proves_password(&login, nonce, password) {
        return Err(Error::mysql("another process has connected to the daemon's local socket"));
    }
    let mut socket = if uses_tls { start_tls(server, &mut login, address).await? } else { server };
    let mut server = Side { socket: &mut socket, sequence: uses_tls.into() };
    server.write(&login).await?;
    let is_private = uses_tls || address.socket.is_some();
    loop {
        let answer = server.read().await?;
        if SWITCHES_TO_CLEAR_TEXT.iter().any(|switch| answer.starts_with(switch)) {
            // Whoever answers at the address would learn the password.
            if address.socket.is_none() && !(uses_tls && address.tls.mode >= SslMode::VerifyCa) {
                return Err(Error::Settings(NO_CLEAR_TEXT.into()));
            }
            server.write(&[password.as_bytes(), b"\0"].concat()).await?;
            continue;
        }
        if let Some(nonce) = answer.strip_prefix(SWITCH_TO_SHA256) {
            send_sha256_password(&mut server, password, nonce, uses_tls).await?;
            continue;
        }
        // The client sees plain TCP, and so would encrypt the password, which the server does not expect here.
        if is_private && answer == [MORE_DATA, FULL_AUTH] {
            send_sha256_password(&mut server, password, nonce, true).await?;
            continue;
        }
        // The client would panic.
        if answer.starts_with(SWITCH_TO_PARSEC) && password.is_empty() {
            return Err(Error::Settings("UNSTALE_MYSQL_URL: the account needs a password. Add it to the URL".into()));
        }
        client.write(&answer).await?;
        match answer[..] {
            [OK | ERROR, ..] => return Ok(socket),
            [MORE_DATA, FAST_AUTH_SUCCESS] => {}
            _ => server.write(&client.read().await?).await?,
        }
    }
}

/// The relay sends the password on the client's behalf, so it must not serve a client that does not know it.
fn proves_password(login: &[u8], nonce: &[u8], password: &str) -> bool {
    let mut nonce = nonce.to_vec();
    nonce.resize(NONCE_LENGTH, 0);
    let has = |proof: &[u8]| login.windows(proof.len()).any(|bytes| bytes == proof);
    password.is_empty()
        || scramble_native(&nonce, password.as_bytes()).is_some_and(|proof| has(&proof))
        || scramble_sha256(&nonce, password.as_bytes()).is_some_and(|proof| has(&proof))
}

async fn start_tls(mut server: Socket, login: &mut [u8], address: &Address) -> Result<Socket> {
    let request = login.first_chunk_mut::<SSL_REQUEST_LENGTH>().ok_or(Error::mysql("the login packet is too short"))?;
    request[1] |= CapabilityFlags::CLIENT_SSL.bits().to_le_bytes()[1];
    Packet { sequence: 1, body: request.to_vec() }.write(&mut server).await.map_err(Error::mysql)?;

    let name = ServerName::try_from(address.host.clone()).map_err(Error::mysql)?;
    let buffered = BufReader::with_capacity(TLS_READ_AHEAD, server);
    let connector = TlsConnector::from(address.tls.config.clone());
    Ok(Box::new(connector.connect(name, buffered).await.map_err(tls_failure)?))
}

fn tls_failure(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Error::Settings(format!(
            "MySQL's TLS certificate is refused: {error}. {}",
            certificate_remedy(&error.to_string())
        )),
        _ => Error::MySql { code: Some(TLS_FAILED), message: format!("TLS 1.2 or later could not be set up: {error}") },
    }
}

/// On a private connection the password goes as it is. Otherwise it is encrypted with the server's RSA key.
async fn send_sha256_password(server: &mut Side<'_>, password: &str, nonce: &[u8], is_private: bool) -> Result<()> {
    let mut secret = [password.as_bytes(), b"\0"].concat();
    if !is_private && !password.is_empty() {
        server.write(&[REQUEST_PUBLIC_KEY]).await?;
        let answer = server.read().await?;
        let Some(key) = answer.strip_prefix(&[MORE_DATA]) else {
            return Err(Error::Settings(
                "UNSTALE_MYSQL_URL: MySQL has no RSA key for sha256_password. Check the user, or connect with TLS"
                    .into(),
            ));
        };
        for (byte, mask) in secret.iter_mut().zip(nonce.iter().take(NONCE_LENGTH).cycle()) {
            *byte ^= mask;
        }
        secret = mysql_common::crypto::encrypt(&secret, key);
    }
    server.write(&secret).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_that_knows_the_password_is_served() {
        let nonce = [7; NONCE_LENGTH];
        let login =
            |password: &str| [&b"unstale\0"[..], &scramble_sha256(&nonce, password.as_bytes()).unwrap()].concat();
        assert!(proves_password(&login("right"), &nonce, "right"));
        assert!(!proves_password(&login("guess"), &nonce, "right"));
    }
}
