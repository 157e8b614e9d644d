//! Tails a MySQL binlog and deletes from Redis every key that a changed row makes stale.
//!
//! ```text
//! MySQL ─binlog→ mysql ─events→ plan ─work→ engine ─actions→ pipeline → jobs → cache → Redis
//!                        rules ──┘
//! ```
//!
//! `docs/architecture.md` is the guide. The supported interface is the binary's; this library's items may change in any
//! release.

pub mod cache;
pub mod commands;
pub mod config;
pub mod counters;
mod decode;
pub mod engine;
pub mod error;
pub mod jobs;
pub mod model;
pub mod mysql;
pub mod observe;
pub mod pipeline;
pub mod plan;
mod rate;
mod retry;
pub mod rules;
pub mod sql;
mod urls;

/// Property tests run the same cases each time, unless `PROPTEST_RNG_SEED` picks others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}
