//! A config, which the package fills with keys as text.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use pyo3::prelude::*;
use raftwright::config::Loader;

use crate::results::raise;

#[pyclass(frozen, module = "raftwright._native")]
pub struct Config(pub raftwright::Config);

#[pymethods]
impl Config {
    /// The config, and the values of the `claimed` keys that were set.
    #[staticmethod]
    fn load(
        py: Python<'_>,
        file: Option<PathBuf>,
        variables: Vec<(OsString, OsString)>,
        claimed: Vec<String>,
    ) -> PyResult<(Self, BTreeMap<String, String>)> {
        let loader = claimed.iter().fold(Loader::new().variables(variables), Loader::claim);
        let loader = file.into_iter().fold(loader, Loader::file);
        let loaded = py.detach(|| loader.load()).map_err(raise)?;
        let value = |key: String| loaded.claimed(&key).map(|it| (key, it.value().to_owned()));
        let values = claimed.into_iter().filter_map(value).collect();
        Ok((Self(loaded.config), values))
    }

    fn with_key(&self, key: &str, value: &str) -> PyResult<Self> {
        let mut config = self.0.clone();
        config.set(key, value).map_err(raise)?;
        Ok(Self(config))
    }

    fn with_tag(&self, key: &str, value: &str) -> Self {
        Self(self.0.clone().tag(key, value))
    }

    fn data_dir(&self) -> Option<PathBuf> {
        Some(self.0.data_dir()).filter(|path| !path.as_os_str().is_empty()).map(Into::into)
    }

    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.validate()).map_err(raise)
    }
}
