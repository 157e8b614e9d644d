//! Cuts what the server sends into packets, without copying them.

use std::ops::Range;

use tokio::io::AsyncReadExt;

use crate::error::{Error, Result};
use crate::mysql::connection::Socket;

/// Small enough to stay in the processor's cache between the read and the decoding.
const BUFFER: usize = 256 << 10;
/// A packet of this length is continued by the next.
const FULL: usize = 0xff_ffff;

pub struct Packets {
    socket: Socket,
    buffer: Vec<u8>,
    /// Where the first packet not yet handed out begins.
    start: usize,
}

impl Packets {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: Vec::with_capacity(BUFFER), start: 0 }
    }

    /// Valid until the next [`Self::fill`].
    #[inline]
    pub fn get(&self, packet: Range<usize>) -> &[u8] {
        &self.buffer[packet]
    }

    /// The next packet, if all of it has arrived.
    #[inline]
    pub fn take(&mut self) -> Option<Range<usize>> {
        let (mut at, mut length) = (self.start, FULL);
        while length == FULL {
            length = u32::from_le_bytes(*self.buffer.get(at..)?.first_chunk()?) as usize & FULL;
            at += 4 + length;
        }
        if at > self.buffer.len() {
            return None;
        }
        let first = std::mem::replace(&mut self.start, at) + 4;
        if at - first < FULL {
            return Some(first..at);
        }
        // Close the gaps that the headers of continuations leave.
        let mut gaps = 0;
        for from in (first..=at).step_by(FULL + 4).skip(1) {
            gaps += 4;
            self.buffer.copy_within(from..at.min(from + FULL), from - gaps);
        }
        Some(first..at - gaps)
    }

    /// Waits for more bytes. It may be cancelled without loss.
    pub async fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() < BUFFER / 2 {
            self.buffer.shrink_to(BUFFER);
        }
        self.buffer.reserve(BUFFER / 4);
        // Without a limit, a buffer that grew for one large row would stay full.
        let room = (self.buffer.capacity() - self.buffer.len()).min(BUFFER);
        match (&mut self.socket).take(room as u64).read_buf(&mut self.buffer).await.map_err(Error::mysql)? {
            0 => Err(Error::mysql("the server closed the binlog stream")),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn packets_come_out_whole_however_they_were_cut() {
        let bodies = [0, 1, FULL, 7, 2 * FULL + 5, 300_000]
            .map(|length| (0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        let mut wire = Vec::new();
        for body in &bodies {
            for start in (0..=body.len()).step_by(FULL) {
                let piece = &body[start..body.len().min(start + FULL)];
                wire.extend((piece.len() as u32).to_le_bytes());
                wire.extend(piece);
            }
        }
        let (near, mut far) = tokio::io::duplex(100_003);
        tokio::spawn(async move { far.write_all(&wire).await });
        let mut packets = Packets::new(Box::new(near));
        for body in bodies {
            let packet = loop {
                match packets.take() {
                    Some(packet) => break packet,
                    None => packets.fill().await.unwrap(),
                }
            };
            assert!(packets.get(packet) == body);
        }
    }
}
