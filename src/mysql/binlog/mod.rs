//! The binlog stream: packets become events, and rows events become the few values that keys need.

mod column_type;
mod cursor;
mod event;
mod event_type;
mod json;
mod packets;
mod payload;
mod rows;
mod spelling;
mod table_map;

use std::ops::Range;

use futures_util::TryFutureExt;
use mysql_common::packets::binlog_request::BinlogRequest;
use mysql_common::packets::{GnoInterval, Sid, Tag};
use mysql_common::proto::MySerialize;

pub use cursor::Cursor;
use cursor::Group;
use event::HEADER;
pub use event::{Event, Xa, Xid};
use packets::Packets;
use payload::Payload;
pub use rows::{Cell, Cells, Change, Image, Op, Rows};
pub(super) use spelling::Clock;
pub use spelling::Speller;
pub use table_map::{Field, Layout, TableMap};

use super::connection::{Packet, Socket, within};
use super::{Connection, Endpoint};
use crate::error::{Error, Result};
use crate::model::GtidSet;
use crate::retry::TIMEOUT;

/// The server cannot send the log from where it was asked to.
pub const LOG_LOST: u16 = 1236;
pub const STREAM_TIMED_OUT: &str = "the binlog stream timed out, with no event or heartbeat";
/// The number that a replica gives a failed checksum.
const CORRUPT: u16 = 1743;
/// In a file's header, after the format's and the server's version. Only the first file after a start has a time there.
const START_TIME: Range<usize> = HEADER + 52..HEADER + 56;

pub struct Binlog {
    packets: Packets,
    has_checksums: bool,
    /// Whether a file's header has come, which shows that the server has taken the request.
    started: bool,
    payload: Payload,
    /// The data of the compressed transaction that is being read.
    compressed: Option<Range<usize>>,
}

impl Binlog {
    /// Reads a log that has been asked for already.
    pub fn new(socket: Socket) -> Self {
        let packets = Packets::new(socket);
        Self { packets, has_checksums: false, started: false, payload: Payload::default(), compressed: None }
    }

    /// Asks for the log after `gtids`, or else from the cursor's last boundary.
    pub async fn open(
        endpoint: &Endpoint,
        mut connection: Connection,
        cursor: &mut Cursor,
        gtids: Option<&GtidSet>,
    ) -> Result<Self> {
        // A reader that waits for Redis must not be dropped as stalled. Heartbeats are in nanoseconds.
        let mut setup = "SET net_write_timeout = 3600, @mariadb_slave_capability = 4,
            @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
            @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000"
            .to_owned();
        cursor.back_to_boundary();
        let from = cursor.boundary();
        // The server drops an earlier reader with the same id, so each connection has its own, above the usual ones.
        let request = BinlogRequest::new(fastrand::u32(1 << 31..));
        let request = match gtids {
            None => request.with_filename(from.file.as_bytes()).with_pos(from.offset),
            Some(gtids) if connection.server.mariadb => {
                setup += &format!(", @slave_connect_state = '{gtids}'");
                request
            }
            Some(gtids) => request.with_use_gtid(true).with_sids(sids(gtids)),
        };
        connection.run(&setup).await?;
        let mut command = Packet { sequence: 0, body: Vec::new() };
        request.as_cmd().serialize(&mut command.body);
        let mut socket = connection.into_socket().await?;
        within(TIMEOUT, command.write(&mut socket).map_err(Error::mysql)).await?;

        let mut binlog = Self::new(socket);
        while !binlog.started {
            if binlog.next(cursor).map_err(|error| endpoint.explain(error, "REPLICATION SLAVE"))?.is_none() {
                within(TIMEOUT, binlog.fill()).await?;
            }
        }
        Ok(binlog)
    }

    /// Waits for more of the log. Call it only after [`Self::next`] has run dry. It may be cancelled without loss.
    pub async fn fill(&mut self) -> Result<()> {
        self.packets.fill().await
    }

    /// Like [`Self::fill`], for a reader that has nothing else to wait for. A server that is there sends heartbeats.
    pub async fn fill_in_time(&mut self) -> Result<()> {
        // In a backlog the socket never runs dry, and other tasks need their turn.
        tokio::task::yield_now().await;
        let silent = Err(Error::mysql(STREAM_TIMED_OUT));
        tokio::time::timeout(TIMEOUT, self.fill()).await.unwrap_or(silent)
    }

    /// The next event of those that have arrived. The cursor's boundary passes an event only at the following call,
    /// so a position never gets ahead of the work that its events cause.
    #[inline]
    pub fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Event<'_>>> {
        if let Some(compressed) = self.compressed.take() {
            let advanced = self.payload.advance(self.packets.get(compressed.clone()));
            if advanced == Some(true) {
                self.compressed = Some(compressed);
                return Ok(Some(event::read(self.payload.take(), cursor)));
            }
            if advanced.is_none() || cursor.group != Group::Ending {
                cursor.group = Group::Ending;
                return Ok(Some(Event::Unknown(event_type::TRANSACTION_PAYLOAD)));
            }
        }
        cursor.settle();
        let Some(packet) = self.packets.take() else { return Ok(None) };
        let start = packet.start + 1;
        let mut event = match self.packets.get(packet) {
            [0x00, event @ ..] if event.len() >= HEADER => event,
            other => return Err(refusal(other)),
        };
        let (kind, end, length) = (event[4], little_endian(&event[13..17]) as u32, event.len());
        if kind == event_type::FORMAT_DESCRIPTION {
            self.has_checksums = event[length - 5] == 1;
            self.started = true;
            let created = little_endian(&event[..4]) as u32;
            if cursor.created.replace(created).is_some_and(|known| known != created) {
                return Err(Error::MySql { code: Some(LOG_LOST), message: "the binlog has been reset".into() });
            }
            cursor.pass(end, length);
            let is_start = event.get(START_TIME).is_some_and(|time| little_endian(time) != 0);
            return Ok(Some(if is_start { Event::ServerStart } else { Event::Quiet }));
        }
        if self.has_checksums {
            event = verified(event)
                .ok_or_else(|| Error::MySql { code: Some(CORRUPT), message: "an event fails its checksum".into() })?;
        }
        let body = &event[HEADER..];
        Ok(Some(match kind {
            event_type::ROTATE => match body.get(..8).and_then(non_negative) {
                Some(offset) => {
                    cursor.rotate(&String::from_utf8_lossy(&body[8..]), offset);
                    Event::Quiet
                }
                None => Event::Unknown(kind),
            },
            event_type::HEARTBEAT => {
                // It tells how far the server has got while passing over transactions that we have.
                if body == cursor.file().as_bytes() && cursor.group == Group::None {
                    cursor.pass(end, 0);
                }
                Event::Quiet
            }
            event_type::TRANSACTION_PAYLOAD => {
                cursor.pass(end, length);
                self.compressed = self.payload.open(body).map(|data| start + HEADER + data..start + event.len());
                if self.compressed.is_some() { Event::Quiet } else { Event::Unknown(kind) }
            }
            _ => {
                cursor.pass(end, length);
                event::read(event, cursor)
            }
        }))
    }
}

fn sids(gtids: &GtidSet) -> Vec<Sid<'static>> {
    let mut sids = Vec::new();
    for ((uuid, tag), ranges) in gtids.ranges() {
        let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last + 1)).collect();
        let sid = Sid::new(uuid.to_be_bytes()).with_intervals(intervals);
        sids.push(match Tag::new(tag.clone()) {
            Ok(tag) => sid.with_tag(tag),
            Err(_) => sid,
        });
    }
    sids
}

#[inline]
fn verified(event: &[u8]) -> Option<&[u8]> {
    let (event, checksum) = event.split_last_chunk()?;
    (event.len() >= HEADER && crc32fast::hash(event) == u32::from_le_bytes(*checksum)).then_some(event)
}

#[cold]
fn refusal(packet: &[u8]) -> Error {
    let [0xff, low, high, b'#', _, _, _, _, _, message @ ..] = packet else {
        return Error::mysql("the server ended the binlog stream");
    };
    let message = String::from_utf8_lossy(message).into_owned();
    // The same number is given when another reader has taken our id, which loses nothing.
    let code = Some(u16::from_le_bytes([*low, *high])).filter(|_| !message.contains("same server_uuid"));
    Error::MySql { code, message }
}

#[inline]
fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

/// For a transaction's number and a file's offset, which are signed in the server. With the top bit set, one would
/// overflow when added to, or make a checkpoint that cannot be read back.
#[inline]
fn non_negative(bytes: &[u8]) -> Option<u64> {
    u64::try_from(little_endian(bytes) as i64).ok()
}

#[cfg(test)]
mod tests;
