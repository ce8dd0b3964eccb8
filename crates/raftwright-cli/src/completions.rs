//! `completions SHELL`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Arguments, NAME, failure::Failure, terminal};

pub fn run(shell: Shell) -> Result<(), Failure> {
    // Into memory, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), NAME, &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end())
}
