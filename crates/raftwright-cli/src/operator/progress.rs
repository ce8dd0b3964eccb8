//! What a long command is waiting for, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::terminal;

const REDRAW: Duration = Duration::from_millis(100);
const UNMEASURED: &str = "{spinner} {elapsed} {wide_msg}";
const MEASURED: &str = "{spinner} {elapsed} [{bar:24}] {percent:>3}% {wide_msg}";

/// A live line on a terminal, which goes when this is dropped. Elsewhere, a line for each step.
pub struct Meter {
    bar: ProgressBar,
    prints_steps: bool,
    step: String,
}

impl Meter {
    /// A script that asks for JSON gets no step lines.
    pub fn new(json: bool) -> Self {
        let bar = ProgressBar::no_length();
        Self { prints_steps: bar.is_hidden() && !json, bar, step: String::new() }
    }

    /// `total` is 0 for a step that has no measure.
    pub fn show(&mut self, step: &str, done: u64, total: u64) {
        let step = terminal::escaped(step);
        if self.prints_steps && step != self.step {
            terminal::complain(&format!("... {step}"));
        }
        if !self.bar.is_hidden() {
            let template = if total == 0 { UNMEASURED } else { MEASURED };
            let style = ProgressStyle::with_template(template).expect("the templates are valid");
            self.bar.set_style(style.progress_chars("=> "));
            self.bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            self.bar.set_message(step.clone());
            if self.step.is_empty() {
                self.bar.enable_steady_tick(REDRAW);
            }
        }
        self.step = step;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
