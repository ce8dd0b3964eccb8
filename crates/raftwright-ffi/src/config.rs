//! A config, as the sources that it will be read from.

use std::ptr;

use raftwright::{config::Loader, security::Credentials, slog::Logger};

use crate::{
    argument::{Text, required},
    code::Code,
    error::{ErrorOut, Result, free, give, guard, guard_or},
    reply::{Reply, ReplyOut, answer},
};

/// How to run a node, with the same keys as in every language. A key that is set beats the
/// environment, which beats the file, in whatever order they are given. One thread may change it,
/// or many may use it.
#[derive(Clone, Default)]
pub struct Config {
    loader: Loader,
    /// Whether the loader has anything to read.
    pub(crate) has_sources: bool,
    keys: Vec<(String, String)>,
    tags: Vec<(String, String)>,
    pub(crate) logger: Option<Logger>,
}

impl Config {
    pub(crate) fn load(&self) -> Result<raftwright::Config> {
        self.lay_over(self.loader.load()?.config)
    }

    /// Adds the keys that were set, and the logger.
    pub(crate) fn lay_over(&self, mut config: raftwright::Config) -> Result<raftwright::Config> {
        self.keys.iter().try_for_each(|(key, value)| config.set(key, value))?;
        let config = self.tags.iter().fold(config, |config, (key, value)| config.tag(key, value));
        Ok(self.logger.iter().cloned().fold(config, raftwright::Config::logger))
    }

    pub(crate) fn credentials(config: Option<&Self>) -> Result<Credentials> {
        config.map_or(Ok(Credentials::none()), |config| Ok(config.load()?.credentials()))
    }

    fn add_source(config: Option<&mut Self>, add: impl FnOnce(Loader) -> Loader) -> Result<()> {
        let config = required(config, "config")?;
        (config.loader, config.has_sources) = (add(config.loader.clone()), true);
        Ok(())
    }
}

/// An empty config. Free it with `raftwright_config_free`. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_new() -> *mut Config {
    guard_or(ptr::null_mut(), || Some(give(Config::default())))
}

/// Sets a key as a person would type it: "seeds" to "a:7400,b:7400", "tags" to "zone=a", or
/// "heartbeat" to "50ms". After an error the config is as it was. Changes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_set(
    config: Option<&mut Config>,
    key: Text,
    value: Text,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let config = required(config, "config")?;
        let (key, value) = (key.get("key")?, value.get("value")?);
        raftwright::Config::default().set(key, value)?;
        config.keys.push((key.into(), value.into()));
        Ok(())
    })
}

/// Adds a label that every member can read. Unlike in "tags", its value may have a comma. Changes
/// `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_tag(
    config: Option<&mut Config>,
    key: Text,
    value: Text,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        required(config, "config")?.tags.push((key.get("key")?.into(), value.get("value")?.into()));
        Ok(())
    })
}

/// Names a TOML or JSON file, which is read each time that the config is used. Changes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_file(
    config: Option<&mut Config>,
    path: Text,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let path = path.path("path")?;
        Config::add_source(config, |loader| loader.file(path))
    })
}

/// Gives TOML or JSON text in place of a file. Changes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_text(
    config: Option<&mut Config>,
    text: Text,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let text = text.get("text")?;
        Config::add_source(config, |loader| loader.text(text))
    })
}

/// Takes the process's variables, such as `RAFTWRIGHT_DATA_DIR`, as they are now. No thread may be
/// in `setenv`. Changes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_environment(
    config: Option<&mut Config>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || Config::add_source(config, Loader::environment))
}

/// Accepts one more key in the file and the environment, for the host's own use. Changes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_claim(
    config: Option<&mut Config>,
    key: Text,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let config = required(config, "config")?;
        config.loader = config.loader.clone().claim(key.get("key")?);
        Ok(())
    })
}

/// The value of a claimed key. Reply: text, which is NULL if no source has the key. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_claimed(
    config: Option<&Config>,
    key: Text,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    answer(reply, error, || {
        let (key, loaded) = (key.get("key")?, required(config, "config")?.loader.load()?);
        Ok(loaded.claimed(key).map_or(().into(), |claimed| Reply::bytes(claimed.value())))
    })
}

/// Runs the checks that a node runs at start, and writes nothing. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_validate(config: Option<&Config>, error: ErrorOut<'_>) -> Code {
    guard(error, || required(config, "config")?.load()?.validate())
}

/// Frees a config that no other thread is using. What was started from it does not need it.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_config_free(config: Option<Box<Config>>) {
    free(config);
}

/// Makes a new value for the key "secret". Reply: text. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_keygen(reply: ReplyOut<'_>, error: ErrorOut<'_>) -> Code {
    answer(reply, error, || raftwright::security::keygen().map(Reply::bytes))
}
