//! Reaching addresses: resolve at each dial, try every answer, and remember what went wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use super::{
    Links, Origin, Party,
    hello::greeting,
    local::LocalNode,
    reach::{Problem, Reach},
};
use crate::{
    format::Body,
    io::{Io, Output, debug},
    types::limits::printable,
    types::{Error, LinkId, NodeId, Time},
};

/// The pause after a failed dial doubles from the first to the last of these, in heartbeats.
const FIRST_PAUSE: f32 = 0.5;
const LAST_PAUSE: u32 = 5;
/// The answers of one host name that are tried.
const MAX_ANSWERS: usize = 64;

/// An address that the node wants a link to.
#[derive(Default)]
pub struct Target {
    recipient: Option<NodeId>,
    resolving: bool,
    retry_at: Time,
    pause: Duration,
    unresolved: Option<String>,
    answers: BTreeMap<SocketAddr, Reach>,
}

impl Links {
    /// Dials these addresses until told otherwise. With an ID, only that node will do.
    pub fn dial(&mut self, io: &mut Io, me: &LocalNode, wanted: BTreeMap<String, Option<NodeId>>) {
        self.targets.retain(|address, target| target.resolving || wanted.contains_key(address));
        for (address, recipient) in wanted {
            let target = self.targets.entry(address.clone()).or_default();
            if std::mem::replace(&mut target.recipient, recipient) != recipient {
                // A refusal may have been of the old recipient only.
                target
                    .answers
                    .retain(|_, reach| !matches!(reach, Reach::Failed(Problem::Refusal(_))));
                target.retry_at = io.now();
            }
            if target.resolving || io.now() < target.retry_at {
                continue;
            }
            target.resolving = true;
            match address.parse() {
                Ok(socket) => self.handle_resolved(io, me, &address, Ok(vec![socket])),
                Err(_) => io.emit(Output::Resolve(address)),
            }
        }
    }

    pub fn handle_resolved(
        &mut self,
        io: &mut Io,
        me: &LocalNode,
        address: &str,
        answers: Result<Vec<SocketAddr>, String>,
    ) {
        let Some(target) = self.targets.get_mut(address).filter(|t| t.resolving) else { return };
        let heartbeat = io.heartbeat();
        target.resolving = false;
        target.pause =
            (target.pause * 2).clamp(heartbeat.mul_f32(FIRST_PAUSE), heartbeat * LAST_PAUSE);
        target.retry_at = io.now() + target.pause;
        let sockets: BTreeSet<_> = answers.iter().flatten().copied().take(MAX_ANSWERS).collect();
        target.unresolved = sockets.is_empty().then(|| match answers {
            Ok(_) => "the name has no address".into(),
            Err(why) => printable(&why),
        });
        target.answers.retain(|socket, _| sockets.contains(socket));
        let mut to_dial = Vec::new();
        for socket in sockets {
            let origin = Origin::Dialled { address: address.into(), socket };
            let party = self.links.values().find(|l| l.origin == origin).map(|l| l.party);
            let reach = target.answers.entry(socket).or_insert(Reach::Pending);
            match party {
                Some(Party::Node(id)) => *reach = Reach::Peer(id),
                // Also where this node answered: behind a load balancer, another may be next.
                None => to_dial.push((socket, origin)),
                _ => {}
            }
        }
        let recipient = target.recipient;
        for (to, origin) in to_dial {
            let link = self.open(io, origin, recipient);
            let hello = greeting(io, me, &self.status, recipient);
            io.emit(Output::Dial { link, to });
            io.send(link, Body::hello(hello));
        }
    }

    /// What was found at each answer for an address. There is always at least one item.
    pub fn reach(&self, address: &str) -> Vec<(Option<SocketAddr>, Reach)> {
        let whole = match self.targets.get(address) {
            Some(Target { unresolved: Some(why), .. }) => {
                Reach::Failed(Problem::Unresolved(why.clone()))
            }
            Some(Target { answers, .. }) if !answers.is_empty() => {
                return answers
                    .iter()
                    .map(|(socket, reach)| (Some(*socket), reach.clone()))
                    .collect();
            }
            _ => Reach::Pending,
        };
        vec![(None, whole)]
    }

    /// [`reach`](Self::reach), in words.
    pub fn describe(&self, address: &str) -> String {
        match &self.reach(address)[..] {
            [(_, only)] => only.to_string(),
            several => {
                let one = |(socket, reach): &(Option<SocketAddr>, Reach)| {
                    format!("{} {reach}", socket.map(|s| s.to_string()).unwrap_or_default())
                };
                several.iter().map(one).collect::<Vec<_>>().join(", ")
            }
        }
    }

    /// The one node that dials of this address ask for, if any.
    pub fn recipient(&self, address: &str) -> Option<NodeId> {
        self.targets.get(address)?.recipient
    }

    /// The refusals that the latest dials have met.
    pub fn refusals(&self) -> impl Iterator<Item = &Error> {
        let answers = self.targets.values().flat_map(|target| target.answers.values());
        answers.filter_map(|reach| match reach {
            Reach::Failed(Problem::Refusal(error)) => Some(error),
            _ => None,
        })
    }

    /// The address that this node dialled, if it made the link.
    pub fn dialled_address(&self, link: LinkId) -> Option<&str> {
        match &self.links.get(&link)?.origin {
            Origin::Dialled { address, .. } => Some(address),
            Origin::Accepted(_) => None,
        }
    }

    /// Whether a dial of the address that a peer advertises has reached that peer.
    pub fn is_dialled_back(&self, id: NodeId) -> bool {
        let target = self.peer(id).and_then(|peer| self.targets.get(&peer.profile.address));
        target.is_some_and(|target| target.answers.values().any(|reach| *reach == Reach::Peer(id)))
    }

    pub(super) fn dial_reached(&mut self, address: &str, socket: SocketAddr, reach: Reach) {
        if let Some(answer) = self.targets.get_mut(address).and_then(|t| t.answers.get_mut(&socket))
        {
            *answer = reach;
        }
    }

    pub(super) fn dial_ended(&mut self, io: &mut Io, address: &str, to: SocketAddr, why: Problem) {
        if let Problem::Junk(_) | Problem::Refusal(_) = why {
            io.warn(format!("cannot use {address}: {why}"));
        }
        // It may be the leader's address.
        self.has_changed |= why == Problem::Refused;
        // A dying process may drop its links before its port, and reset the first redial. Only the
        // second is refused, and failover should not wait a pause for that.
        let first_pause = io.heartbeat().mul_f32(FIRST_PAUSE);
        if let (Problem::Broken(_), Some(target)) = (&why, self.targets.get_mut(address))
            && target.pause <= first_pause
        {
            (target.retry_at, self.has_changed) = (io.now(), true);
        }
        // An address that stays down is dialled twice a second, and logged once.
        let reach = Reach::Failed(why);
        let before = self.targets.get(address).and_then(|target| target.answers.get(&to));
        if before.is_some_and(|before| *before != reach && !matches!(before, Reach::Peer(_))) {
            debug!(io.logger(), "link to {address} failed: {reach}");
        }
        self.dial_reached(address, to, reach);
    }

    /// A node has just come up, so an address that failed may work now.
    pub(super) fn retry_refused(&mut self, now: Time) {
        for target in self.targets.values_mut() {
            if target.answers.values().any(|reach| *reach == Reach::Failed(Problem::Refused)) {
                target.retry_at = now;
            }
        }
    }
}
