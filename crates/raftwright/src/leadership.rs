//! Leadership for applications: the token, the writes that it fences, and its transfer.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use raftwright_core::{Error, Publication, Published, Token, Transfer, admin, check_publication};

use crate::{
    ChangeHandle, Consistency, Handle, Node, StateMachine, WithTimeout,
    machine::Pace,
    operator::OPERATOR_TIMEOUT,
    request::{Freshness, Instance, Slot, Wakers, block_on},
};

/// Leadership. Any node can say who leads, with [`status`](Self::status).
impl<M: StateMachine> Node<M> {
    /// This node's token if it leads, once its state machine has applied every earlier leader's
    /// commands. It never blocks.
    ///
    /// A token is not a lease: the node may have been deposed without knowing it yet. Fence what
    /// the leader does, with [`propose_fenced`](Self::propose_fenced) inside the cluster and with
    /// [`Token::fence`] outside it.
    pub fn token(&self) -> Option<Token> {
        self.shared.token()
    }

    /// As [`propose`](Self::propose), but the command applies only if the leadership that `token`
    /// stands for has not ended. Any node may send it.
    ///
    /// # Errors
    ///
    /// Those of `propose`, and `not_leader`, after which the command did not apply and never will.
    pub fn propose_fenced(&self, token: Token, command: impl AsRef<[u8]>) -> Handle<M::Output> {
        self.with_timeout(self.request_timeout).propose_fenced(token, command)
    }

    /// Sets and deletes keys, all at once, in the small map that every member reads alike with
    /// [`published`](Self::published). Values outlive the leader that wrote them.
    ///
    /// # Errors
    ///
    /// Those of [`propose_fenced`](Self::propose_fenced), and `too_large` if the map would pass its
    /// limit.
    pub fn publish(&self, token: Token, publication: Publication) -> Handle<()> {
        self.with_timeout(self.request_timeout).publish(token, publication)
    }

    /// What leaders have [published](Self::publish), as fresh as `consistency` asks. It fails as
    /// [`read`](Self::read) does.
    pub fn published(&self, consistency: Consistency) -> PublishedHandle {
        self.with_timeout(self.request_timeout).published(consistency)
    }

    /// Moves leadership to a named voter or to the best one, and gives the members once that one
    /// leads. It works on any member, and may take 60 seconds. Requests in flight carry on.
    pub fn transfer(&self, transfer: Transfer) -> ChangeHandle {
        self.with_timeout(OPERATOR_TIMEOUT).transfer(transfer)
    }
}

impl<M: StateMachine> WithTimeout<'_, M> {
    /// As [`Node::propose_fenced`].
    pub fn propose_fenced(&self, token: Token, command: impl AsRef<[u8]>) -> Handle<M::Output> {
        self.write(Some(token), command.as_ref())
    }

    /// As [`Node::publish`].
    pub fn publish(&self, token: Token, publication: Publication) -> Handle<()> {
        if let Err(error) = check_publication(&publication) {
            let slot = Slot::new();
            slot.fill(Err(error), &mut Wakers::default());
            return Handle::for_write(slot, self.shared.machine.instance());
        }
        self.call(admin::Request::Publish { publication, token: Some(token) }).0
    }

    /// As [`Node::published`].
    pub fn published(&self, consistency: Consistency) -> PublishedHandle {
        // The core keeps the map, and is never behind the state machine. So only a maximum age
        // that has passed needs a barrier, and only to fail as soon as that does.
        let local = match consistency {
            Consistency::Linearizable => Consistency::Stale,
            other => other,
        };
        let (freshness, is_asking) = self.freshness(local);
        let stale = consistency != Consistency::Linearizable && !is_asking;
        let machine = &self.shared.machine;
        PublishedHandle {
            freshness,
            answer: self.call(admin::Request::Published { stale, max_age: None }).0,
            pace: machine.pace.clone(),
            instance: machine.instance(),
        }
    }

    /// As [`Node::transfer`].
    pub fn transfer(&self, transfer: Transfer) -> ChangeHandle {
        ChangeHandle::new(self.call(admin::Request::Transfer(transfer)))
    }
}

/// The result of [`Node::published`]. Call [`wait`](Self::wait), or `.await` it on any executor.
#[must_use = "only the handle has the result"]
pub struct PublishedHandle {
    freshness: Freshness,
    answer: Handle<Published>,
    pace: Arc<Pace>,
    instance: Instance,
}

impl PublishedHandle {
    /// Blocks until the request ends.
    pub fn wait(self) -> Result<Published, Error> {
        self.instance.may_wait()?;
        block_on(self)
    }
}

impl Future for PublishedHandle {
    type Output = Result<Published, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        ready!(this.freshness.poll(&this.pace, context))?;
        Pin::new(&mut this.answer).poll(context)
    }
}

impl fmt::Debug for PublishedHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishedHandle").finish_non_exhaustive()
    }
}
