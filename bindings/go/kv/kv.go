// Package kv is a ready state machine: an ordered map from keys to values, with revisions, times to
// live, watches and locks. Every node holds all of it in memory, and `raftwright serve` and the other
// languages' stores can be members of the same cluster.
//
// Every call works on any node, leader or not. A write fails as [raftwright.Node.Propose] does, and a
// read as [raftwright.Node.Read] does. Besides, a key or value past its limit is
// [raftwright.ErrTooLarge], and an empty key is [raftwright.ErrMisuse]. A condition that does not hold
// is an answer, and no error. Keys and names may hold any bytes.
package kv

import (
	"context"

	"raftwright"
	"raftwright/internal/link"
	"raftwright/internal/native"
)

// The limits.
const (
	MaxKeyBytes   = 4 << 10 // Also of a prefix, a lock's name and its owner.
	MaxValueBytes = 3 << 20 // Also after an append.
	MaxPageKeys   = 10_000
)

// Node is a node that hosts the store, with the store's calls.
type Node struct {
	*raftwright.Node
	Client
}

// Start is [raftwright.Start] with an empty store.
func Start(config raftwright.Config) (*Node, error) {
	node, inner, err := link.StartKV(config)
	if err != nil {
		return nil, err
	}
	return &Node{node.(*raftwright.Node), Client{node: inner}}, nil
}

// Client is the store's calls on one [Node]. Its reads are linearizable.
type Client struct {
	node        *native.Node
	consistency native.Consistency
}

// WithConsistency returns the same calls, whose reads are as fresh as consistency asks.
func (c Client) WithConsistency(consistency raftwright.Consistency) Client {
	c.consistency = native.Consistency(consistency)
	return c
}

func (c Client) run(ctx context.Context, request native.KV) (native.KVResult, error) {
	return native.Run(ctx, c.node, request)
}
