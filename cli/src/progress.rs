//! A progress bar on standard error. It shows only on a terminal, and goes when the work ends.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use landfall_domain::Progress;

pub struct Bar(Option<ProgressBar>);

impl Bar {
    pub fn new() -> Self {
        Self(std::io::stderr().is_terminal().then(|| {
            let bar = ProgressBar::new(0).with_style(style("{spinner} {msg}"));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        }))
    }

    /// Shows a spinner until `work` is done.
    pub fn during<T>(doing: &str, work: impl FnOnce() -> T) -> T {
        let bar = Self::new();
        bar.start(doing, 0);
        work()
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

impl Progress for Bar {
    fn start(&self, doing: &str, bytes: u64) {
        let Some(bar) = &self.0 else { return };
        // Sources load side by side, so work that is under way stays on the bar.
        let left = bar.length().unwrap_or(0).saturating_sub(bar.position());
        if left == 0 {
            bar.update(|state| {
                state.set_pos(0);
                state.set_len(0);
            });
        }
        if left == 0 || bytes > 0 {
            bar.inc_length(bytes);
            bar.set_style(style(if bytes > 0 {
                "{spinner} {msg} {bar:30} {decimal_bytes} of {decimal_total_bytes}"
            } else {
                "{spinner} {msg}"
            }));
            bar.set_message(doing.to_owned());
        }
    }

    fn advance(&self, bytes: u64) {
        self.0.iter().for_each(|bar| bar.inc(bytes));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}
