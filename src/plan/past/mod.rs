//! Exact keys for changes that the log shows only in part: cascades, and row images that lack a column.
//!
//! The missing rows are still in a snapshot that is a little older than the log being read. The [`Recorder`] hands on what
//! the log has changed since, a [`History`] keeps that, and a [`Replay`] puts the two together. Each batch of [`Changes`]
//! carries the sweeps that take its place if they cannot.

mod answers;
mod effect;
mod history;
mod recorder;
mod replay;
mod tracked;

pub use answers::{Question, Unanswerable};
pub use history::{History, Moment};
pub use recorder::{Changes, Recorder};
pub(super) use recorder::{Outputs, RowReader};
pub use replay::Replay;
