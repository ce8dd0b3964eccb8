//! Frames on a blocking socket, with or without TLS.

use std::{
    io::{self, ErrorKind, IoSlice, Read, Write},
    net::TcpStream,
};

use bytes::Bytes;

use super::deadline::Deadline;
use crate::{
    frame::{Decoder, Encoder, Junk},
    security::{PEER_HAS_NONE, Session, THIS_SIDE_HAS_NONE, Tls, TlsFault},
};

/// Inside an I/O error: one side does not believe the other, for this reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unauthenticated(String);

pub(super) struct Stream {
    socket: TcpStream,
    session: Option<Session>,
    encoder: Encoder,
    decoder: Decoder,
    /// Read and decrypted, and not yet decoded.
    unread: Vec<u8>,
}

impl Stream {
    /// Returns once the node has proved who it is. Whether it believes this side shows only in
    /// what comes next.
    pub fn open(socket: TcpStream, tls: Option<&Tls>, deadline: Deadline) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let (encoder, decoder) = (Encoder::default(), Decoder::new());
        let session = tls.map(Tls::dial).transpose()?;
        let mut stream = Self { socket, session, encoder, decoder, unread: vec![] };
        while stream.session.as_ref().is_some_and(Session::is_handshaking) {
            stream.write(&[], deadline)?;
            stream.read(deadline)?;
        }
        Ok(stream)
    }

    pub fn send(&mut self, frame: Bytes, deadline: Deadline) -> io::Result<()> {
        self.encoder.push(frame);
        let bytes: Vec<u8> = self.encoder.slices().flat_map(|slice| slice.to_vec()).collect();
        self.encoder.advance(bytes.len());
        self.write(&bytes, deadline)
    }

    pub fn receive(&mut self, limit: usize, deadline: Deadline) -> io::Result<Bytes> {
        loop {
            let mut input = &self.unread[..];
            let decoded = self.decoder.decode(&mut input, || limit);
            self.unread.drain(..self.unread.len() - input.len());
            match decoded.map_err(not_a_node)? {
                Some(frame) => return Ok(frame),
                None => self.read(deadline)?,
            }
        }
    }

    /// One write, so that a node that refuses this side has read everything when it hangs up.
    /// Unread bytes would reset the connection, which can lose the reason.
    fn write(&mut self, bytes: &[u8], deadline: Deadline) -> io::Result<()> {
        let (mut records, mut bytes) = (Vec::new(), bytes);
        if let Some(session) = &mut self.session {
            while !bytes.is_empty() || session.has_output() {
                bytes = &bytes[session.encrypt(&[IoSlice::new(bytes)])?..];
                session.send(&mut records)?;
            }
            bytes = &records;
        }
        self.socket.set_write_timeout(Some(deadline.left()?))?;
        // A plain write suppresses SIGPIPE, and a vectored one may not.
        self.socket.write_all(bytes)
    }

    fn read(&mut self, deadline: Deadline) -> io::Result<()> {
        let mut buffer = [0; 32 << 10];
        self.socket.set_read_timeout(Some(deadline.left()?))?;
        let input = match self.socket.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(count) => &buffer[..count],
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            Err(error) => return Err(error),
        };
        let Some(session) = &mut self.session else {
            self.unread.extend_from_slice(input);
            return Ok(());
        };
        let keep = |data: &[u8]| {
            self.unread.extend_from_slice(data);
            Ok(())
        };
        let Err(fault) = session.decrypt(input, keep) else { return Ok(()) };
        // Its alert lets the node log why.
        let mut alert = Vec::new();
        let _ = session.send(&mut alert).and_then(|()| self.socket.write_all(&alert));
        Err(match fault {
            TlsFault::Plain => unauthenticated(PEER_HAS_NONE),
            TlsFault::Junk(junk) => not_a_node(junk),
            TlsFault::Unauthenticated(why) => unauthenticated(why),
            TlsFault::Broken(why) => io::Error::other(why),
        })
    }
}

fn unauthenticated(why: impl Into<String>) -> io::Error {
    io::Error::other(Unauthenticated(why.into()))
}

fn not_a_node(junk: Junk) -> io::Error {
    match junk {
        Junk::Tls => unauthenticated(THIS_SIDE_HAS_NONE),
        junk => io::Error::other(format!("it sent {junk}")),
    }
}
