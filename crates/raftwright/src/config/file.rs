//! Keys from TOML or JSON, each with its line.

use std::path::Path;

use jsonc_parser::ast;
use raftwright_core::Error;
use toml::de::{DeTable, DeValue};

use super::value::{Entry, Value};
use crate::text::{self, Unreadable, invalid, line_at};

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, Error> {
    let name = path.display().to_string();
    let text = text::read(path).map_err(|why| {
        let place = match why {
            Unreadable::NotText { line: Some(line) } => format!("{name}, line {line}"),
            _ => name.clone(),
        };
        invalid(Some(&place), format_args!("cannot read the config file: {why}"))
    })?;
    parse(&name, &text)
}

/// The content tells the format, since mounted files and pipes often have no extension.
pub(super) fn parse(name: &str, text: &str) -> Result<Vec<Entry>, Error> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let start = text.trim_start();
    let is_json = start.starts_with(['{', '/'])
        || start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    if is_json {
        return parse_json(name, &text);
    }
    // Text from a web page has no-break spaces, which TOML refuses and nobody can see.
    parse_toml(name, &text).or_else(|_| parse_toml(name, &text.replace('\u{a0}', " ")))
}

fn place(name: &str, text: &[u8], offset: usize) -> String {
    format!("{name}, line {}", line_at(text, offset))
}

fn parse_toml(name: &str, text: &str) -> Result<Vec<Entry>, Error> {
    let at = |offset| place(name, text.as_bytes(), offset);
    let table = DeTable::parse(text).map_err(|error| {
        let place = error.span().map_or(name.into(), |span| at(span.start));
        let form = "a line reads key = \"value\", with straight quotes around text";
        invalid(Some(&place), format_args!("this is not TOML ({}); {form}", error.message()))
    })?;
    let mut rows: Vec<_> = table.get_ref().iter().collect();
    rows.sort_by_key(|(key, _)| key.span().start);
    let entries = rows.into_iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        value: from_toml(value.get_ref()),
        place: Some(at(key.span().start)),
    });
    Ok(entries.collect())
}

fn from_toml(value: &DeValue<'_>) -> Value {
    match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Boolean(switch) => Value::Text(switch.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|v| from_toml(v.get_ref())).collect())
        }
        DeValue::Table(rows) => Value::Table(
            rows.iter().map(|(k, v)| (k.get_ref().to_string(), from_toml(v.get_ref()))).collect(),
        ),
    }
}

/// Comments and trailing commas are accepted, as most editors' own JSON files have them.
fn parse_json(name: &str, text: &str) -> Result<Vec<Entry>, Error> {
    let at = |offset| place(name, text.as_bytes(), offset);
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    let parsed = parsed.map_err(|error| {
        invalid(Some(&at(error.range().start)), format_args!("this is not JSON: {}", error.kind()))
    })?;
    let Some(ast::Value::Object(object)) = parsed.value else {
        return Err(invalid(Some(name), "a JSON config is one object, such as {\"name\": \"n1\"}"));
    };
    let entries = object.properties.iter().filter_map(|property| {
        Some(Entry {
            key: property.name.as_str().into(),
            value: from_json(&property.value)?,
            place: Some(at(property.range.start)),
        })
    });
    Ok(entries.collect())
}

/// `null` is a value left out.
fn from_json(value: &ast::Value<'_>) -> Option<Value> {
    Some(match value {
        ast::Value::NullKeyword(_) => return None,
        ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
        ast::Value::NumberLit(number) => Value::Text(number.value.into()),
        ast::Value::BooleanLit(switch) => Value::Text(switch.value.to_string()),
        ast::Value::Array(list) => {
            Value::List(list.elements.iter().filter_map(from_json).collect())
        }
        ast::Value::Object(object) => {
            let rows = object.properties.iter();
            let rows =
                rows.filter_map(|row| Some((row.name.as_str().into(), from_json(&row.value)?)));
            Value::Table(rows.collect())
        }
    })
}
