//! `completions SHELL`.

use clap_complete::Shell;

use crate::{failure::Failure, terminal};

pub fn run(shell: Shell, mut command: clap::Command) -> Result<(), Failure> {
    let name = command.get_name().to_owned();
    // Into memory, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end())
}
