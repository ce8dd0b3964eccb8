//! Addresses as people type them.

/// The host and, if there is one, the port. Neither is checked.
pub(super) fn split(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    }
}

/// The address, with this port if it had none.
pub(super) fn with_port(address: &str, port: u16) -> String {
    match split(address) {
        (host, None) => format!("{host}:{port}"),
        _ => address.into(),
    }
}

/// The port, if it is a number that a port can be.
pub(super) fn port(address: &str) -> Option<u16> {
    split(address).1.filter(|port| port.bytes().all(|b| b.is_ascii_digit()))?.parse().ok()
}

/// Whether two addresses are the same without asking a resolver.
pub(super) fn same(a: &str, b: &str) -> bool {
    port(a) == port(b) && split(a).0.eq_ignore_ascii_case(split(b).0)
}
