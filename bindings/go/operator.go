package raftwright

import (
	"context"

	"raftwright/internal/native"
)

func (n *Node) run(ctx context.Context, request native.JSON) ([]byte, error) {
	return native.Run(ctx, n.native, request)
}

// runner makes a request of a node in this process, or through an admin client.
type runner func(context.Context, native.JSON) ([]byte, error)

func changeMembers(ctx context.Context, run runner, request native.JSON, options []ChangeOption) (Membership, error) {
	return decode[Membership](run(ctx, request.Reporting(reporter(options))))
}

// Plan returns what [Node.Change] would do, or why it would be refused. It changes nothing.
func (n *Node) Plan(ctx context.Context, change Change) (Plan, error) {
	return decode[Plan](n.run(ctx, native.Plan(native.Steps(change))))
}

// Change changes the members, and returns them. Newcomers enter as learners and catch up, and then
// one joint change makes every promotion, demotion and removal. It works on any member.
//
// After [ErrOutcomeUnknown], as from a cancelled context, the change may have been made, or may be
// yet; with IfVersion, a repeat cannot be made twice. Any other error leaves the voters as they were.
func (n *Node) Change(ctx context.Context, change Change, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, n.run, native.Change(native.Steps(change)), options)
}

// Leave removes this node from its cluster for good, with the guards of a [Change], and then the
// node ends. To restart or patch a node, [Node.Stop] it instead.
func (n *Node) Leave(ctx context.Context, force bool, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, n.run, native.Leave(force), options)
}

// Scale sets the policy's Voters, and waits for the voters to follow it. force is that of a
// [PolicyChange]. After [ErrNotCaughtUp] the policy is set, and autopilot goes on.
func (n *Node) Scale(ctx context.Context, voters Voters, force bool, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, n.run, native.Scale(voters.String(), force), options)
}

// Policy returns the cluster's policy, as far as this node has applied the log. It needs no leader,
// but fails with [ErrNoLeader] before the node has joined a cluster.
func (n *Node) Policy(ctx context.Context) (Policy, error) {
	return decodePolicy(n.run(ctx, native.Policy))
}

// SetPolicy changes the policy, and returns all of it. It does not wait for autopilot to act.
func (n *Node) SetPolicy(ctx context.Context, change PolicyChange) (Policy, error) {
	return decodePolicy(n.run(ctx, native.SetPolicy(change.settings(), change.Force)))
}

// SafeToStop returns the members if the cluster would keep its quorum without this node, and
// otherwise fails with [ErrWouldLoseQuorum]. It reserves nothing, so stop one node at a time.
func (n *Node) SafeToStop(ctx context.Context) (Membership, error) {
	return decode[Membership](n.run(ctx, native.SafeToStop))
}

// BackupInfo is a backup that has been saved.
type BackupInfo struct {
	Path  string `json:"path"` // It is absolute.
	Bytes int64  `json:"bytes"`
}

// Backup saves a snapshot with every write that was acknowledged before the call, for [Restore].
// Writes go on meanwhile. The file appears whole and synced, or not at all, and replaces nothing but
// an earlier backup. It may still appear after the context has ended.
func (n *Node) Backup(ctx context.Context, path string) (BackupInfo, error) {
	return decode[BackupInfo](n.run(ctx, native.Backup(path)))
}
