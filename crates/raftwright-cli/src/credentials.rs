//! The flags for a secret or certificates, which `serve`, the online commands, `recover` and
//! `vouch` share, and `keygen`.

use std::path::Path;

use clap::Args;
use raftwright::{
    Error,
    config::Loader,
    security::{self, Credentials},
};

use crate::{failure::Failure, sources, terminal};

const HEADING: &str =
    "Credentials (also variables, such as RAFTWRIGHT_SECRET_FILE, and config keys)";

#[derive(Args, Clone)]
#[group(id = "credentials")]
pub struct Flags {
    /// The file with the cluster's secret, from `raftwright keygen`; two during a rotation
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    secret_file: Option<String>,
    /// In place of a secret: the CAs to trust, as PEM
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    tls_ca_file: Option<String>,
    /// This side's certificate, followed by any intermediate ones
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    tls_cert_file: Option<String>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    tls_key_file: Option<String>,
    /// Accept only certificates with this DNS name, if the CA also serves others
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    tls_name: Option<String>,

    /// The secret itself. `ps` shows a flag to every user, so prefer the file or RAFTWRIGHT_SECRET
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = HEADING)]
    secret: Option<String>,
    /// The text of --tls-ca-file
    #[arg(long, value_name = "PEM", allow_hyphen_values = true, help_heading = HEADING)]
    tls_ca: Option<String>,
    /// The text of --tls-cert-file
    #[arg(long, value_name = "PEM", allow_hyphen_values = true, help_heading = HEADING)]
    tls_cert: Option<String>,
    /// The text of --tls-key-file, which `ps` shows too
    #[arg(long, value_name = "PEM", allow_hyphen_values = true, help_heading = HEADING)]
    tls_key: Option<String>,
}

impl Flags {
    /// Lays these flags over a loader's other sources.
    pub fn over(&self, loader: Loader) -> Loader {
        let texts = [
            ("secret", &self.secret),
            ("tls_ca", &self.tls_ca),
            ("tls_cert", &self.tls_cert),
            ("tls_key", &self.tls_key),
        ];
        let all = given(self.names()).chain(given(texts));
        all.fold(loader, |loader, (key, value)| loader.flag(key, value))
    }

    /// The credentials that `serve` would take from these flags, the variables and the file.
    pub fn load(&self, config: Option<&Path>) -> Result<Credentials, Error> {
        Ok(self.over(sources::loader(config)).load()?.config.credentials())
    }

    /// The flags that a suggested command repeats. No secret or key is among them.
    pub fn to_repeat(&self, config: Option<&Path>) -> Vec<(String, String)> {
        let config = config.map(|path| ("config", path.to_string_lossy().into_owned()));
        let all = given(self.names()).map(|(key, value)| (key, value.into())).chain(config);
        all.map(|(key, value)| (flag(key), value)).collect()
    }

    fn names(&self) -> [(&'static str, &Option<String>); 5] {
        [
            ("secret_file", &self.secret_file),
            ("tls_ca_file", &self.tls_ca_file),
            ("tls_cert_file", &self.tls_cert_file),
            ("tls_key_file", &self.tls_key_file),
            ("tls_name", &self.tls_name),
        ]
    }
}

fn given<'a>(
    flags: impl IntoIterator<Item = (&'static str, &'a Option<String>)>,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    flags.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)))
}

/// The flag for a config key.
pub fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

pub fn keygen() -> Result<(), Failure> {
    terminal::print(&security::keygen()?)
}
