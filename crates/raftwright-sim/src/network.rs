//! Hosts, and the connections between them.
//!
//! In calm weather a connection behaves like TCP: a partition holds its frames back, and they
//! arrive in order once it heals. Worse weather loses, doubles and reorders frames too, which the
//! core must bear for all but a connection's first frame each way. A client relies on TCP, so its
//! connections only break.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use raftwright_core::{Closed, limits::LINK_QUEUE_BYTES};

use crate::{
    MachineId,
    dice::Dice,
    process::{Input, ProcessId},
    schedule::{Happening, Schedule},
};

/// As TCP's first retransmission.
const CONNECT_RETRY: Duration = Duration::from_secs(1);
/// How often the receiver of a long frame sees part of it.
const PROGRESS_EVERY: Duration = Duration::from_millis(50);
/// A frame goes on the wire, at the bandwidth of that moment, at most this long before its turn.
const SEND_AHEAD: Duration = Duration::from_millis(50);
/// What the kernel would still send after a close.
const SOCKET_BUFFER: usize = 64 << 10;

/// How the network treats frames.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Weather {
    /// The typical time one way.
    pub latency: Duration,
    /// Added to each frame's latency, without any jitter.
    pub delay: Duration,
    /// The chance that a frame is lost.
    pub loss: f64,
    /// The chance that a frame arrives again, later.
    pub duplication: f64,
    /// The chance that a frame is overtaken.
    pub reordering: f64,
    /// The longest that a doubled or overtaken frame is late.
    pub lateness: Duration,
    /// Whether a partition loses frames, instead of holding them back.
    pub partitions_lose: bool,
    /// Bytes a second, each way on each connection.
    pub bandwidth: u64,
    /// A frame that would bring a connection's queue past this size is dropped, as in the runtime.
    /// So that a small queue still passes large frames, none counts as more than half of it.
    pub queue_bytes: usize,
}

impl Default for Weather {
    fn default() -> Self {
        Self {
            latency: Duration::from_micros(500),
            delay: Duration::ZERO,
            loss: 0.0,
            duplication: 0.0,
            reordering: 0.0,
            lateness: Duration::from_secs(3),
            partitions_lose: false,
            bandwidth: 100 << 20,
            queue_bytes: LINK_QUEUE_BYTES,
        }
    }
}

impl Weather {
    /// Whether a right leader may fill a queue. Where answers overtake each other, each late rejection
    /// makes raft send a window again before the last has drained.
    fn may_overflow(&self) -> bool {
        self.queue_bytes < LINK_QUEUE_BYTES || self.reordering > 0.0 || self.duplication > 0.0
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Socket {
    connection: u64,
    dialled: bool,
}

impl Socket {
    fn peer(self) -> Self {
        Self { dialled: !self.dialled, ..self }
    }
}

pub(crate) enum Transit {
    Connect(Socket, SocketAddr),
    /// The wire has room for the frames that wait.
    Drain(Socket),
    Packet {
        from: Socket,
        packet: Packet,
    },
}

pub(crate) enum Packet {
    Frame { bytes: Bytes, is_sure: bool },
    Part,
    End,
}

struct Host {
    ip: IpAddr,
    powered: bool,
    listener: Option<ProcessId>,
    bandwidth: u64,
    bytes_sent_to: usize,
}

struct End {
    owner: ProcessId,
    open: bool,
    /// Frames that wait for the connection to come up, or for room on the wire.
    waiting: VecDeque<Bytes>,
    waiting_bytes: usize,
    /// Packets that a partition holds back.
    held: VecDeque<Packet>,
    held_bytes: usize,
    has_sent: bool,
    /// Its backlog dates from weather in which a queue may overflow.
    may_overflow: bool,
    /// It closed with a backlog, so what has not arrived never will.
    cut_short: bool,
    busy_until: Duration,
    /// The bandwidth at which the last frame went out.
    bandwidth: u64,
    last_arrival: Duration,
}

impl End {
    fn new(owner: ProcessId) -> Self {
        Self {
            owner,
            open: true,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            held: VecDeque::new(),
            held_bytes: 0,
            has_sent: false,
            may_overflow: false,
            cut_short: false,
            busy_until: Duration::ZERO,
            bandwidth: 0,
            last_arrival: Duration::ZERO,
        }
    }

    fn backlog(&self, now: Duration) -> usize {
        let sending = self.busy_until.saturating_sub(now).as_nanos() * u128::from(self.bandwidth);
        self.waiting_bytes + self.held_bytes + (sending / 1_000_000_000) as usize
    }
}

pub(crate) struct Network {
    pub weather: Weather,
    /// What has reached a process, for the world to hand over.
    pub arrivals: VecDeque<(ProcessId, Input)>,
    dice: Dice,
    hosts: Vec<Host>,
    ends: BTreeMap<Socket, End>,
    /// Pairs of sender and receiver.
    blocked: BTreeSet<(MachineId, MachineId)>,
    /// Machines to which a connection fails at once, and where each load balancer's address leads.
    pub unroutable: BTreeSet<MachineId>,
    pub balanced: BTreeMap<IpAddr, MachineId>,
    connections: u64,
    addresses: u32,
}

impl Network {
    pub fn new(dice: Dice) -> Self {
        Self {
            weather: Weather::default(),
            arrivals: VecDeque::new(),
            dice,
            hosts: Vec::new(),
            ends: BTreeMap::new(),
            blocked: BTreeSet::new(),
            unroutable: BTreeSet::new(),
            balanced: BTreeMap::new(),
            connections: 0,
            addresses: 0,
        }
    }

    pub fn unused_ip(&mut self) -> IpAddr {
        self.addresses += 1;
        Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + self.addresses).into()
    }

    pub fn add_host(&mut self) {
        let ip = self.unused_ip();
        self.hosts.push(Host {
            ip,
            powered: true,
            listener: None,
            bandwidth: u64::MAX,
            bytes_sent_to: 0,
        });
    }

    pub fn ip(&self, machine: MachineId) -> IpAddr {
        self.hosts[machine.0].ip
    }

    pub fn set_ip(&mut self, machine: MachineId, ip: IpAddr) {
        self.hosts[machine.0].ip = ip;
    }

    pub fn throttle(&mut self, machine: MachineId, bandwidth: u64) {
        self.hosts[machine.0].bandwidth = bandwidth;
    }

    pub fn bytes_sent_to(&self, machine: MachineId) -> usize {
        self.hosts[machine.0].bytes_sent_to
    }

    /// Whether the same frame has been sent on this socket, and has yet to go on the wire.
    pub fn is_waiting(&self, from: Socket, frame: &Bytes) -> bool {
        self.ends.get(&from).is_some_and(|end| end.waiting.contains(frame))
    }

    pub fn listen(&mut self, process: ProcessId) {
        let host = &mut self.hosts[process.machine.0];
        (host.powered, host.listener) = (true, Some(process));
    }

    /// A machine that keeps its power closes the process's sockets. One that loses it says nothing.
    pub fn end_process(&mut self, process: ProcessId, powered: bool, schedule: &mut Schedule) {
        let host = &mut self.hosts[process.machine.0];
        (host.powered, host.listener) = (powered, None);
        for socket in self.sockets(|end| end.owner == process && end.open) {
            if powered {
                self.close(socket, schedule);
            } else if let Some(end) = self.ends.get_mut(&socket) {
                end.open = false;
                end.held.clear();
                self.forget_if_closed(socket);
            }
        }
    }

    /// From now on the machine turns connections down, where it left them unanswered.
    pub fn power_on(&mut self, id: MachineId) {
        self.hosts[id.0].powered = true;
    }

    pub fn block(&mut self, from: MachineId, to: MachineId) {
        self.blocked.insert((from, to));
    }

    pub fn unblock_all(&mut self, schedule: &mut Schedule) {
        self.blocked.clear();
        self.unroutable.clear();
        for socket in self.sockets(|end| !end.held.is_empty()) {
            let Some(end) = self.ends.get_mut(&socket) else { continue };
            end.held_bytes = 0;
            for packet in mem::take(&mut end.held) {
                self.arrive(socket, packet, schedule);
            }
        }
    }

    /// Breaks one of the machine's connections, as a middlebox might.
    pub fn reset_one(&mut self, machine: MachineId) {
        let sockets = self.sockets(|end| end.owner.machine == machine && end.open);
        if !sockets.is_empty() {
            let socket = self.dice.pick(&sockets);
            for socket in [socket, socket.peer()] {
                self.fail(socket, Closed::Broken("connection reset by peer".into()));
            }
        }
    }

    pub fn dial(&mut self, owner: ProcessId, to: SocketAddr, schedule: &mut Schedule) -> Socket {
        self.connections += 1;
        let socket = Socket { connection: self.connections, dialled: true };
        self.ends.insert(socket, End::new(owner));
        let round_trip = self.dice.around(2 * self.weather.latency);
        schedule.after(round_trip, Happening::Network(Transit::Connect(socket, to)));
        socket
    }

    /// Returns false if the queue is full.
    pub fn send(&mut self, from: Socket, bytes: Bytes, schedule: &mut Schedule) -> bool {
        let (now, limit) = (schedule.now(), self.weather.queue_bytes);
        let Some(end) = self.ends.get_mut(&from).filter(|end| end.open) else { return true };
        let backlog = end.backlog(now);
        end.may_overflow = self.weather.may_overflow() || (end.may_overflow && backlog > 0);
        if backlog + bytes.len().min(limit / 2) > limit {
            return false;
        }
        end.waiting_bytes += bytes.len();
        end.waiting.push_back(bytes);
        if end.waiting.len() == 1 {
            self.drain(from, SEND_AHEAD, schedule);
        }
        true
    }

    /// Whether a right node may have filled this end's queue.
    pub fn may_overflow(&self, from: Socket) -> bool {
        self.ends[&from].may_overflow
    }

    /// Puts the frames on the wire whose turn comes within `ahead`, if the connection is up.
    fn drain(&mut self, from: Socket, ahead: Duration, schedule: &mut Schedule) {
        let Some(bandwidth) = self.bandwidth(from) else { return };
        while let Some(end) = self.ends.get_mut(&from).filter(|end| end.open) {
            if !end.waiting.is_empty() && end.busy_until.saturating_sub(schedule.now()) > ahead {
                return schedule.at(end.busy_until, Happening::Network(Transit::Drain(from)));
            }
            let Some(bytes) = end.waiting.pop_front() else { return };
            end.waiting_bytes -= bytes.len();
            self.transmit(from, bytes, bandwidth, schedule);
        }
    }

    fn transmit(&mut self, from: Socket, bytes: Bytes, bandwidth: u64, schedule: &mut Schedule) {
        let (now, weather) = (schedule.now(), self.weather);
        self.hosts[self.ends[&from.peer()].owner.machine.0].bytes_sent_to += bytes.len();
        let is_clients = [from, from.peer()].iter().any(|end| self.ends[end].owner.is_client());
        let Some(end) = self.ends.get_mut(&from) else { return };
        end.bandwidth = bandwidth;
        let mut post =
            |at, packet| schedule.at(at, Happening::Network(Transit::Packet { from, packet }));
        let start = end.busy_until.max(now);
        end.busy_until =
            start + Duration::from_nanos(bytes.len() as u64 * 1_000_000_000 / bandwidth);
        let parts = (1..).map(|part| start + PROGRESS_EVERY * part);
        parts.take_while(|at| *at < end.busy_until).for_each(|at| post(at, Packet::Part));

        let latency = weather.delay + self.dice.around(weather.latency);
        let mut arrival = end.last_arrival.max(end.busy_until + latency);
        end.last_arrival = arrival;
        let is_sure = !mem::replace(&mut end.has_sent, true) || is_clients;
        if !is_sure {
            if self.dice.chance(weather.loss) {
                return;
            }
            if self.dice.chance(weather.duplication) {
                let again = Packet::Frame { bytes: bytes.clone(), is_sure };
                post(arrival + self.dice.up_to(weather.lateness), again);
            }
            if self.dice.chance(weather.reordering) {
                arrival += self.dice.up_to(weather.lateness);
            }
        }
        post(arrival, Packet::Frame { bytes, is_sure });
    }

    pub fn close(&mut self, from: Socket, schedule: &mut Schedule) {
        let now = schedule.now();
        let cut_short = self.ends.get(&from).is_some_and(|end| end.backlog(now) > SOCKET_BUFFER);
        if !cut_short {
            self.drain(from, Duration::MAX, schedule);
        }
        let Some(end) = self.ends.get_mut(&from).filter(|end| end.open) else { return };
        (end.open, end.cut_short) = (false, cut_short);
        let soonest = now + self.weather.latency;
        let at = if end.cut_short { soonest } else { soonest.max(end.last_arrival) };
        schedule.at(at, Happening::Network(Transit::Packet { from, packet: Packet::End }));
        self.forget_if_closed(from);
    }

    pub fn handle(&mut self, transit: Transit, schedule: &mut Schedule) {
        match transit {
            Transit::Connect(socket, to) => self.connect(socket, to, schedule),
            Transit::Drain(from) => self.drain(from, SEND_AHEAD, schedule),
            Transit::Packet { from, packet } => self.arrive(from, packet, schedule),
        }
    }

    fn connect(&mut self, socket: Socket, to: SocketAddr, schedule: &mut Schedule) {
        let Some(caller) = self.ends.get(&socket).map(|end| end.owner.machine) else { return };
        let ip = self.balanced.get(&to.ip()).map_or(to.ip(), |behind| self.ip(*behind));
        let host = self.hosts.iter().position(|host| host.ip == ip && host.powered);
        if host.is_some_and(|host| self.unroutable.contains(&MachineId(host))) {
            return self.fail(socket, Closed::Broken("no route to host".into()));
        }
        let reached = host.map(MachineId).filter(|&callee| {
            !self.blocked.contains(&(caller, callee)) && !self.blocked.contains(&(callee, caller))
        });
        let Some(callee) = reached.filter(|_| !self.dice.chance(self.weather.loss)) else {
            return schedule.after(CONNECT_RETRY, Happening::Network(Transit::Connect(socket, to)));
        };
        let Some(listener) = self.hosts[callee.0].listener.filter(|_| to.port() == MachineId::PORT)
        else {
            return self.fail(socket, Closed::Refused);
        };
        self.ends.insert(socket.peer(), End::new(listener));
        let from = SocketAddr::new(self.ip(caller), 32_768 + (socket.connection % 28_000) as u16);
        self.arrivals.push_back((listener, Input::Accepted(socket.peer(), from)));
        self.drain(socket, SEND_AHEAD, schedule);
    }

    fn arrive(&mut self, from: Socket, packet: Packet, schedule: &mut Schedule) {
        let to = from.peer();
        let Some((receiver, open)) = self.ends.get(&to).map(|end| (end.owner, end.open)) else {
            return;
        };
        let Some(end) = self.ends.get_mut(&from) else { return };
        if self.blocked.contains(&(end.owner.machine, receiver.machine)) {
            match &packet {
                Packet::Part => return,
                Packet::Frame { is_sure: false, .. } if self.weather.partitions_lose => return,
                Packet::Frame { bytes, .. } => end.held_bytes += bytes.len(),
                Packet::End => {}
            }
            return end.held.push_back(packet);
        }
        if !open {
            // The receiving kernel knows no such connection, and says so.
            if self.hosts[receiver.machine.0].powered && !matches!(packet, Packet::End) {
                let at = self.ends[&to].last_arrival.max(schedule.now() + self.weather.latency);
                schedule
                    .at(at, Happening::Network(Transit::Packet { from: to, packet: Packet::End }));
            }
            return;
        }
        match packet {
            Packet::End => self.fail(to, Closed::Broken("closed by the other side".into())),
            _ if end.cut_short => {}
            Packet::Part => self.arrivals.push_back((receiver, Input::Receiving(to))),
            Packet::Frame { bytes, .. } => {
                self.arrivals.push_back((receiver, Input::Frame(to, bytes)))
            }
        }
    }

    fn fail(&mut self, socket: Socket, why: Closed) {
        if let Some(end) = self.ends.get_mut(&socket).filter(|end| end.open) {
            end.open = false;
            self.arrivals.push_back((end.owner, Input::Closed(socket, why)));
            self.forget_if_closed(socket);
        }
    }

    fn forget_if_closed(&mut self, socket: Socket) {
        if self.ends.get(&socket.peer()).is_none_or(|peer| !peer.open) {
            self.ends.remove(&socket);
            self.ends.remove(&socket.peer());
        }
    }

    /// The connection's bandwidth, once it is up.
    fn bandwidth(&self, socket: Socket) -> Option<u64> {
        let of = |socket| Some(self.hosts[self.ends.get(&socket)?.owner.machine.0].bandwidth);
        Some(self.weather.bandwidth.min(of(socket)?).min(of(socket.peer())?))
    }

    fn sockets(&self, wanted: impl Fn(&End) -> bool) -> Vec<Socket> {
        self.ends.iter().filter(|(_, end)| wanted(end)).map(|(socket, _)| *socket).collect()
    }
}
