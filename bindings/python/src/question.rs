//! An operator's request, which the package words alike for a node and for an admin client.

use std::{collections::BTreeMap, path::PathBuf};

use pyo3::{exceptions::PyTypeError, prelude::*, types::PyString};
use raftwright::{Change, Error, PolicyChange, Publication, Token, Transfer, Voters, config};
use serde::Deserialize;

/// It comes as JSON. A path need not be text, so one by itself asks for a backup.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Plan(Change),
    Change(Change),
    Leave { force: bool },
    Scale(Keys),
    SetPolicy(Keys),
    SafeToStop,
    Transfer(Option<String>),
    Publish { publication: Publication, token: Option<Token> },
    Backup(PathBuf),
}

/// A change of policy in a config's spellings.
#[derive(Deserialize)]
pub struct Keys {
    keys: BTreeMap<String, String>,
    pub force: bool,
}

impl Keys {
    pub fn change(&self) -> Result<PolicyChange, Error> {
        Ok(config::parse_policy(&self.keys)?.force(self.force))
    }

    pub fn voters(&self) -> Result<Voters, Error> {
        // A `PolicyChange` shows what it holds only as JSON.
        let voters = serde_json::to_value(self.change()?).map(|mut change| change["voters"].take());
        Ok(voters.and_then(serde_json::from_value).expect("the package gives this key"))
    }
}

pub fn transfer(to: Option<String>) -> Transfer {
    to.map_or_else(Transfer::best, Transfer::to)
}

impl FromPyObject<'_, '_> for Question {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(text) = object.cast::<PyString>() else { return object.extract().map(Self::Backup) };
        // By way of a `Value`, so that no refusal speaks of lines and columns.
        let question = serde_json::from_str(text.to_str()?).and_then(serde_json::from_value);
        question.map_err(|error| PyTypeError::new_err(error.to_string()))
    }
}
