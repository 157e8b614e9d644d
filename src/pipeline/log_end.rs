//! The task that asks MySQL where its log ends. It outlasts every stream and every connection to Redis.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::handle::Message;
use crate::engine::Input;
use crate::error::{Error, Result, SILENT_REPLICA};
use crate::model::LogEnd;
use crate::mysql::{Connection, Endpoint, server, unlogged};

/// A primary that has been replaced keeps old connections alive, so only a new one tells who is at the address.
const RECONNECT_EVERY: Duration = Duration::from_secs(3);

pub async fn serve(endpoint: Endpoint, mut asked: UnboundedReceiver<()>, sender: UnboundedSender<Message>) {
    let send = |input| drop(sender.send(Message::Input(input)));
    // New connections are made beside the questions, so that `/sync` never waits for a login.
    let (replacement, mut replacements) = mpsc::channel(1);
    let reconnect = async {
        let mut failures = 0u64;
        loop {
            tokio::time::sleep(RECONNECT_EVERY).await;
            let connection = connect(&endpoint, send).await;
            failures = if connection.is_ok() { 0 } else { failures + 1 };
            let is_replica = connection.as_ref().is_err_and(Error::is_silent_replica);
            // Whoever refuses twice may be a new primary, so the old connection is dropped even without a new one.
            if failures != 1 || is_replica {
                let _ = replacement.try_send(connection.ok());
            }
        }
    };
    let answer = async {
        let mut connection = None::<Connection>;
        while asked.recv().await.is_some() {
            if let Ok(new) = replacements.try_recv()
                && let Some(old) = std::mem::replace(&mut connection, new)
            {
                tokio::task::spawn_local(old.close());
            }
            send(Input::LogEnd(ask(&endpoint, &mut connection, send).await));
        }
    };
    tokio::join!(reconnect, answer);
}

async fn ask(endpoint: &Endpoint, kept: &mut Option<Connection>, send: impl Fn(Input)) -> Result<LogEnd> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => connect(endpoint, send).await?,
    };
    let log_end =
        server::log_end(&mut connection).await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
    *kept = Some(connection);
    Ok(log_end)
}

async fn connect(endpoint: &Endpoint, send: impl Fn(Input)) -> Result<Connection> {
    let mut connection = Connection::open(endpoint).await?;
    unlogged::demand_binlog_files(&mut connection).await?;
    // A primary that is demoted in place keeps a stream alive, and empty.
    let replication = unlogged::replication(&mut connection).await;
    let unlogged = replication.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
    let is_replicating = unlogged.as_ref().is_some_and(|unlogged| unlogged.is_running);
    send(Input::Replication { server: connection.server.id.clone(), unlogged });
    if is_replicating {
        connection.close().await;
        return Err(Error::mysql(SILENT_REPLICA));
    }
    Ok(connection)
}
