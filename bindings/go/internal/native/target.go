//go:build cgo && linux && !(386 || arm || mips || mipsle)

package native

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"sync"
)

// Target is what a node and a client have in common: it takes writes, reads and subscriptions.
type Target struct {
	*handle
	// host has no machine for a client, or for a node of the key-value store.
	host *host
	// stopped makes the error of a request that comes too late.
	stopped func() error

	// subscribed guards adding to streams against the closing of ending.
	subscribed sync.Mutex
	streams    sync.WaitGroup
	ending     chan struct{}
}

func newTarget(machine Machine, stopped func() error) *Target {
	return &Target{host: &host{machine: machine}, stopped: stopped, ending: make(chan struct{})}
}

// awaitStreams refuses new streams, and waits for the others to read their last items.
func (t *Target) awaitStreams() {
	t.subscribed.Lock()
	close(t.ending)
	t.subscribed.Unlock()
	t.streams.Wait()
}

// MayWait refuses a goroutine that the node itself is waiting for. Such a one is locked to its
// thread, so the thread's marks are its own.
func (t *Target) MayWait() error {
	t.life.RLock()
	defer t.life.RUnlock()
	if t.c == nil {
		return nil
	}
	result := C.rwgo_may_wait(t.c)
	if result.code != C.RAFTWRIGHT_OK && result.error == nil {
		return Errorf(Misuse, "the node was waited on from inside its Read, where each would wait "+
			"for the other; wait after Read has returned")
	}
	return takeError(result.code, result.error)
}

// Run makes a request, and waits for it.
func Run[T any](ctx context.Context, t *Target, request Request[T]) (value T, err error) {
	if err := t.MayWait(); err != nil {
		return value, err
	}
	value, err = request.run(ctx, t.handle)
	return value, t.host.explain(err)
}

// Write is a write that has been sent, or refused.
type Write struct {
	Call
	target *Target
}

// Conditions are what must hold for a command to apply. One that is zero demands nothing.
type Conditions struct {
	Token uint64
	Since uint32 // The lowest application version of the cluster.
	// FreesSpace waives the condition that the disks have room.
	FreesSpace bool
	// RequestID, unless it is nil, must not have applied before.
	RequestID *string
}

// Submit sends a command as write, which must be new.
func (t *Target) Submit(ctx context.Context, write *Write, conditions Conditions, command []byte) {
	write.target, write.effect = t, Writes
	if timeout, ok := write.begin(ctx); ok {
		var a arena
		defer a.free()
		id := a.requestID(conditions.RequestID)
		t.submit(&write.Call, func(c cNode) error {
			result := C.rwgo_propose(c, C.uint64_t(write.tag), timeout, C.uint64_t(conditions.Token),
				C.uint32_t(conditions.Since), C.bool(conditions.FreesSpace), id, address(command), C.size_t(len(command)))
			return takeError(result.code, result.error)
		})
	}
}

// Propose sends a command, and waits for its output.
func (t *Target) Propose(ctx context.Context, conditions Conditions, command []byte) ([]byte, error) {
	if err := t.MayWait(); err != nil {
		return nil, err
	}
	write := new(Write)
	if conditions != (Conditions{Token: conditions.Token}) || len(command) > maxGroupedBytes {
		t.Submit(ctx, write, conditions, command)
	} else if timeout, ok := write.begin(ctx); ok {
		write.effect = Writes
		t.propose(&write.Call, timeout, conditions.Token, command)
	}
	if err := write.wait(ctx, nil); err != nil {
		// A command that was given up on must not be overtaken by its goroutine's next.
		t.sendGroup()
		return nil, err
	}
	return write.output, nil
}

// Refuse ends a new write that will not be sent.
func (w *Write) Refuse(err error) { w.fail(err) }

// Wait returns the write's output. A wait that ends early can be repeated.
func (w *Write) Wait(ctx context.Context) ([]byte, error) {
	if !w.isFinished() {
		err := w.target.MayWait()
		if ctx == nil {
			err = unsendable(ctx)
		}
		if refusal := (*Error)(nil); errors.As(err, &refusal) {
			message := "the write was sent and may apply, but " + refusal.Message
			return nil, &Error{Code: OutcomeUnknown, Message: message, causes: []error{refusal.Code}}
		}
	}
	if err := w.wait(ctx, nil); err != nil {
		return nil, err
	}
	return w.output, nil
}
