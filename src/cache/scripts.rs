//! Lua. Scripts are sent whole: they are short, and then nothing depends on what a node has cached.

use redis::{Cmd, cmd};

macro_rules! script {
    ($($name:literal),+) => { concat!($(include_str!(concat!("scripts/", $name, ".lua"))),+) };
}

pub(super) const CHECKPOINT: &str = script!("checkpoint");
pub(super) const CLAIM: &str = script!("claim");
pub(super) const RELEASE: &str = script!("release");
pub(super) const IS_ALLOWED: &str = script!("is_allowed");
pub(super) const BUMP: &str = script!("bump");
pub(super) const OBSERVE: &str = script!("clock", "observe");
pub(super) const REFRESH: &str = script!("clock", "refresh");
pub(super) const INSPECT: &str = script!("inspect");
pub(super) const WARM: &str = script!("warm");
pub(super) const BLOOM_ADD: &str = script!("bloom", "bloom_add");
pub(super) const BLOOM_BEGIN: &str = script!("bloom", "bloom_begin");
pub(super) const BLOOM_FINISH: &str = script!("bloom", "bloom_finish");
pub(super) const BLOOM_INSPECT: &str = script!("clock", "bloom", "bloom_inspect");
pub(super) const BLOOM_TRUSTED: &str = script!("clock", "bloom", "bloom_trusted");
pub(super) const MAYBE: &str = script!("clock", "bloom", "maybe");

/// The scripts for applications' readers, by name.
pub const FOR_READERS: [(&str, &str); 3] =
    [("get", script!("clock", "get")), ("fill", script!("fill")), ("maybe", MAYBE)];

pub(super) fn call(script: &str, keys: &[&[u8]]) -> Cmd {
    cmd("EVAL").arg(script).arg(keys.len()).arg(keys).take()
}
