package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"testing"
	"time"
)

var program = flag.String("raftwright", "", "the `path` of the command, for the test that needs real nodes")

// A check that cannot fail proves nothing. A node that is cut off must answer `?stale` with the old
// value, and the check must reject the history for that read alone.
func TestStaleReadsAreRejected(t *testing.T) {
	if *program == "" {
		t.Skip("needs -raftwright PATH")
	}
	dir, err := os.MkdirTemp("", "raftwright-faults-")
	must(t, err)
	ctx, stopListening := signal.NotifyContext(context.Background(), interruptions...)
	defer stopListening()
	c := newCluster(ctx, *program, dir)
	defer func() {
		if c.close(); t.Failed() && ctx.Err() == nil {
			t.Logf("the nodes' logs are in %s", dir)
		} else {
			os.RemoveAll(dir)
		}
	}()
	must(t, c.form())
	cutOff, rest := c.list()[:1], c.list()[1:]

	h := &history{key: "key", appendOnly: true}
	record := func(through []*node, o operation) operation {
		count := len(h.operations)
		tries, err := c.persist(through, func() operation {
			// Appends, since an earlier put of unknown outcome could apply late and excuse the read.
			if o.Key = h.key; o.Verb == appendTo {
				count++
				o.Token = fmt.Sprint(count, tokenEnd)
			}
			return o
		})
		must(t, err)
		h.operations = append(h.operations, tries...)
		return tries[len(tries)-1]
	}
	record(rest, operation{Verb: appendTo})
	record(cutOff, operation{Verb: get})
	c.network.sever(c.isolation(cutOff...))
	record(rest, operation{Verb: appendTo})
	record(rest, operation{Verb: get})

	if o := c.perform(cutOff[0], operation{Verb: get, Key: h.key}, 200*time.Millisecond); o.Outcome != refused {
		t.Fatalf("a node that is cut off answered a linearizable read: %v", o)
	}
	must(t, errors.Join(h.checkLinearizable(waitTimeout), h.checkTokens()))

	stale := record(cutOff, operation{Verb: get, Stale: true})
	if err := h.checkLinearizable(waitTimeout); !errors.Is(err, errNotLinearizable) || h.checkTokens() == nil {
		t.Fatalf("a check let %v pass: %v", stale, h.operations)
	}

	must(t, saveHistories(dir, []*history{h}, h))
	for _, name := range []string{"history.jsonl", "porcupine.html"} {
		if file, err := os.Stat(filepath.Join(dir, name)); err != nil || file.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", name, err)
		}
	}
	must(t, context.Cause(c.ctx))
}
