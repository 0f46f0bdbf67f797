//! The progress bar of long work. It is drawn only if stderr is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::{note, printable};

const TICK: Duration = Duration::from_millis(200);

/// It clears its line when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(message: &str) -> Self {
        let bar = Self(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
        bar.spin(message);
        if !bar.0.is_hidden() {
            bar.0.enable_steady_tick(TICK);
        }
        bar
    }

    /// For work whose size is not known.
    pub fn spin(&self, message: &str) {
        self.0.set_style(style("{spinner} {elapsed} {wide_msg}"));
        self.0.unset_length();
        self.0.set_message(printable(message));
    }

    pub fn rows(&self, message: &str, done: u64, total: u64) {
        if self.0.length() != Some(total) || self.0.message() != message || done < self.0.position() {
            self.0.set_style(style("{msg} {wide_bar} {human_pos}/{human_len} rows, {per_sec:0}, {eta} left"));
            self.0.set_message(printable(message));
            self.0.set_length(total);
            // The rate is that of this piece of work, from here on.
            self.0.set_position(done);
            self.0.reset_eta();
        }
        self.0.set_position(done.min(total));
    }

    /// A function to tell of each few rows that are done.
    pub fn counter(&self, message: &str, total: Option<u64>) -> impl FnMut(usize) + '_ {
        match total {
            Some(total) => self.rows(message, 0, total),
            None => {
                self.spin(message);
                self.0.set_style(style("{spinner} {msg} {human_pos} rows, {per_sec:0}"));
            }
        }
        |rows| self.0.inc(rows as u64)
    }

    /// Prints a line above the bar, also where there is no terminal.
    pub fn note(&self, text: &str) {
        self.0.suspend(|| note(text));
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are ours")
}
