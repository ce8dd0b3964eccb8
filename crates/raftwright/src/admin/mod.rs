//! A client that asks a running node about its cluster, and changes it.

mod connection;
mod stream;

use std::{fmt, path::Path, time::Duration};

use raftwright_core::{
    Change, Error, ErrorCode, HistoryEntry, Membership, Plan, Policy, PolicyChange, Progress,
    Publication, Published, SnapshotFile, Status, Token, Transfer, Voters, admin::Request,
    check_publication, limits,
};

use self::connection::{Connection, Deadline, Fault, is_local, timed_out};
use crate::{
    BackupInfo, Consistency,
    backup::Target,
    operator::OPERATOR_TIMEOUT,
    request::{Answer, change_unknown},
    security::{Credentials, Holder, Tls},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// A blocking client for any node's Raft address, whatever service or language embeds the node.
/// It is not a member, and it reconnects when it needs to.
///
/// It never sends a change or a publication twice. If the connection is lost during one, the error is
/// `outcome_unknown`, and the node withdraws a change unless it has entered the joint state.
///
/// ```no_run
/// let mut admin = raftwright::Admin::connect("127.0.0.1:7401")?;
/// for member in admin.members()?.members {
///     println!("{} at {}", member.name, member.address);
/// }
/// admin.on_progress(|progress| println!("{}", progress.step));
/// admin.change(raftwright::Change::new().add("127.0.0.1:7404").remove("n3"))?;
/// # Ok::<(), raftwright::Error>(())
/// ```
pub struct Admin {
    address: String,
    tls: Option<Tls>,
    /// A forked child shares the connection, and would mix its calls with the parent's.
    process: u32,
    /// Left out, each request has its default.
    timeout: Option<Duration>,
    connection: Option<Connection>,
    on_progress: Box<dyn FnMut(&Progress) + Send>,
}

impl Admin {
    /// Connects to the node at `host:port`. That may take 5 seconds, as may the calls that the node
    /// answers by itself. Those that need the leader may take 60.
    ///
    /// # Errors
    ///
    /// `invalid_config` for a malformed address, `unreachable` if no node answers there in time,
    /// `unauthenticated` if the node wants [credentials](Self::connect_with), or the node's own
    /// refusal.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, &Credentials::none(), None)
    }

    /// As [`connect`](Self::connect), with one time limit for this and each later call.
    pub fn connect_timeout(address: &str, timeout: Duration) -> Result<Self, Error> {
        Self::connect_with(address, &Credentials::none(), Some(timeout))
    }

    /// As [`connect`](Self::connect), to a cluster that has a secret or certificates. Their files
    /// are read now, once. A `timeout` is for this and each later call.
    ///
    /// # Errors
    ///
    /// Also `invalid_config` for credentials that cannot be used, and `unauthenticated` if either
    /// side does not accept the other's.
    pub fn connect_with(
        address: &str,
        credentials: &Credentials,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        limits::check_address(address)?;
        let tls = credentials.load(Holder::Client)?;
        let to_connect = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let opened = Connection::open(address, tls.as_ref(), Deadline::after(to_connect));
        Ok(Self {
            address: address.to_owned(),
            tls,
            process: std::process::id(),
            timeout,
            connection: Some(opened.map_err(|fault| explain(address, fault, to_connect))?),
            on_progress: Box::new(|_| {}),
        })
    }

    /// Sets the time limit for each later call. A call that needs the leader waits up to 2 seconds
    /// longer, for the node to say why it failed.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = Some(timeout);
    }

    /// Has `report` called, on the calling thread, whenever a change says what it is waiting for.
    pub fn on_progress(&mut self, report: impl FnMut(&Progress) + Send + 'static) {
        self.on_progress = Box::new(report);
    }

    /// What the node is doing and why, and its view of the cluster.
    pub fn status(&mut self) -> Result<Status, Error> {
        self.call(&Request::Status)
    }

    /// The members and their health.
    ///
    /// # Errors
    ///
    /// `no_leader` if the node has not joined a cluster yet, with what it waits for.
    pub fn members(&mut self) -> Result<Membership, Error> {
        let Status { membership, state, reason, .. } = self.status()?;
        membership.ok_or_else(|| {
            let reason = reason.unwrap_or_else(|| "ask another node".into());
            let message =
                format!("the node at {} is {state}, and knows no members: {reason}", self.address);
            Error::new(ErrorCode::NoLeader, message)
        })
    }

    /// The recent changes of membership, oldest first.
    pub fn history(&mut self) -> Result<Vec<HistoryEntry>, Error> {
        self.call(&Request::History)
    }

    /// As [`Node::plan`](crate::Node::plan).
    pub fn plan(&mut self, change: &Change) -> Result<Plan, Error> {
        self.call(&Request::Plan(change.clone()))
    }

    /// As [`Node::change`](crate::Node::change).
    pub fn change(&mut self, change: Change) -> Result<Membership, Error> {
        self.call(&Request::Change(change))
    }

    /// As [`Node::leave`](crate::Node::leave), for the node at this client's address.
    pub fn leave(&mut self, force: bool) -> Result<Membership, Error> {
        self.call(&Request::Leave { force })
    }

    /// As [`Node::scale`](crate::Node::scale).
    pub fn scale(&mut self, voters: Voters, force: bool) -> Result<Membership, Error> {
        self.call(&Request::Scale(PolicyChange::new().voters(voters).force(force)))
    }

    /// As [`Node::policy`](crate::Node::policy).
    pub fn policy(&mut self) -> Result<Policy, Error> {
        self.call(&Request::Policy)
    }

    /// As [`Node::set_policy`](crate::Node::set_policy).
    pub fn set_policy(&mut self, change: PolicyChange) -> Result<Policy, Error> {
        self.call(&Request::SetPolicy(change))
    }

    /// As [`Node::safe_to_stop`](crate::Node::safe_to_stop), for the node at this client's address.
    pub fn safe_to_stop(&mut self) -> Result<Membership, Error> {
        self.call(&Request::SafeToStop)
    }

    /// As [`Node::transfer`](crate::Node::transfer).
    pub fn transfer(&mut self, transfer: Transfer) -> Result<Membership, Error> {
        self.call(&Request::Transfer(transfer))
    }

    /// Sets and deletes published values, under whoever leads.
    pub fn publish(&mut self, publication: Publication) -> Result<(), Error> {
        check_publication(&publication)?;
        self.call(&Request::Publish { publication, token: None })
    }

    /// As [`Node::publish`](crate::Node::publish): it applies only while the token's leader leads,
    /// and is otherwise `not_leader`.
    pub fn publish_fenced(&mut self, token: Token, publication: Publication) -> Result<(), Error> {
        check_publication(&publication)?;
        self.call(&Request::Publish { publication, token: Some(token) })
    }

    /// As [`Node::published`](crate::Node::published), for the node at this client's address. The
    /// read is linearizable or stale: a maximum age is `misuse`.
    pub fn published(&mut self, consistency: Consistency) -> Result<Published, Error> {
        let stale = match consistency {
            Consistency::Linearizable => false,
            Consistency::Stale => true,
            Consistency::MaxAge(_) => {
                let message = "an admin client's read is linearizable or stale";
                return Err(Error::new(ErrorCode::Misuse, message));
            }
        };
        self.call(&Request::Published { stale, max_age: None })
    }

    /// As [`Node::backup`](crate::Node::backup), to a file on this machine. The time limit is for
    /// taking the snapshot, and then for each chunk of it.
    pub fn backup(&mut self, path: impl AsRef<Path>) -> Result<BackupInfo, Error> {
        let mut partial = Target::check(path.as_ref())?.begin()?;
        let file: SnapshotFile = self.call(&Request::Backup)?;
        let timeout = self.timeout_for(&Request::Backup);
        // After a failure it is dropped, with the chunks that are still on their way.
        let mut connection = self.connection.take().expect("an answered call keeps its connection");
        let downloaded = connection.download(file, timeout, |data| partial.append(data));
        downloaded.map_err(|fault| explain(&self.address, fault, timeout))?;
        self.connection = Some(connection);
        partial.finish(file)
    }

    fn timeout_for(&self, request: &Request) -> Duration {
        self.timeout.unwrap_or(if is_local(request) { DEFAULT_TIMEOUT } else { OPERATOR_TIMEOUT })
    }

    fn call<T: Answer>(&mut self, request: &Request) -> Result<T, Error> {
        if self.process != std::process::id() {
            return Err(crate::fork::error());
        }
        let timeout = self.timeout_for(request);
        let deadline = Deadline::after(timeout);
        if request.is_write() {
            // Nodes restart, and close idle connections. A write sent on such a one would fail with
            // its outcome unknown, and a transfer sent again might move leadership twice.
            self.connection = None;
        }
        loop {
            let kept = self.connection.take();
            let is_reused = kept.is_some();
            let open = || Connection::open(&self.address, self.tls.as_ref(), deadline);
            let opened = kept.map_or_else(open, Ok);
            let mut connection = opened.map_err(|fault| explain(&self.address, fault, timeout))?;
            match connection.call(request, deadline, &mut self.on_progress) {
                Ok(reply) => {
                    self.connection = Some(connection);
                    return reply.and_then(T::from_reply);
                }
                Err(error) if request.is_write() => {
                    let (address, finding) = (&self.address, finding(&error, timeout));
                    let why = format!("no answer came from {address}: {finding}");
                    return Err(outcome_unknown(request, why));
                }
                Err(error) if is_reused && !timed_out(&error) => {}
                Err(error) => return Err(explain(&self.address, error.into(), timeout)),
            }
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("address", &self.address).finish_non_exhaustive()
    }
}

fn outcome_unknown(request: &Request, why: String) -> Error {
    if request.changes_members() {
        return change_unknown(why);
    }
    let message = format!(
        "the publication was sent, but {why}. It may or may not apply; see `raftwright published` \
         before repeating it"
    );
    Error::new(ErrorCode::OutcomeUnknown, message)
}

fn finding(error: &std::io::Error, timeout: Duration) -> String {
    if timed_out(error) {
        return format!("nothing answered within {}", humantime::format_duration(timeout));
    }
    error.to_string()
}

fn explain(address: &str, fault: Fault, timeout: Duration) -> Error {
    let finding = match fault {
        Fault::Refusal(error) => return error,
        Fault::Dial(error) | Fault::Member(error) | Fault::Io(error) => finding(&error, timeout),
    };
    let message = format!(
        "no Raftwright node answered at {address}: {finding}. Check that the node runs, and that \
         this is its Raft address"
    );
    Error::new(ErrorCode::Unreachable, message)
}

/// What is at an address.
pub(crate) enum Found {
    Node(Box<Status>),
    /// No connection could be made, or what took it closed it or spoke another protocol.
    NoNode,
    /// Something took the connection and said nothing, as a paused process does.
    Silence,
    Refusal(Error),
}

pub(crate) fn look_at(address: &str, tls: Option<&Tls>, timeout: Duration) -> Found {
    let deadline = Deadline::after(timeout);
    let status = Connection::open(address, tls, deadline).and_then(|mut connection| {
        let reply =
            connection.call(&Request::Status, deadline, &mut |_| {}).map_err(Fault::Member)?;
        Ok(reply.and_then(Status::from_reply)?)
    });
    match status {
        Ok(status) => Found::Node(Box::new(status)),
        Err(Fault::Io(error) | Fault::Member(error)) if timed_out(&error) => Found::Silence,
        Err(Fault::Dial(_) | Fault::Io(_)) => Found::NoNode,
        Err(fault) => Found::Refusal(explain(address, fault, timeout)),
    }
}
