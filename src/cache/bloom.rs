//! Bloom filters in plain Redis strings. `scripts/bloom.lua` has the format.

use redis::{Cmd, cmd};
use sha1::Digest;

use super::{Cache, scripts};
use crate::error::Result;
use crate::model::big_endian;

const HEADER: usize = 48;
/// How long readers trust a filter after the daemon has last found itself caught up.
const TRUST_MS: u32 = 3000;
const UPLOAD: usize = 256 << 10;

pub enum State {
    Missing,
    /// A daemon of another name keeps it too, so it fails open.
    Contested,
    /// With this share of its bits set.
    Built(f64),
}

/// How a build ended.
pub enum Finished {
    Whole,
    /// The filter was deleted meanwhile.
    Outdated,
    NoRoom,
}

/// What readers are told of an item.
pub enum Answer {
    Admitted,
    Denied,
    /// No daemon keeps the filter now, so it admits every item.
    FailsOpen,
}

/// A filter that is being filled from a table, in memory.
pub struct Build {
    number: u32,
    bits: u64,
    hashes: u32,
    bitmap: Vec<u8>,
}

impl Build {
    pub fn add(&mut self, item: &[u8]) {
        let digest = sha1::Sha1::digest(item);
        let [start, step] = [0, 6].map(|at| big_endian(&digest[at..at + 6]));
        for bit in (0..self.hashes).map(|nth| (start + u64::from(nth) * step) % self.bits) {
            self.bitmap[(bit / 8) as usize] |= 0x80 >> (bit % 8);
        }
    }
}

/// `None` if Redis will not say.
pub async fn inspect(cache: &Cache, key: &str, rule: &str, name: &str, extends_trust: bool) -> Result<Option<State>> {
    let mut call = scripts::call(scripts::BLOOM_INSPECT, &[key.as_bytes()]);
    let sample = cache
        .call(key, call.arg(rule).arg(name).arg(if extends_trust { TRUST_MS } else { 0 }))
        .await?
        .read::<Option<(f64, f64)>>();
    Ok(sample.map(|sample| match sample {
        None => State::Missing,
        Some((_, 0.0)) => State::Contested,
        Some((set, size)) => State::Built(set / size),
    }))
}

/// What the `maybe` script tells readers of the item.
pub async fn admits(cache: &Cache, key: &[u8], item: &[u8]) -> Result<Answer> {
    let ask = async |mut call: Cmd| cache.call(key, &mut call).await?.expect::<bool>("EVAL");
    if !ask(scripts::call(scripts::MAYBE, &[key]).arg(item).take()).await? {
        return Ok(Answer::Denied);
    }
    let is_trusted = ask(scripts::call(scripts::BLOOM_TRUSTED, &[key])).await?;
    Ok(if is_trusted { Answer::Admitted } else { Answer::FailsOpen })
}

/// From now on the filter fails open, and takes additions.
pub async fn begin(cache: &Cache, key: &str, rule: &str, name: &str, bits: u64, hashes: u32) -> Result<Option<Build>> {
    let mut call = scripts::call(scripts::BLOOM_BEGIN, &[key.as_bytes()]);
    let number = cache.call(key, call.arg(rule).arg(name).arg(bits).arg(hashes).arg(fastrand::u32(..))).await?.read();
    Ok(number.map(|number| Build { number, bits, hashes, bitmap: vec![0; bits.div_ceil(8) as usize] }))
}

/// Merges the scanned rows into the filter.
pub async fn finish(cache: &Cache, key: &str, build: Build) -> Result<Finished> {
    let scanned = cache.key_beside(key.as_bytes(), &format!("bloom:{:x}", fastrand::u64(..)));
    let marker = (build.bitmap.len(), &b"!"[..]);
    for (at, bytes) in [marker].into_iter().chain((0..).step_by(UPLOAD).zip(build.bitmap.chunks(UPLOAD))) {
        let upload = [
            cmd("SETRANGE").arg(&scanned).arg(HEADER + at).arg(bytes).take(),
            cmd("PEXPIRE").arg(&scanned).arg(60_000).take(),
        ];
        let replies = cache.send(upload.map(|command| cache.request(&scanned, command)).into()).await?;
        if replies.into_iter().any(|(_, reply)| reply.read::<u64>().is_none()) {
            cache.call(&scanned, cmd("UNLINK").arg(&scanned)).await?;
            return Ok(Finished::NoRoom);
        }
    }
    let mut call = scripts::call(scripts::BLOOM_FINISH, &[key.as_bytes(), &scanned]);
    let is_whole = cache.call(key, call.arg(build.number).arg(build.bitmap.len())).await?.read();
    cache.call(&scanned, cmd("UNLINK").arg(&scanned)).await?;
    Ok(match is_whole {
        Some(true) => Finished::Whole,
        Some(false) => Finished::Outdated,
        None => Finished::NoRoom,
    })
}
