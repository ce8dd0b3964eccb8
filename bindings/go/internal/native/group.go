//go:build cgo && linux && !(386 || arm || mips || mipsle)

package native

// #include "shim.h"
import "C"

import (
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// A longer command would cost more to copy than to send by itself.
	maxGroupedBytes = 1 << 10
	// A group of this size leaves at once, so that the node has work while the next one gathers.
	fullGroup = 1024
)

// group gathers the commands of goroutines that wake together, as after a commit. They then cross
// to the library in one call, and reach the log in one piece.
type group struct {
	// expected is how many results have not been followed by a new command.
	expected atomic.Int64

	mu        sync.Mutex
	gathering gathered

	// sendMu keeps the groups in order, and guards sending.
	sendMu  sync.Mutex
	sending gathered
}

// gathered has a proposal for each call, and their commands end to end.
type gathered struct {
	calls     []*Call
	proposals []C.raftwright_proposal_t
	data      []byte
}

// propose sends the command soon. A group's first goroutine lets the others run, and sends for all.
func (h *handle) propose(call *Call, timeout C.uint64_t, token uint64, command []byte) {
	g, next := &h.group, &h.group.gathering
	proposal := C.raftwright_proposal_t{timeout_ms: timeout, token: C.uint64_t(token), len: C.size_t(len(command))}
	g.mu.Lock()
	next.calls, next.proposals = append(next.calls, call), append(next.proposals, proposal)
	next.data = append(next.data, command...)
	size := len(next.calls)
	g.mu.Unlock()
	if expected := g.expected.Add(-1); size == 1 && expected > 0 {
		runtime.Gosched()
		// If nobody came, they are not coming.
		g.expected.CompareAndSwap(expected, 0)
	} else if expected < 0 {
		g.expected.CompareAndSwap(expected, 0)
	}
	if size == 1 || size == fullGroup {
		h.sendGroup()
	}
}

// sendGroup returns once all that was proposed before has reached the library, or has been refused.
func (h *handle) sendGroup() {
	g, sent := &h.group, &h.group.sending
	g.sendMu.Lock()
	defer g.sendMu.Unlock()
	g.mu.Lock()
	g.gathering, g.sending = g.sending, g.gathering
	g.mu.Unlock()
	if len(sent.calls) == 0 {
		return
	}
	h.submitAll(sent.calls, func(c cNode) error {
		for i, call := range sent.calls {
			sent.proposals[i].tag = C.uint64_t(call.tag)
		}
		proposals, count, data := &sent.proposals[0], C.size_t(len(sent.calls)), address(sent.data)
		return try(func(e *cError) cCode { return C.raftwright_propose_many(c, proposals, count, data, e) })
	})
	clear(sent.calls)
	sent.calls, sent.proposals, sent.data = sent.calls[:0], sent.proposals[:0], sent.data[:0]
}
