//! Text as people save and type it.

use std::{fs::File, io::Read, path::Path};

use raftwright_core::{Error, ErrorCode};

/// Far more than a config or a bundle of certificates needs, and little enough that a wrong path
/// cannot fill the memory.
const MAX_FILE_BYTES: usize = 1 << 20;

/// Why a file gave no text. It never quotes the file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("{0}; check the path, and that this user may read it")]
    Io(#[from] std::io::Error),
    #[error("it may have at most {MAX_FILE_BYTES} bytes; check the path")]
    TooLarge,
    #[error("this is not UTF-8 text; save the file as UTF-8")]
    NotText { line: Option<usize> },
}

pub(crate) fn read(path: &Path) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Unreadable::TooLarge);
    }
    // Windows PowerShell's `>` writes UTF-16.
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        let text = String::from_utf16(&units).ok().filter(|_| odd.is_empty());
        text.ok_or(Unreadable::NotText { line: None })
    };
    match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match std::str::from_utf8(&bytes) {
            Ok(text) if !text.contains('\0') => Ok(text.into()),
            Ok(_) => Err(Unreadable::NotText { line: None }),
            Err(error) => {
                Err(Unreadable::NotText { line: Some(line_at(&bytes, error.valid_up_to())) })
            }
        },
    }
}

pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// Text pasted from a web page brings along spaces of no width.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// The items of a list with commas, semicolons or spaces between them.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| c == ',' || c == ';' || is_blank(c)).filter(|word| !word.is_empty())
}

/// Docker's `--env-file` and Windows's `echo` keep the quotes that a shell would remove.
pub(crate) fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// A user's text for a message: escaped, and cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The error for a bad setting. `place` is where it was given, such as a line of a file.
pub(crate) fn invalid(place: Option<&str>, problem: impl std::fmt::Display) -> Error {
    let message = match place {
        Some(place) => format!("{place}: {problem}"),
        None => problem.to_string(),
    };
    Error::new(ErrorCode::InvalidConfig, message)
}
