//! The events inside one of MySQL's compressed transactions, inflated one at a time so that memory stays flat.

use mysql_common::io::ParseBuf;
use zstd::stream::raw::{Decoder, Operation};

use super::event::{HEADER, LARGEST_EVENT};
use super::little_endian;

const STEP: usize = 64 << 10;

#[derive(Default)]
pub struct Payload {
    /// Kept between transactions, since making one costs more than inflating a small transaction.
    decoder: Option<Decoder<'static>>,
    /// How much of the compressed data has been used.
    used: usize,
    inflated: Vec<u8>,
    /// `inflated[start..end]` has not been handed out.
    start: usize,
    end: usize,
}

impl Payload {
    /// Starts on an event's body, and returns where its compressed data begins. `None` if it is not zstd.
    pub fn open(&mut self, body: &[u8]) -> Option<usize> {
        const ALGORITHM: u64 = 2;
        const ZSTD: &[u8] = &[0];
        let mut rest = ParseBuf(body);
        while let field @ 1.. = rest.checked_eat_lenenc_int()? {
            rest.checked_eat_lenenc_str().filter(|value| field != ALGORITHM || *value == ZSTD)?;
        }
        let mut decoder = self.decoder.take().or_else(|| Decoder::new().ok())?;
        decoder.reinit().ok()?;
        (self.decoder, self.used, self.start, self.end) = (Some(decoder), 0, 0, 0);
        self.inflated.truncate(2 * STEP);
        self.inflated.shrink_to_fit();
        Some(body.len() - rest.len())
    }

    /// Makes the next event ready for [`Self::take`]: false after the last, and `None` if the data is corrupt.
    pub fn advance(&mut self, compressed: &[u8]) -> Option<bool> {
        while self.ready().is_none() {
            if self.next_length() > Some(LARGEST_EVENT) {
                return None;
            }
            self.inflated.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.inflated.resize(self.inflated.len().max(self.end + STEP), 0);
            let step =
                self.decoder.as_mut()?.run_on_buffers(&compressed[self.used..], &mut self.inflated[self.end..]).ok()?;
            self.used += step.bytes_read;
            self.end += step.bytes_written;
            if step.bytes_read + step.bytes_written == 0 {
                return (self.end == 0).then_some(false);
            }
        }
        Some(true)
    }

    pub fn take(&mut self) -> &[u8] {
        let length = self.ready().unwrap_or_default();
        self.start += length;
        &self.inflated[self.start - length..self.start]
    }

    /// The length of the next event, if all of it is there.
    fn ready(&self) -> Option<usize> {
        self.next_length().filter(|length| *length <= self.end - self.start)
    }

    fn next_length(&self) -> Option<usize> {
        let waiting = &self.inflated[self.start..self.end];
        Some((little_endian(waiting.get(9..13)?) as usize).max(HEADER))
    }
}
