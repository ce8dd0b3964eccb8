//! What every error and explanation must be like, whatever the input was.

use raftwright_core::{Error, ErrorCode};

/// Text for people says something, and holds nothing that a terminal would obey.
#[track_caller]
pub fn check_text(text: &str) {
    assert!(!text.is_empty() && !text.contains(char::is_control), "{text:?} is not printable");
}

/// The value, or `None` after checking that the error has one of these codes and can be shown.
#[track_caller]
pub fn unless_refused<T>(result: Result<T, Error>, codes: &[ErrorCode]) -> Option<T> {
    if let Err(error) = &result {
        assert!(codes.contains(&error.code()), "{error:?} has none of the codes {codes:?}");
        check_text(error.message());
    }
    result.ok()
}
