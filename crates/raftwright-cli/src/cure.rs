//! The commands that messages suggest, completed so that they work when typed.
//!
//! A node does not know how the operator reached it, so its messages leave those flags out.

use std::path::Path;

use clap::Subcommand;
use raftwright::Error;

use crate::{offline, operator, terminal};

/// Gives each online command in the text these flags, such as `--addr`, with their values.
pub fn online(text: &str, flags: &[(String, String)]) -> String {
    complete_all(text, operator::Command::has_subcommand, flags)
}

/// Gives these flags to `recover`, the one offline command that asks the members.
pub fn recovery(text: &str, flags: &[(String, String)]) -> String {
    complete_all(text, |name| name == "recover", flags)
}

/// Gives `--data-dir` to each offline command in the text.
pub fn with_directory(text: &str, directory: &Path) -> String {
    complete(text, offline::Command::has_subcommand, "--data-dir", &directory.to_string_lossy())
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

fn complete_all(text: &str, takes: fn(&str) -> bool, flags: &[(String, String)]) -> String {
    flags.iter().fold(text.into(), |text, (flag, value)| complete(&text, takes, flag, value))
}

fn complete(text: &str, takes: fn(&str) -> bool, flag: &str, value: &str) -> String {
    let completed = text.split('`').map(|span| {
        let name = span.strip_prefix("raftwright ").and_then(|rest| rest.split(' ').next());
        if name.is_some_and(takes) && !span.contains(flag) {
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
        assert_eq!(
            online(text, &[("--addr".into(), "a:1".into())]),
            text.replace("remove c", "remove c --addr a:1")
        );
        assert_eq!(
            with_directory(text, Path::new("my app")),
            text.replace("reset", "reset --data-dir 'my app'")
        );
    }
}
