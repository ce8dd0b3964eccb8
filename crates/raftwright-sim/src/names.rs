//! The name service.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

/// Host names and their answers.
#[derive(Debug, Default)]
pub struct Names {
    hosts: BTreeMap<String, Vec<IpAddr>>,
    /// While set, no name resolves. An IP address needs no look-up, so it still does.
    pub down: bool,
}

impl Names {
    /// Gives a host these answers. With none, it does not resolve.
    pub fn set(&mut self, host: impl Into<String>, answers: impl Into<Vec<IpAddr>>) {
        self.hosts.insert(host.into(), answers.into());
    }

    pub(crate) fn resolve(&self, address: &str) -> Result<Vec<SocketAddr>, String> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        if self.down {
            return Err("temporary failure in name resolution".into());
        }
        let (host, port) = address.rsplit_once(':').ok_or("invalid socket address")?;
        let port: u16 = port.parse().map_err(|_| "invalid port value")?;
        let answers = self.hosts.get(host).filter(|answers| !answers.is_empty());
        Ok(answers.ok_or("name not known")?.iter().map(|ip| SocketAddr::new(*ip, port)).collect())
    }
}
