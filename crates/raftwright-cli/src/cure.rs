//! The commands that messages suggest, completed so that they work when typed.
//!
//! A node does not know how the operator reached it, so its messages leave those flags out.

use std::path::Path;

use raftwright::Error;

use crate::terminal;

/// The name that the online form of `vouch` goes by here. Plain `vouch` is the offline form.
pub const ONLINE_VOUCH: &str = "vouch --addr";

/// Adds these flags, with their values, to each command in the text whose name `takes` accepts.
pub fn complete(text: &str, takes: fn(&str) -> bool, flags: &[(String, String)]) -> String {
    flags.iter().fold(text.into(), |text, (flag, value)| add_flag(&text, takes, flag, value))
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

fn add_flag(text: &str, takes: fn(&str) -> bool, flag: &str, value: &str) -> String {
    let completed = text.split('`').map(|span| {
        if name_of(span).is_some_and(takes) && !span.contains(flag) {
            format!("{span} {flag} {}", word(value))
        } else {
            span.into()
        }
    });
    completed.collect::<Vec<_>>().join("`")
}

fn name_of(command: &str) -> Option<&str> {
    let words = command.strip_prefix("raftwright ")?;
    if words.starts_with(ONLINE_VOUCH) { Some(ONLINE_VOUCH) } else { words.split(' ').next() }
}

#[cfg(test)]
mod tests {
    use clap::Subcommand;

    use super::*;
    use crate::{offline, operator};

    #[test]
    fn a_command_gets_the_flag_of_its_kind_unless_it_has_it() {
        let text = "`raftwright change --remove c`, `--force`, `raftwright reset`, \
                    `raftwright vouch --data-dir d`, `raftwright vouch --addr b:2`";
        assert_eq!(
            complete(text, operator::Command::has_subcommand, &[("--addr".into(), "a:1".into())]),
            text.replace("remove c", "remove c --addr a:1")
        );
        assert_eq!(
            complete(
                text,
                offline::Command::has_subcommand,
                &[("--data-dir".into(), "my app".into())]
            ),
            text.replace("reset", "reset --data-dir 'my app'")
        );
    }
}
