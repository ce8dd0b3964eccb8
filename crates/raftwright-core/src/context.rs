//! What every part of the core works with: the clock, randomness, the outputs, the disk and the links.

use crate::{
    format::proto as pb,
    io::{Io, Output},
    member::Stalls,
    store::Store,
    transport::{Identity, Links},
    types::{LinkId, NodeId},
};
#[cfg(test)]
use crate::{
    lifecycle::establish,
    types::{Settings, Time},
};

pub struct Context {
    pub io: Io,
    pub me: Identity,
    pub disk: Store,
    pub links: Links,
    pub stalls: Stalls,
}

impl Context {
    /// Sends to a peer, if there is a link to it.
    pub fn send(&mut self, to: NodeId, body: pb::Body) {
        if let Some(link) = self.links.route(to) {
            self.send_on(link, body);
        }
    }

    pub fn send_on(&mut self, link: LinkId, body: pb::Body) {
        self.io.emit(Output::Send { link, frame: pb::frame(body) });
    }
}

#[cfg(test)]
impl Context {
    /// A new node with no links.
    pub fn for_test() -> Self {
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut io = Io::new(Settings::new("n1:7400"), [1; 32], Time::default(), logger);
        let mut disk = Store::new(pb::NodeMetadata::default(), pb::HardState::default());
        let me = establish(&mut io, &mut disk).unwrap();
        Self { io, me, disk, links: Links::default(), stalls: Stalls::default() }
    }
}
