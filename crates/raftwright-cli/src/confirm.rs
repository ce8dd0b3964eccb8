//! Asking before a step that cannot simply be taken back.

use std::io::{self, IsTerminal, Write};

use clap::Args;

use crate::{failure::Failure, terminal};

const NOT_CONFIRMED: &str = "not_confirmed";

#[derive(Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Says what is about to happen, and succeeds if the operator agrees.
    pub fn obtain(&self, intent: &str) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        // An answer from a pipe is not a person's, and a question in a file is seen by nobody.
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            let message = format!(
                "there is no terminal to ask on, so nothing was changed. To go ahead, repeat the \
                 command with `--yes`.\n{intent}"
            );
            return Err(Failure::new(NOT_CONFIRMED, message));
        }
        intent.lines().for_each(|line| terminal::complain(&terminal::escaped(line)));
        let mut answer = String::new();
        let asked = write!(io::stderr(), "Go ahead? [y/N] ");
        let answered = asked.and_then(|()| io::stdin().read_line(&mut answer));
        if answered.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(());
        }
        Err(Failure::new(NOT_CONFIRMED, "the answer was not yes, so nothing was changed"))
    }
}
