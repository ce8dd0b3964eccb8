//! An operator's request while a node in this process works on it.

use raftwright_core::{Error, admin};
use serde_json::Value;

use super::{Request, Responder, Then};
use crate::backup::Target;

pub(crate) struct Call {
    pub request: admin::Request,
    /// Where the snapshot goes, if this is a backup.
    pub backup: Option<Target>,
    pub responder: Responder,
    /// About the memory that `request` takes.
    pub accounted_bytes: usize,
}

impl Call {
    pub fn new(request: Request, responder: Responder) -> Result<Box<Self>, Error> {
        request.check()?;
        let backup = match &request.then {
            Then::SaveAs(path) => Some(Target::check(path)?),
            Then::Answer | Then::TakeMembers => None,
        };
        let accounted_bytes = serde_json::to_value(&request.wire).map_or(0, |it| text_bytes(&it));
        Ok(Box::new(Self { request: request.wire, backup, responder, accounted_bytes }))
    }
}

/// Only its text can make a request large, and its JSON has all of that.
fn text_bytes(json: &Value) -> usize {
    const STRING_OVERHEAD: usize = 64;
    match json {
        Value::String(text) => STRING_OVERHEAD + text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| STRING_OVERHEAD + key.len() + text_bytes(value)).sum()
        }
        _ => 0,
    }
}
