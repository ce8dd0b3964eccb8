// Measures one Raft group of dragonboat.
package main

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/client"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/logger"
	"github.com/lni/dragonboat/v4/plugin/tan"
	"github.com/lni/dragonboat/v4/statemachine"

	"peers/measure"
)

const shard = 1

// counter is an IConcurrentStateMachine, which is handed each batch of entries in one call.
type counter struct{ total atomic.Uint64 }

func (c *counter) Update(entries []statemachine.Entry) ([]statemachine.Entry, error) {
	for number := range entries {
		entries[number].Result.Value = c.total.Add(1)
	}
	return entries, nil
}

func (c *counter) Lookup(any) (any, error) { return c.total.Load(), nil }

func (c *counter) PrepareSnapshot() (any, error) { return c.total.Load(), nil }

func (c *counter) SaveSnapshot(total any, to io.Writer, _ statemachine.ISnapshotFileCollection, _ <-chan struct{}) error {
	_, err := fmt.Fprint(to, total)
	return err
}

func (c *counter) RecoverFromSnapshot(from io.Reader, _ []statemachine.SnapshotFile, _ <-chan struct{}) error {
	var total uint64
	_, err := fmt.Fscan(from, &total)
	c.total.Store(total)
	return err
}

func (c *counter) Close() error { return nil }

type cluster struct {
	leader   *dragonboat.NodeHost
	proposer dragonboat.INodeUser
	session  *client.Session
	counters []*counter
}

func start(seats []measure.Seat) (measure.Cluster[*dragonboat.RequestState], error) {
	c := new(cluster)
	founders := make(map[uint64]dragonboat.Target)
	for number, seat := range seats {
		founders[uint64(number+1)] = seat.Address
	}
	hosts := make(map[uint64]*dragonboat.NodeHost)
	for number, seat := range seats {
		replica, state := uint64(number+1), new(counter)
		host, err := startNode(seat, replica, founders, state)
		if err != nil {
			return nil, err
		}
		hosts[replica], c.counters = host, append(c.counters, state)
	}
	if !measure.Until(func() bool {
		replica, _, known, err := hosts[1].GetLeaderID(shard)
		c.leader = hosts[replica]
		return known && err == nil
	}) {
		return nil, errors.New("no node leads")
	}
	// The fastest kind of session. It does not guard against applying a retried write twice.
	c.session = c.leader.GetNoOPSession(shard)
	// Spares each write the search for its group.
	var err error
	c.proposer, err = c.leader.GetNodeUser(shard)
	return c, err
}

func startNode(seat measure.Seat, replica uint64, founders map[uint64]dragonboat.Target, state *counter) (*dragonboat.NodeHost, error) {
	host, err := dragonboat.NewNodeHost(config.NodeHostConfig{
		NodeHostDir: seat.Directory,
		RaftAddress: seat.Address,
		// Only the period of its clock: no write waits for a tick, so a shorter one is just work.
		RTTMillisecond: 100,
		Expert: config.ExpertConfig{
			// Its own log, which syncs each batch of entries. It beats the default, Pebble, under load.
			LogDBFactory: tan.Factory,
			// One group uses one worker of each kind, and the others would only wake on timers.
			Engine: config.EngineConfig{ExecShards: 1, CommitShards: 1, ApplyShards: 1, SnapshotShards: 1, CloseShards: 1},
		},
	})
	if err != nil {
		return nil, err
	}
	create := func(_, _ uint64) statemachine.IConcurrentStateMachine { return state }
	// SnapshotEntries stays zero, so that a run pays for no snapshot.
	return host, host.StartConcurrentReplica(founders, false, create, config.Config{
		ShardID:      shard,
		ReplicaID:    replica,
		HeartbeatRTT: 1,
		ElectionRTT:  10,
		CheckQuorum:  true,
	})
}

func (c *cluster) Submit(command []byte) (*dragonboat.RequestState, error) {
	for {
		// The asynchronous call, which needs no goroutine or context for each write.
		write, err := c.proposer.Propose(c.session, command, measure.Timeout)
		if !errors.Is(err, dragonboat.ErrSystemBusy) {
			return write, err
		}
		// Its queue holds 2048 writes until the next batch is taken. A longer one is no faster.
		time.Sleep(50 * time.Microsecond)
	}
}

func (c *cluster) Wait(write *dragonboat.RequestState) error {
	// Returns the request to a pool.
	defer write.Release()
	// ResultC gives the same, unless NotifyCommit is set.
	if result := <-write.AppliedC(); !result.Completed() {
		return fmt.Errorf("a write failed: %+v", result)
	}
	return nil
}

func (c *cluster) Term() uint64 {
	_, term, _, _ := c.leader.GetLeaderID(shard)
	return term
}

func (c *cluster) Totals() (totals []uint64) {
	for _, state := range c.counters {
		totals = append(totals, state.total.Load())
	}
	return totals
}

func main() {
	for _, name := range []string{"config", "dragonboat", "logdb", "raft", "raftpb", "rsm", "tan", "transport"} {
		logger.GetLogger(name).SetLevel(logger.ERROR)
	}
	measure.Main("dragonboat", start)
}
