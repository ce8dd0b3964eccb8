package raftwright

import (
	"context"

	"raftwright/internal/native"
)

// Admin is a client for any node's Raft address, whatever service or language embeds the node. It
// is not a member, and it reconnects when it needs to. Calls that overlap each have a connection.
//
// It never sends a change or a publication twice. If the connection is lost during one, the error
// is [ErrOutcomeUnknown].
type Admin struct {
	native *native.Admin
}

// Connect connects to the node at host:port, which may take five seconds. The context is for that
// alone. It fails with [ErrUnreachable] if no node answers there, and with [ErrUnauthenticated] if
// either side does not accept the other's credentials.
func Connect(ctx context.Context, address string, credentials Credentials) (*Admin, error) {
	admin, err := native.Connect(ctx, address, credentials.native())
	if err != nil {
		return nil, err
	}
	return &Admin{admin}, nil
}

// Close frees the connection, and always returns nil. Calls under way go on to their end, and later
// ones fail with [ErrStopped].
func (a *Admin) Close() error {
	a.native.Close()
	return nil
}

func (a *Admin) run(ctx context.Context, request native.JSON) ([]byte, error) {
	return native.Ask(ctx, a.native, request)
}

// Status is [Node.Status].
func (a *Admin) Status(ctx context.Context) (Status, error) {
	return decode[Status](a.run(ctx, native.Status))
}

// Members returns the members and their health. It fails with [ErrNoLeader] if the node has not
// joined a cluster yet.
func (a *Admin) Members(ctx context.Context) (Membership, error) {
	status, err := a.Status(ctx)
	if err != nil {
		return Membership{}, err
	}
	if status.Membership == nil {
		return Membership{}, native.Errorf(ErrNoLeader,
			"the node at %s is %s, and knows no members: %s", status.Address, status.State, status.Reason)
	}
	return *status.Membership, nil
}

// History is [Node.History].
func (a *Admin) History(ctx context.Context) ([]HistoryEntry, error) {
	return decode[[]HistoryEntry](a.run(ctx, native.History))
}

// Plan is [Node.Plan].
func (a *Admin) Plan(ctx context.Context, change Change) (Plan, error) {
	return decode[Plan](a.run(ctx, native.Plan(native.Steps(change))))
}

// Change is [Node.Change].
func (a *Admin) Change(ctx context.Context, change Change, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, a.run, native.Change(native.Steps(change)), options)
}

// Leave is [Node.Leave], for the node at this client's address.
func (a *Admin) Leave(ctx context.Context, force bool, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, a.run, native.Leave(force), options)
}

// Scale is [Node.Scale].
func (a *Admin) Scale(ctx context.Context, voters Voters, force bool, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, a.run, native.Scale(voters.String(), force), options)
}

// Policy is [Node.Policy].
func (a *Admin) Policy(ctx context.Context) (Policy, error) {
	return decodePolicy(a.run(ctx, native.Policy))
}

// SetPolicy is [Node.SetPolicy].
func (a *Admin) SetPolicy(ctx context.Context, change PolicyChange) (Policy, error) {
	return decodePolicy(a.run(ctx, native.SetPolicy(change.settings(), change.Force)))
}

// SafeToStop is [Node.SafeToStop], for the node at this client's address.
func (a *Admin) SafeToStop(ctx context.Context) (Membership, error) {
	return decode[Membership](a.run(ctx, native.SafeToStop))
}

// Transfer is [Node.Transfer].
func (a *Admin) Transfer(ctx context.Context, to string, options ...ChangeOption) (Membership, error) {
	return changeMembers(ctx, a.run, native.Transfer(to), options)
}

// Publish changes the published data, under whoever leads.
func (a *Admin) Publish(ctx context.Context, publication Publication) error {
	_, err := a.run(ctx, publication.request(0))
	return err
}

// PublishFenced is [Node.Publish].
func (a *Admin) PublishFenced(ctx context.Context, token Token, publication Publication) error {
	if token == 0 {
		return native.NoToken()
	}
	_, err := a.run(ctx, publication.request(token))
	return err
}

// Published is [Node.Published]. A [MaxAge] is met by a linearizable read.
func (a *Admin) Published(ctx context.Context, consistency Consistency) (Published, error) {
	return decode[Published](a.run(ctx, native.Published(native.Consistency(min(consistency, Linearizable)))))
}

// Backup is [Node.Backup], to a file on this machine.
func (a *Admin) Backup(ctx context.Context, path string) (BackupInfo, error) {
	return decode[BackupInfo](a.run(ctx, native.Backup(path)))
}
