//! One connection: its socket, the frame that is arriving, and the frames that wait to leave.

use std::io::{self, ErrorKind, IoSlice};

use bytes::Bytes;
use mio::event::Event;
use raftwright_core::{Closed, Core, LinkId};

use super::{
    frame::{Decoder, Encoder, Junk},
    socket::Socket,
};

/// What may wait for a slow peer: a few of the largest frames.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Reads of one link in one turn, so that a busy link cannot starve the others.
const READS_PER_TURN: usize = 8;
/// Two for each frame, and well within `IOV_MAX`.
const SLICES_PER_SEND: usize = 128;

/// For someone who points a browser or `curl` at the wrong port.
const HTTP_ANSWER: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\
    Content-Type: text/plain\r\nContent-Length: 84\r\n\r\n\
    This is a Raftwright node's Raft port, not HTTP. Try `raftwright status --addr ...`\n";

pub(super) struct Link {
    socket: Socket,
    decoder: Decoder,
    encoder: Encoder,
    connected: bool,
    // Readiness is reported by its edges, so it is remembered until it is used up.
    readable: bool,
    writable: bool,
    /// The stream has an end to be read, even after a short read.
    ending: bool,
    /// Reported only after what has arrived is read, since that may say why the peer left.
    send_error: Option<io::Error>,
}

impl Link {
    pub fn new(socket: Socket, connected: bool) -> Self {
        Self {
            socket,
            decoder: Decoder::new(),
            encoder: Encoder::default(),
            connected,
            readable: connected,
            writable: connected,
            ending: false,
            send_error: None,
        }
    }

    pub fn note(&mut self, event: &Event) {
        self.ending |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.ending || !self.connected;
        self.writable |= event.is_writable();
    }

    pub fn has_input(&self) -> bool {
        self.readable
    }

    /// Whether frames wait that could still be sent.
    pub fn has_output(&self) -> bool {
        self.connected && !self.ending && !self.encoder.is_empty()
    }

    /// Gives the core what has arrived.
    pub fn receive(
        &mut self,
        id: LinkId,
        core: &mut Core,
        buffer: &mut [u8],
    ) -> Result<(), Closed> {
        if !self.connected {
            self.connected = self.socket.is_connected().map_err(closed_by)?;
            self.readable = self.connected;
        }
        for _ in 0..READS_PER_TURN {
            if !self.readable {
                return self.send_error.take().map_or(Ok(()), |error| Err(closed_by(error)));
            }
            match self.socket.receive(buffer) {
                Ok(0) => return Err(Closed::Broken("the other side closed the connection".into())),
                Ok(count) => {
                    self.readable = count == buffer.len() || self.ending;
                    self.deliver(id, core, &buffer[..count]).map_err(|junk| self.reject(&junk))?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(closed_by(error)),
            }
        }
        self.readable |= self.send_error.is_some();
        Ok(())
    }

    fn deliver(&mut self, id: LinkId, core: &mut Core, mut input: &[u8]) -> Result<(), Junk> {
        while let Some(frame) = self.decoder.decode(&mut input, || core.frame_limit(id))? {
            core.handle_frame(id, frame);
        }
        if self.decoder.is_inside_frame() {
            core.handle_receiving(id);
        }
        Ok(())
    }

    fn reject(&mut self, junk: &Junk) -> Closed {
        if *junk == Junk::HttpRequest && !self.encoder.has_started() {
            let _ = self.socket.send(&[IoSlice::new(HTTP_ANSWER)]);
        }
        Closed::Junk(junk.to_string())
    }

    /// Queues the frame, unless the queue is full.
    pub fn push(&mut self, frame: Bytes) -> bool {
        let fits = self.encoder.weight() + frame.len() <= MAX_QUEUED_BYTES;
        if fits {
            self.encoder.push(frame);
        }
        fits
    }

    /// Sends as much of the queue as the socket takes.
    pub fn flush(&mut self) {
        while self.connected && self.writable && !self.encoder.is_empty() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_SEND];
            let filled =
                slices.iter_mut().zip(self.encoder.slices()).map(|(to, s)| *to = s).count();
            match self.socket.send(&slices[..filled]) {
                Ok(count) => self.encoder.advance(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    (self.writable, self.readable, self.ending) = (false, true, true);
                    self.send_error = Some(error);
                }
            }
        }
    }
}

pub(super) fn closed_by(error: io::Error) -> Closed {
    match error.kind() {
        ErrorKind::ConnectionRefused => Closed::Refused,
        _ => Closed::Broken(error.to_string()),
    }
}
