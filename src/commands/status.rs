//! `unstale status`: asks the running daemon.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::body::{Body, to_bytes};
use hyper::Request;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::output::{count, say_json};
use crate::config::{self, Environment};
use crate::engine::{Status, SweepStatus};
use crate::error::Result;
use crate::retry::TIMEOUT;

const LARGEST_ANSWER: usize = 16 << 20;
const MOST_BROKEN_SHOWN: usize = 10;

/// Whether all is well.
pub async fn run(environment: &Environment, json: bool) -> Result<bool> {
    let mut address = config::listen(environment)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let status = match tokio::time::timeout(TIMEOUT, ask(address)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(status) => status,
        Err(error) => {
            let reason = format!(
                "no daemon answers at {address}: {error}. Start one, or set UNSTALE_LISTEN to the address that it listens on"
            );
            if json {
                say_json(&serde_json::json!({ "ready": false, "reason": reason }));
            }
            note!("unstale: {reason}");
            return Ok(false);
        }
    };
    if json {
        say_json(&status)
    } else {
        show(&status)
    }
    Ok(status.ready && status.broken_rules.is_empty())
}

async fn ask(address: SocketAddr) -> Result<Status, Box<dyn Error>> {
    let socket = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let request = Request::get("/status").header("host", address.to_string()).body(Body::empty())?;
    let body = to_bytes(Body::new(sender.send_request(request).await?.into_body()), LARGEST_ANSWER).await?;
    Ok(serde_json::from_slice(&body).map_err(|_| "another program is listening there")?)
}

fn show(status: &Status) {
    say!("daemon      {} (unstale {})", status.name, status.version);
    if status.caches.is_empty() {
        show_cache(status);
    }
    for cache in &status.caches {
        say!("\ncache       {}", cache.cache);
        show_cache(cache);
    }
}

fn show_cache(status: &Status) {
    let up = |is_up| if is_up { "up" } else { "down" };
    say!("role        {}{}", status.role, if status.dry_run { ", dry run" } else { "" });
    say!("ready       {}", status.reason.as_ref().map_or("yes".into(), |reason| format!("no: {reason}")));
    say!("servers     MySQL {}, Redis {}", up(status.mysql_up), up(status.redis_up));
    say!("position    {}", status.position.as_deref().unwrap_or("unknown"));
    if status.role == "active" {
        say!("lag         {:.3} s", status.lag_seconds);
        if let Some(checkpoint) = status.checkpoint.as_ref().filter(|_| !status.dry_run) {
            say!("checkpoint  {checkpoint}, stored {:.1} s ago", status.checkpoint_age_seconds);
        }
        say!("pending     {}, {}", count(status.pending_keys, "key"), count(status.pending_sweeps, "sweep"));
    }
    for SweepStatus { sweep, reason, table, rules, position, pass, keys, percent, seconds } in &status.sweeps {
        let position = position.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
        let percent = percent.map(|it| format!("about {it}% scanned, ")).unwrap_or_default();
        say!("sweep {sweep:<5} {table}: {rules} ({reason}{position}, {pass} pass)");
        say!("            {percent}{} deleted in {seconds:.0} s", count(*keys, "key"));
    }
    say!("rules       {}, {} broken", status.rules, status.broken_rules.len());
    for rule in status.broken_rules.iter().take(MOST_BROKEN_SHOWN) {
        say!("broken      {rule}: `unstale check` says why");
    }
}
