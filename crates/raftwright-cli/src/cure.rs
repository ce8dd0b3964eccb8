//! The commands that messages suggest, completed so that they work when typed.
//!
//! A node does not know how the operator reached it, so its messages leave that flag out.

use std::path::Path;

use clap::Subcommand;
use raftwright::Error;

use crate::{offline, operator, terminal};

/// Gives `--addr` to each online command in the text.
pub fn with_address(text: &str, address: &str) -> String {
    complete::<operator::Command>(text, "--addr", address)
}

/// Gives `--data-dir` to each offline command in the text.
pub fn with_directory(text: &str, directory: &Path) -> String {
    complete::<offline::Command>(text, "--data-dir", &directory.to_string_lossy())
}

/// Gives its file to `restore` or `import`, where one of them refuses a file that is for the other.
pub fn with_file(error: Error, file: &Path) -> Error {
    let message = ["restore", "import"].iter().fold(error.message().to_owned(), |text, name| {
        let command = format!("`raftwright {name}");
        text.replace(&format!("{command}`"), &format!("{command} {}`", quoted(file)))
    });
    Error::new(error.code(), message)
}

/// A path as a shell takes it, and safe to show.
pub fn quoted(path: &Path) -> String {
    word(&path.to_string_lossy())
}

fn word(text: &str) -> String {
    // Only a NUL cannot be quoted, and no argument has one.
    terminal::escaped(&shlex::try_quote(text).unwrap_or(text.into()))
}

fn complete<Commands: Subcommand>(text: &str, flag: &str, value: &str) -> String {
    let completed = text.split('`').map(|span| {
        let name = span.strip_prefix("raftwright ").and_then(|rest| rest.split(' ').next());
        if name.is_some_and(Commands::has_subcommand) && !span.contains(flag) {
            format!("{span} {flag} {}", word(value))
        } else {
            span.into()
        }
    });
    completed.collect::<Vec<_>>().join("`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_the_flag_of_its_kind_unless_it_has_it() {
        let text = "`raftwright change --remove c`, `--force`, `raftwright reset`, \
                    `raftwright vouch --data-dir d`";
        assert_eq!(with_address(text, "a:1"), text.replace("remove c", "remove c --addr a:1"));
        assert_eq!(
            with_directory(text, Path::new("my app")),
            text.replace("reset", "reset --data-dir 'my app'")
        );
    }
}
