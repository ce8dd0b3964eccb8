//! Where the settings come from, besides flags. Every subcommand reads them alike.

use std::path::Path;

use raftwright::config::Loader;

/// The keys that are the command's, and not the library's.
const OWN_KEYS: [&str; 3] = ["http", "log_level", "log_format"];

/// The variables over the file.
pub fn loader(file: Option<&Path>) -> Loader {
    let loader = OWN_KEYS.into_iter().fold(Loader::new(), Loader::claim).environment();
    file.into_iter().fold(loader, Loader::file)
}
