// Package cluster runs hashicorp/raft on a given store.
package cluster

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"peers/measure"
)

// More than are ever in flight, so that replicating and applying read nothing back from the store.
const cachedEntries = 1 << 14

// A Store holds a node's log and its vote.
type Store interface {
	raft.LogStore
	raft.StableStore
}

type cluster struct {
	leader   *raft.Raft
	counters []*counter
}

// Main is a whole driver, given the way to open a store in a directory.
func Main(system string, open func(directory string) (Store, error)) {
	measure.Main(system, func(seats []measure.Seat) (measure.Cluster[raft.Future], error) {
		return start(seats, open)
	})
}

func start(seats []measure.Seat, open func(string) (Store, error)) (*cluster, error) {
	c := new(cluster)
	var nodes []*raft.Raft
	var founders raft.Configuration
	for _, seat := range seats {
		store, err := open(seat.Directory)
		if err != nil {
			return nil, err
		}
		state := new(counter)
		node, err := startNode(seat, store, state)
		if err != nil {
			return nil, err
		}
		nodes, c.counters = append(nodes, node), append(c.counters, state)
		founder := raft.Server{ID: raft.ServerID(seat.Address), Address: raft.ServerAddress(seat.Address)}
		founders.Servers = append(founders.Servers, founder)
	}
	if err := nodes[0].BootstrapCluster(founders).Error(); err != nil {
		return nil, err
	}
	leads := func(node *raft.Raft) bool { return node.State() == raft.Leader }
	if !measure.Until(func() bool {
		number := slices.IndexFunc(nodes, leads)
		if number >= 0 {
			c.leader = nodes[number]
		}
		return number >= 0
	}) {
		return nil, errors.New("no node leads")
	}
	return c, c.leader.Barrier(measure.Timeout).Error()
}

func startNode(seat measure.Seat, store Store, state raft.BatchingFSM) (*raft.Raft, error) {
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Error})
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(seat.Address), logger
	// The most that is allowed. It bounds the entries behind one sync, on leader and follower.
	config.MaxAppendEntries = 1024
	// Without this queue, one goroutine's writes would each have a sync of their own.
	config.BatchApplyCh = true
	// Spares each append a second set of metrics.
	config.NoLegacyTelemetry = true
	// The default gives up leadership when a shared disk stalls for half a second.
	config.LeaderLeaseTimeout = config.HeartbeatTimeout

	log, err := raft.NewLogCache(cachedEntries, store)
	if err != nil {
		return nil, err
	}
	// By default the first snapshot is due after two minutes, so a shorter run pays for none.
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(seat.Directory, 1, logger)
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransportWithConfig(seat.Address, nil, &raft.NetworkTransportConfig{
		Logger:  logger,
		Timeout: 10 * time.Second,
		// Heartbeats and appends keep their connections.
		MaxPool: 3,
		// Its docs advise against a deeper pipeline, which makes for smaller batches.
		MaxRPCsInFlight: raft.DefaultMaxRPCsInFlight,
		// Every entry carries a time, and this is the shorter encoding.
		MsgpackUseNewTimeFormat: true,
	})
	if err != nil {
		return nil, err
	}
	return raft.NewRaft(config, state, log, store, snapshots, transport)
}

func (c *cluster) Submit(command []byte) (raft.Future, error) {
	// A timeout would cost a timer for each write.
	return c.leader.Apply(command, 0), nil
}

func (c *cluster) Wait(write raft.Future) error { return write.Error() }

func (c *cluster) Term() uint64 { return c.leader.CurrentTerm() }

func (c *cluster) Totals() (totals []uint64) {
	for _, state := range c.counters {
		totals = append(totals, state.total.Load())
	}
	return totals
}
