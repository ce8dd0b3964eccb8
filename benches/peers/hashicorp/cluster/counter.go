package cluster

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// counter is a BatchingFSM, which is handed each batch of committed entries in one call.
type counter struct{ total atomic.Uint64 }

func (c *counter) Apply(*raft.Log) any { return c.total.Add(1) }

func (c *counter) ApplyBatch(entries []*raft.Log) []any {
	outputs := make([]any, len(entries))
	for number, entry := range entries {
		if entry.Type == raft.LogCommand {
			outputs[number] = c.Apply(entry)
		}
	}
	return outputs
}

func (c *counter) Snapshot() (raft.FSMSnapshot, error) { return snapshot(c.total.Load()), nil }

func (c *counter) Restore(from io.ReadCloser) error {
	var total uint64
	_, err := fmt.Fscan(from, &total)
	c.total.Store(total)
	return err
}

type snapshot uint64

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if _, err := fmt.Fprint(sink, uint64(s)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
