//! What an operator sees: logs, metrics, and the HTTP endpoints. It reads a snapshot of a pipeline's status.

mod http;
pub mod logging;
mod metrics;

pub use http::serve;
