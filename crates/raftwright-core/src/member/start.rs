//! The ways in which a node becomes a member, or stops acting as one.

use std::time::Duration;

use slog::info;

use super::{Replica, apply::Applier, head_start::HeadStart};
use crate::{
    consensus::Consensus,
    context::Context,
    format::{JoinState, file_of, proto as pb},
    lifecycle::Claims,
    snapshot::Snapshots,
    state::{ClusterConfig, Member, ReplicatedState, Snapshot},
    store::Log,
    types::{ClusterId, Error, Policy, Position, Published},
};

impl Replica {
    /// Starts from what is stored, or with no snapshot as a newcomer.
    pub fn new(
        cx: &mut Context,
        cluster: ClusterId,
        snapshot: Option<Snapshot>,
        mut log: Log,
    ) -> Result<Self, Error> {
        let head_start = HeadStart(cx.io.settings.durable);
        let (mut snapshots, mut applier) = (Snapshots::default(), Applier::new(head_start));
        if let Some(snapshot) = &snapshot {
            snapshot.state.config.check_supported(&cx.me.profile)?;
            applier.head_start.check_cluster(&snapshot.state, true)?;
            snapshots.adopt(&cx.io, &mut log, snapshot);
            applier.restore(&mut cx.io, snapshot);
        }
        let state = snapshot.map_or_else(|| ReplicatedState::empty(cluster), |s| s.state);
        // At term 0 raft panics when it turns a pre-vote down.
        cx.disk.hard.term = cx.disk.hard.term.max(1);
        JoinState::Member(cluster).store(&mut cx.disk);
        cx.disk.flush(&mut cx.io);
        cx.io.needs_reconcile = true;
        Ok(Self {
            consensus: Consensus::new(cx, log, &state)?,
            state,
            applier,
            snapshots,
            download: None,
            leadership: None,
            failover: None,
            claims: Claims::default(),
            has_had_leader: false,
            stamp_seen_at: cx.io.now,
            campaign_at: cx.io.now,
            tidy_at: cx.io.now,
        })
    }

    /// Starts as one of a new cluster's founders.
    pub fn found(cx: &mut Context, founding: &pb::Founding) -> Result<Self, Error> {
        let snapshot = Snapshot { state: ReplicatedState::founded(founding)?, file: None };
        let (index, term) = snapshot.position();
        let metadata = cx.disk.metadata_mut();
        metadata.mut_vote().set_founding(founding.clone());
        metadata.set_snapshot((&snapshot).into());
        (metadata.base_index, metadata.base_term) = (index, term);
        cx.disk.hard =
            pb::HardState { term, commit: index, last_index: index, ..Default::default() };
        Self::new(cx, snapshot.state.cluster, Some(snapshot), Log::new(index, term))
    }

    /// Starts as the only voter of a new cluster, on data that was recovered, restored or imported.
    pub fn found_on_origin(cx: &mut Context, log: Log) -> Result<Self, Error> {
        let origin = cx.disk.metadata_mut().take_origin();
        let (cluster, settings) = (ClusterId(cx.io.mint()), &cx.io.settings);
        let min_voters = settings.policy.min_voters.max(1);
        let policy =
            origin.policy.clone().unwrap_or((&Policy { min_voters, ..settings.policy }).into());
        let founders = vec![(&Member::learner(cx.me.id, cx.me.profile.clone())).into()].into();
        let founding = pb::Founding { founders, policy: Some(policy).into(), ..Default::default() };
        let mut config = ClusterConfig::founded(&founding, &origin.reason)?;
        config.predecessors =
            origin.predecessors.iter().copied().filter_map(ClusterId::new).collect();
        let (index, term, elapsed) =
            (origin.index, origin.term, Duration::from_micros(origin.elapsed_us));
        let published = Published::from_proto(&origin.published);
        let last_command = Position::from_proto(origin.get_last_command());
        let state = ReplicatedState {
            index,
            term,
            elapsed,
            config,
            published,
            last_command,
            inherited: last_command,
            ..ReplicatedState::empty(cluster)
        };
        let snapshot = Snapshot { state, file: file_of(origin.file.as_ref()) };
        cx.disk.metadata_mut().set_snapshot((&snapshot).into());
        info!(cx.io.logger, "founded a cluster: {}", origin.reason; "cluster" => %cluster);
        Self::new(cx, cluster, Some(snapshot), log)
    }

    /// Gives up every part in the cluster, on falling into doubt.
    pub fn withdraw(&mut self, cx: &mut Context) {
        self.consensus.step_down();
        self.failover = None;
        self.follow_role(cx);
        self.download.take().inspect(|download| download.discard(&mut cx.io));
    }

    /// Starts raft again under the node's new ID, with the same log. Raft must be settled.
    pub fn take_new_id(&mut self, cx: &Context) -> Result<(), Error> {
        let log = std::mem::replace(self.consensus.log_mut(), Log::new(0, 0));
        self.consensus = Consensus::new(cx, log, &self.state)?;
        Ok(())
    }

    /// Whether the whole committed log has been replayed, and shows no other member.
    pub fn is_only_member(&self) -> bool {
        self.state.index >= self.consensus.committed() && self.config().members().count() == 1
    }
}
