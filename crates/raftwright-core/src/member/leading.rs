//! What a member does while it leads.

use super::Replica;
use crate::{
    context::Context,
    leader::{Handover, Leader, Successor, View},
    state::Joint,
    types::{Error, ErrorCode, Token},
};

impl Replica {
    /// A leader has its token once its state machine has every write of earlier leaders.
    pub fn token(&self) -> Option<Token> {
        let is_current =
            |l: &&Leader| self.consensus.is_leading() && l.term == self.consensus.term();
        let leadership = self.leadership.as_ref().filter(is_current)?;
        Token::new(leadership.term).filter(|_| self.applied() >= leadership.first_index)
    }

    /// Whether this node leads, and could hand over to a healthy voter.
    pub fn has_successor(&self, cx: &Context) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| {
            Handover::successors(cx, self.config(), leadership.health.by_member()).next().is_some()
        })
    }
}

impl Replica {
    fn can_reconfigure(&self) -> bool {
        let is_applied =
            self.leadership.as_ref().is_some_and(|l| self.state.index >= l.reconfigurer.last);
        is_applied && self.consensus.can_reconfigure()
    }

    /// On the leader: judges health, and takes the next step.
    pub(super) fn reconcile_as_leader(&mut self, cx: &mut Context, is_stopping: bool) {
        let (applied, can_reconfigure) = (self.applied(), self.can_reconfigure());
        let Some(leadership) = &mut self.leadership else { return };
        leadership.handover.is_stopping = is_stopping;
        leadership.observe(cx, &self.consensus, &self.state, applied);
        let (config, health) = (&self.state.config, leadership.health.by_member().clone());
        let has_successor = Handover::successors(cx, config, &health).next().is_some();
        // The configuration may lack what earlier leaders committed.
        let is_behind = self.state.term < leadership.term();
        let must_go = match config.member(cx.me.id).is_some_and(|me| me.voter) {
            _ if is_stopping => Some("this node is stopping"),
            _ if cx.stalls.current().is_some() && has_successor => Some("this node has stalled"),
            false if !is_behind => Some("this node is giving up its vote"),
            _ => None,
        };
        let must_go = must_go.map(|why| (Successor::Best, why));
        if is_behind {
            if let Some(wish) = must_go {
                leadership.handover.pursue(cx, &mut self.consensus, config, &health, wish);
            }
            return;
        }
        let mut reconfigurer = std::mem::take(&mut leadership.reconfigurer);
        let can_reconfigure = can_reconfigure && must_go.is_none();
        reconfigurer.admission.answer(cx, config);
        let routine = can_reconfigure
            .then(|| reconfigurer.routine(cx, &self.consensus, config, &health))
            .flatten();
        let asked = reconfigurer.operations.advance(&View {
            cx,
            consensus: &self.consensus,
            config,
            health: &health,
            can_reconfigure: can_reconfigure && routine.is_none(),
            membership: &|| self.membership(cx),
        });
        reconfigurer.operations.invite(cx, config);

        let Some(leadership) = &mut self.leadership else { return };
        let requested =
            reconfigurer.operations.successor().map(|to| (to, "an operator asked for it"));
        leadership.reconfigurer = reconfigurer;
        if let Some(proposal) = routine.or(asked) {
            leadership.reconfigure(cx, &mut self.consensus, proposal);
        } else if let Some(wish) = must_go.or(requested) {
            leadership.handover.pursue(cx, &mut self.consensus, config, &health, wish);
        }
    }

    pub fn propose_joint(&mut self, cx: &mut Context, joint: Joint) -> Result<(), Error> {
        self.follow_role(cx);
        let can_reconfigure = self.can_reconfigure() && !self.state.config.is_joint();
        let Some(leadership) = &mut self.leadership else {
            return Err(Error::new(ErrorCode::NotLeader, "only the leader changes the membership"));
        };
        if !can_reconfigure {
            return Err(Error::new(ErrorCode::ChangeInProgress, "another change is under way"));
        }
        let change = self.state.config.joint_change(joint, "asked for");
        let (config_change, reason) = change.map_err(|why| Error::new(ErrorCode::Misuse, why))?;
        leadership.reconfigure(cx, &mut self.consensus, (config_change, reason, 0));
        Ok(())
    }
}
