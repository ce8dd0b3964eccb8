package main

import (
	"context"
	"fmt"
	"math/rand"
	"sync"
	"sync/atomic"
	"time"
)

const (
	clients = 12
	// Without this limit, every client would soon be waiting on the node that is cut off, and
	// nobody would write what that node must not miss.
	requestsPerNode = 4
	// The longest pause before a request. It bounds a round's history, and leaves the nodes some CPU.
	maxThinking = 20 * time.Millisecond
)

// A workload is the clients of one round.
type workload struct {
	cluster      *cluster
	keys         keys
	staleReads   bool
	acknowledged atomic.Int64
	cancel       context.CancelFunc
	running      sync.WaitGroup
}

func startWorkload(c *cluster, prefix string, seed int64, staleReads bool) *workload {
	ctx, cancel := context.WithCancel(c.ctx)
	w := &workload{cluster: c, keys: keys{prefix: prefix}, staleReads: staleReads, cancel: cancel}
	for client := 0; client < clients; client++ {
		w.running.Add(1)
		go func(client int) {
			defer w.running.Done()
			dice := rand.New(rand.NewSource(seed + int64(client)))
			for sleep(ctx, between(dice, 0, maxThinking)) == nil {
				w.request(client, dice)
			}
		}(client)
	}
	return w
}

func (w *workload) request(client int, dice *rand.Rand) {
	nodes := w.cluster.list()
	n := nodes[dice.Intn(len(nodes))]
	defer n.requests.Add(-1)
	if n.requests.Add(1) > requestsPerNode {
		return
	}
	timeout := between(dice, 300*time.Millisecond, 1500*time.Millisecond)
	if dice.Intn(50) == 0 {
		// A deadline in the middle of a write tests the line between refused and unknown.
		timeout = between(dice, time.Millisecond, 10*time.Millisecond)
	}
	k, o := w.keys.begin(dice)
	o.Client, o.Stale = client, w.staleReads && o.Verb == get
	o = w.cluster.perform(n, o, timeout)
	w.keys.finish(k, o)
	if o.Verb != get && o.Outcome == done {
		w.acknowledged.Add(1)
	}
}

// awaitWrites waits for more writes than can be in flight now, so some begin and end after the call.
func (w *workload) awaitWrites(when string) error {
	const wanted = 3 * clients
	before := w.acknowledged.Load()
	return await(w.cluster.ctx, "writes to succeed "+when, func() error {
		if count := w.acknowledged.Load() - before; count < wanted {
			return fmt.Errorf("%d of %d did", count, wanted)
		}
		return nil
	})
}

// stop lets the open requests end, and returns each key's history.
func (w *workload) stop() (histories []*history) {
	w.cancel()
	w.running.Wait()
	for _, k := range w.keys.all {
		histories = append(histories, &k.history)
	}
	return histories
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int63n(int64(most-least)))
}
