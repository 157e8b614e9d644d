//! A binlog stream in memory, as a server would send it. The binlog fuzz target uses it too.

use std::task::{Context, Waker};

use unstale::error::Result;
use unstale::model::{Point, Position};
use unstale::mysql::binlog::{Binlog, Cursor, Event};

pub const HEADER: usize = 19;
pub const FORMAT_DESCRIPTION: u8 = 15;

/// The packets that a server has sent.
#[derive(Default)]
pub struct Wire {
    bytes: Vec<u8>,
    has_checksums: bool,
}

impl Wire {
    /// Adds a packet, with a checksum if the last format description calls for one.
    pub fn push(&mut self, packet: &[u8]) {
        let mut packet = packet.to_vec();
        if let [0, event @ ..] = &packet[..]
            && event.len() >= HEADER
        {
            if event[4] == FORMAT_DESCRIPTION {
                self.has_checksums = event[event.len() - 5] == 1;
            } else if self.has_checksums {
                let checksum = crc32fast::hash(event);
                packet.extend(checksum.to_le_bytes());
            }
        }
        self.bytes.extend((packet.len() as u32).to_le_bytes());
        self.bytes.extend(packet);
    }

    /// Decodes the events and hands each to `take`, until that returns false.
    pub fn read(self, cursor: &mut Cursor, mut take: impl FnMut(Event) -> bool) -> Result<()> {
        let mut binlog = Binlog::new(Box::new(std::io::Cursor::new(self.bytes)));
        while fill(&mut binlog) {
            while let Some(event) = binlog.next(cursor)? {
                if !take(event) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// False at the end of the bytes. Memory never has to be waited for, so one poll is enough.
fn fill(binlog: &mut Binlog) -> bool {
    let filled = std::pin::pin!(binlog.fill()).poll(&mut Context::from_waker(Waker::noop()));
    matches!(filled, std::task::Poll::Ready(Ok(())))
}

/// At the start of a log that has no transactions before it.
pub fn cursor() -> Cursor {
    let point = Point { server: "server".into(), file: "binlog.000001".into(), offset: 4 };
    Cursor::at(Position { point, created: None, gtids: Some(Default::default()) })
}
