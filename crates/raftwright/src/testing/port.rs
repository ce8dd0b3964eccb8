//! Ports that stay free for a node that starts later, or starts again.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

use crate::{Error, ErrorCode};

/// A loopback TCP port that the system gives to nobody else until this is dropped.
///
/// A node in any process can listen on it, stop, and listen again. While none does, a connection to
/// it is refused.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _holder: Option<Socket>,
}

impl Port {
    /// Reserves a free port on 127.0.0.1.
    pub fn reserve() -> Result<Self, Error> {
        Self::bind().map_err(|error| {
            let message = format!("cannot find a free port on 127.0.0.1: {error}");
            Error::new(ErrorCode::InvalidConfig, message)
        })
    }

    fn bind() -> io::Result<Self> {
        let holder = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        holder.set_reuse_address(true)?;
        holder.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = holder.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        // Only Linux lets a listener share its port with a socket that is merely bound.
        let holder = cfg!(target_os = "linux").then_some(holder);
        Ok(Self { address, _holder: holder })
    }

    /// 127.0.0.1 with the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::HashSet,
        net::{TcpListener, TcpStream},
    };

    use super::*;

    #[test]
    fn no_port_is_given_out_twice() {
        let ports: Vec<_> = (0..500).map(|_| Port::reserve().unwrap()).collect();
        assert_eq!(ports.iter().map(Port::address).collect::<HashSet<_>>().len(), ports.len());
    }

    #[test]
    fn a_port_refuses_connections_between_listeners() {
        let port = Port::reserve().unwrap();
        for _ in 0..2 {
            let refusal = TcpStream::connect(port.address()).unwrap_err();
            assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
            let listener = TcpListener::bind(port.address()).unwrap();
            TcpStream::connect(port.address()).unwrap();
            // A child that another test is starting may hold a copy, which would go on listening.
            socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both).unwrap();
        }
    }
}
