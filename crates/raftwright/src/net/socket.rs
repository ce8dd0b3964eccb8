//! The sockets. Above this file a link is a stream of bytes, so encryption belongs here.

use std::{
    io::{self, ErrorKind, IoSlice, Read},
    net::{Shutdown, SocketAddr},
};

use mio::{
    Interest, Registry, Token,
    net::{TcpListener, TcpStream},
};
use raftwright_core::{Error, ErrorCode};
use socket2::SockRef;

pub(crate) struct Listener {
    listener: TcpListener,
    port: u16,
}

impl Listener {
    /// Binds the first of the addresses that this machine has. `mio` sets `SO_REUSEADDR`, so a
    /// restart need not wait for old connections to time out.
    pub fn bind(addresses: &[SocketAddr]) -> Result<Self, Error> {
        let mut message = String::from("`listen` names no address; write it as host:port");
        for &address in addresses {
            let bound = TcpListener::bind(address)
                .and_then(|listener| Ok(Self { port: listener.local_addr()?.port(), listener }));
            let error = match bound {
                Ok(listener) => return Ok(listener),
                Err(error) => error,
            };
            let cure = match error.kind() {
                ErrorKind::AddrInUse => "stop what listens there, or give `listen` another port",
                ErrorKind::PermissionDenied => "give `listen` a port above 1023",
                _ => "give `listen` one of this machine's addresses",
            };
            message = format!("cannot listen on {address}: {error}; {cure}");
            // The name's next address might be free, but peers would reach the other listener.
            if error.kind() == ErrorKind::AddrInUse {
                break;
            }
        }
        Err(Error::new(ErrorCode::InvalidConfig, message))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.listener, token, Interest::READABLE)
    }

    pub fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        let (stream, from) = self.listener.accept()?;
        Ok((Socket(stream), from))
    }
}

impl Drop for Listener {
    /// A child process that the host is just starting holds a copy of the descriptor, so closing
    /// it might not free the port.
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

/// A connection that never blocks.
pub(crate) struct Socket(TcpStream);

impl Socket {
    pub fn dial(to: SocketAddr) -> io::Result<Self> {
        TcpStream::connect(to).map(Self)
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        // Frames are already gathered by the turn, and any further wait is only latency.
        self.0.set_nodelay(true)?;
        registry.register(&mut self.0, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Whether a dial has succeeded yet.
    pub fn is_connected(&self) -> io::Result<bool> {
        if let Some(error) = self.0.take_error()? {
            return Err(error);
        }
        match self.0.peer_addr() {
            // Dialling a free local port can connect the socket to itself.
            Ok(peer) if peer == self.0.local_addr()? => Err(ErrorKind::ConnectionRefused.into()),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Less than a full buffer means that nothing more has arrived.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }

    pub fn send(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        SockRef::from(&self.0).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
    }
}
