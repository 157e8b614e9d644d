//! Printing that survives a closed pipe, and progress: a bar on a terminal, plain lines elsewhere.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::Value as Json;

pub use crate::model::some_of;

/// A line of results.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stdout(), $($format)*);
    }};
}

/// A line for whoever watches.
macro_rules! note {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}

const BETWEEN_LINES: Duration = Duration::from_secs(2);

tokio::task_local! {
    static COLLECTED: Cell<Option<Json>>;
}

pub fn say_json(report: &impl serde::Serialize) {
    if COLLECTED.try_with(|collected| collected.set(serde_json::to_value(report).ok())).is_err() {
        say!("{}", serde_json::to_string_pretty(report).expect("reports have only string keys"));
    }
}

/// Returns the report that `command` gives to [`say_json`], which then prints nothing.
pub async fn collect_json<T>(command: impl Future<Output = T>) -> (T, Option<Json>) {
    COLLECTED.scope(Cell::new(None), async { (command.await, COLLECTED.with(Cell::take)) }).await
}

/// `1 key`, `1,200 keys`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub struct Progress {
    bar: ProgressBar,
    last_line: Cell<Instant>,
}

impl Progress {
    pub fn new(task: &str, total: Option<u64>) -> Self {
        let layout = if total.is_some() { "{prefix} [{bar:30}] {percent}% {msg}" } else { "{prefix} {spinner} {msg}" };
        let style = ProgressStyle::with_template(layout).expect("the layout is fixed").progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr());
        Self { bar: bar.with_style(style).with_prefix(task.to_owned()), last_line: Cell::new(Instant::now()) }
    }

    /// Draws no bar, for when results go to the same terminal meanwhile.
    pub fn plain_if(self, is_plain: bool) -> Self {
        if is_plain {
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        self
    }

    pub fn show(&self, done: u64, detail: impl FnOnce() -> String) {
        if !self.bar.is_hidden() {
            self.bar.set_position(done);
            self.bar.set_message(detail());
        } else if self.last_line.get().elapsed() >= BETWEEN_LINES {
            self.last_line.set(Instant::now());
            let share = self.bar.length().map(|total| format!("{}%, ", (100 * done / total.max(1)).min(100)));
            note!("{}: {}{}", self.bar.prefix(), share.unwrap_or_default(), detail());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
