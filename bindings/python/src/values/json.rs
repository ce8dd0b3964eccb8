//! JSON's tokens as Python has them, with `NaN`, `Infinity`, integers of any size and lone
//! surrogates. Rust's JSON parsers refuse some of these, and stored payloads hold them.

use std::{fmt, io::Write};

use base64::{prelude::BASE64_STANDARD, write::EncoderWriter};
use pyo3::{
    IntoPyObjectExt,
    exceptions::PyValueError,
    prelude::*,
    types::{PyBytes, PyInt, PyString},
};
use serde::{Deserializer, Serialize, de::Visitor};

use super::objects::Any;

/// Writes an integer or a finite float.
pub fn write_number(out: &mut Vec<u8>, number: impl Serialize) {
    serde_json::to_writer(out, &number).expect("a vector takes any number");
}

pub fn write_float(out: &mut Vec<u8>, number: f64) {
    match number {
        f64::INFINITY => out.extend(b"Infinity"),
        f64::NEG_INFINITY => out.extend(b"-Infinity"),
        _ if number.is_nan() => out.extend(b"NaN"),
        _ => write_number(out, number),
    }
}

pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(b"{\"$bytes\":\"");
    // It writes its last characters when it is dropped.
    let written = EncoderWriter::new(&mut *out, &BASE64_STANDARD).write_all(bytes);
    written.expect("a vector takes any text");
    out.extend(b"\"}");
}

/// Writes a string, and says whether any JSON parser would give it back. It would not if two
/// surrogates make a pair: as escapes they would merge, so the second is left as it is.
pub fn write_text(out: &mut Vec<u8>, mut text: &[u8]) -> bool {
    let is_special = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\' | 0xed);
    let (mut is_json, mut follows_high_surrogate) = (true, false);
    out.push(b'"');
    // Unlike a search, this looks at many bytes at once.
    let is_plain = !text.iter().fold(false, |found, byte| found | is_special(byte));
    while !is_plain && let Some(at) = text.iter().position(is_special) {
        out.extend(&text[..at]);
        let may_pair = follows_high_surrogate && at == 0;
        follows_high_surrogate = false;
        let mut length = 1;
        match text[at..] {
            [0xed, 0xb0..=0xbf, ..] if may_pair => {
                out.push(0xed);
                is_json = false;
            }
            [0xed, second @ 0xa0..=0xbf, third, ..] => {
                write_escape(out, 0xd000 | u16::from(second & 0x3f) << 6 | u16::from(third & 0x3f));
                (length, follows_high_surrogate) = (3, second < 0xb0);
            }
            [0xed, ..] => out.push(0xed),
            [b'\n', ..] => out.extend(b"\\n"),
            [b'\r', ..] => out.extend(b"\\r"),
            [b'\t', ..] => out.extend(b"\\t"),
            [byte @ (b'"' | b'\\'), ..] => out.extend([b'\\', byte]),
            _ => write_escape(out, text[at].into()),
        }
        text = &text[at + length..];
    }
    out.extend(text);
    out.push(b'"');
    is_json
}

fn write_escape(out: &mut Vec<u8>, unit: u16) {
    out.extend(format!("\\u{unit:04x}").bytes());
}

/// A string in the input, with its quotes and escapes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quoted<'a>(&'a [u8]);

impl<'a> Quoted<'a> {
    pub fn inside(self) -> &'a [u8] {
        &self.0[1..self.0.len() - 1]
    }

    pub fn to_text(self, py: Python<'_>) -> PyResult<Any<'_>> {
        if !self.0.contains(&b'\\') {
            return text_of(py, self.inside());
        }
        // Asked for bytes, it lets surrogates through.
        let mut parser = serde_json::Deserializer::from_slice(self.0);
        let text = parser.deserialize_bytes(Unescaped(py));
        text.map_err(|error| PyValueError::new_err(error.to_string()))?
    }
}

fn text_of<'py>(py: Python<'py>, utf8: &[u8]) -> PyResult<Any<'py>> {
    match PyString::from_bytes(py, utf8) {
        Ok(text) => Ok(text.into_any()),
        Err(_) => PyBytes::new(py, utf8).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}

struct Unescaped<'py>(Python<'py>);

impl<'py> Visitor<'_> for Unescaped<'py> {
    type Value = PyResult<Any<'py>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, utf8: &[u8]) -> Result<Self::Value, E> {
        Ok(text_of(self.0, utf8))
    }
}

pub struct Tokens<'a> {
    input: &'a [u8],
    at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(input: &'a [u8], at: usize) -> Self {
        Self { input, at }
    }

    pub fn unexpected(&self, wanted: &str) -> PyErr {
        PyValueError::new_err(format!("expected {wanted} at byte {}", self.at))
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.input.get(self.at) {
            self.at += 1;
        }
        self.input.get(self.at).copied()
    }

    /// Passes `byte` if it is next.
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    pub fn expect(&mut self, byte: u8) -> PyResult<()> {
        if self.take(byte) { Ok(()) } else { Err(self.unexpected(&format!("`{}`", byte as char))) }
    }

    /// Passes the opening bracket, and says whether an item follows.
    pub fn begin(&mut self, open: u8, close: u8) -> PyResult<bool> {
        self.expect(open)?;
        Ok(!self.take(close))
    }

    /// After an item, says whether another follows.
    pub fn more(&mut self, close: u8) -> PyResult<bool> {
        if self.take(b',') { Ok(true) } else { self.expect(close).map(|()| false) }
    }

    pub fn quoted(&mut self) -> PyResult<Quoted<'a>> {
        self.expect(b'"')?;
        let start = self.at - 1;
        loop {
            let rest = self.input.get(self.at..).unwrap_or_default();
            let found = memchr::memchr2(b'"', b'\\', rest);
            let found = found.ok_or_else(|| self.unexpected("the end of a string"))?;
            self.at += found + 1;
            if rest[found] == b'"' {
                return Ok(Quoted(&self.input[start..self.at]));
            }
            self.at += 1;
        }
    }

    /// A key and its colon.
    pub fn key(&mut self) -> PyResult<Quoted<'a>> {
        let key = self.quoted()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// A number, `null`, `true` or `false`.
    pub fn word<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.peek();
        let rest = &self.input[self.at..];
        let is_part =
            |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        let word = &rest[..rest.iter().take_while(is_part).count()];
        let word = str::from_utf8(word).expect("it is ASCII");
        let value = match word {
            "null" => Ok(py.None().into_bound(py)),
            "true" | "false" => (word == "true").into_bound_py_any(py),
            _ if let Ok(integer) = word.parse::<i64>() => integer.into_bound_py_any(py),
            _ if word.len() > 1 && word.bytes().all(|it| it.is_ascii_digit() || it == b'-') => {
                py.get_type::<PyInt>().call1((word,))
            }
            _ if let Ok(float) = word.parse::<f64>() => float.into_bound_py_any(py),
            _ => Err(self.unexpected("a value")),
        };
        self.at += word.len();
        value
    }
}
