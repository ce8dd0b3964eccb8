//! Ports that stay free for a node that starts later, or starts again.
//!
//! Binding port 0 and letting go is a race: the system may hand that port to the next program or
//! outgoing connection. So these come from outside its range, and each is locked by holding the UDP
//! port of the same number, which works across users and ends with its process.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::net::TcpSocket;

use super::{Problem, Result};

/// Clear of the well-known services, and below the default ephemeral ranges.
const USUAL: RangeInclusive<u16> = 12_000..=29_999;

/// A loopback TCP port, claimed until this is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _lock: UdpSocket,
}

impl Port {
    pub fn claim() -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let candidates = candidates();
        // Each process starts elsewhere and moves on, so a port is seldom used again soon.
        let start = std::process::id() as usize * 211;
        let port = (0..candidates.len()).find_map(|_| {
            Self::try_claim(
                candidates[(start + NEXT.fetch_add(1, Ordering::Relaxed)) % candidates.len()],
            )
        });
        port.ok_or_else(|| Problem("no port on 127.0.0.1 can be opened".into()))
    }

    fn try_claim(port: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let lock = UdpSocket::bind(address).ok()?;
        // The probe never listens. A child that another thread is starting holds a copy of it for a
        // moment, and a listening copy would keep the node out.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(address).ok()?;
        Some(Self { address, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn candidates() -> Vec<u16> {
    const ENOUGH: usize = 500;
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let bounds: Vec<u16> =
        range.split_whitespace().filter_map(|bound| bound.parse().ok()).collect();
    let [low, high] = bounds[..] else { return USUAL.collect() };
    let outside = |ports: RangeInclusive<u16>| -> Vec<u16> {
        ports.filter(|port| !(low..=high).contains(port)).collect()
    };
    let choices = [USUAL, 1024..=u16::MAX].into_iter().map(outside);
    choices.into_iter().find(|ports| ports.len() >= ENOUGH).unwrap_or_else(|| USUAL.collect())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_that_is_claimed_or_listened_on_is_not_given_out() {
        let Port { address, _lock: lock } = Port::claim().unwrap();
        assert!(Port::try_claim(address.port()).is_none());
        let _listener = TcpListener::bind(address).unwrap();
        drop(lock);
        assert!(Port::try_claim(address.port()).is_none());
    }
}
