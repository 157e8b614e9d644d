//! Lends a connection to `mysql_async`, which logs in and queries over it, and takes it back for the binlog.
//!
//! `mysql_async` accepts no stream from outside and gives none up. Its own binlog reader inflates a compressed
//! transaction whole, and its `verify_ca` rejects a certificate for another name. So the socket and its rustls session
//! are opened here, and the client reaches them through a loopback port that serves that one connection.

use std::io;

use mysql_async::OptsBuilder;
use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::tls::SslMode;
use super::{Address, login};
use crate::error::{Error, Result};

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}
pub type Socket = Box<dyn Duplex>;

pub struct Tunnel {
    relay: JoinHandle<Result<Socket>>,
    /// Dropping it ends the relay.
    stop: oneshot::Sender<()>,
}

impl Tunnel {
    /// Also returns the options that lead `mysql_async` into it.
    pub async fn open(address: &Address, mode: SslMode) -> Result<(Self, OptsBuilder)> {
        let mut server = connect(address).await.map_err(Error::mysql)?;
        let greeting = Packet::read(&mut server).await.map_err(Error::mysql)?;
        // A server that turns us away sends an error in place of a greeting, which the client will report.
        let handshake = ParseBuf(&greeting.body).parse::<HandshakePacket>(()).ok();
        let handshake = handshake.filter(|_| greeting.body.first() != Some(&0xff));
        let offers_tls = handshake.as_ref().map(|it| it.capabilities().contains(CapabilityFlags::CLIENT_SSL));
        let nonce = handshake.map(|handshake| handshake.nonce()).unwrap_or_default();
        if offers_tls == Some(false) && mode >= SslMode::Required {
            return Err(Error::Settings(
                "MySQL offers no TLS. Give it a certificate, or lower the URL's ssl-mode".into(),
            ));
        }
        if offers_tls.is_none() && greeting.body.first() != Some(&0xff) {
            return Err(Error::mysql("the server at this address is not MySQL"));
        }
        let uses_tls = offers_tls == Some(true) && mode != SslMode::Disabled;
        let address = address.clone();
        let (listener, options) = listen().await.map_err(local_failure)?;
        let (stop, mut stopped) = oneshot::channel();
        let relay = tokio::spawn(async move {
            let login = async {
                let mut client = accept(listener).await.map_err(local_failure)?;
                greeting.write(&mut client).await.map_err(local_failure)?;
                let server = login::relay(&mut client, server, &address, &nonce, uses_tls).await?;
                Ok::<_, Error>((client, server))
            };
            let (mut client, mut server) = tokio::select! {
                biased;
                sockets = login => sockets?,
                _ = &mut stopped => return Err(Error::mysql("the login was aborted")),
            };
            tokio::select! {
                biased;
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => Err(Error::mysql("the connection closed")),
                _ = stopped => Ok(server),
            }
        });
        Ok((Self { relay, stop }, options))
    }

    /// The socket to the server, or why it was lost. No query may be in flight.
    pub async fn into_socket(self) -> Result<Socket> {
        drop(self.stop);
        self.relay.await.map_err(Error::mysql)?
    }
}

async fn connect(address: &Address) -> io::Result<Socket> {
    if let Some(path) = &address.socket {
        return Ok(Box::new(UnixStream::connect(path).await?));
    }
    let server = TcpStream::connect((address.host.as_str(), address.port)).await?;
    server.set_nodelay(true)?;
    Ok(Box::new(server))
}

/// A loopback port for the client, and the options that lead it there.
async fn listen() -> io::Result<(TcpListener, OptsBuilder)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(listener.local_addr()?.port());
    Ok((listener, options))
}

async fn accept(listener: TcpListener) -> io::Result<Socket> {
    let (client, _) = listener.accept().await?;
    client.set_nodelay(true)?;
    Ok(Box::new(client))
}

fn local_failure(error: io::Error) -> Error {
    Error::System(format!(
        "the MySQL client cannot use a local socket: {error}. Check that 127.0.0.1 is up, and that ulimit -n is high enough"
    ))
}

pub struct Packet {
    pub sequence: u8,
    pub body: Vec<u8>,
}

impl Packet {
    pub async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let header = socket.read_u32_le().await?;
        let mut body = vec![0; header as usize & 0xff_ffff];
        socket.read_exact(&mut body).await?;
        Ok(Self { sequence: (header >> 24) as u8, body })
    }

    pub async fn write(&self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let header = self.body.len() as u32 | u32::from(self.sequence) << 24;
        socket.write_all(&[&header.to_le_bytes()[..], &self.body].concat()).await?;
        socket.flush().await
    }
}
