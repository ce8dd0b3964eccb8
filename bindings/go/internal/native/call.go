//go:build cgo && linux && !(386 || arm || mips || mipsle)

package native

// #include "shim.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// answerGrace is how long a wait outlasts its deadline for the library's answer, which comes
	// at that deadline and says whether a write may have applied.
	answerGrace = time.Second
	// progressEvery is how often a change is asked what it waits for.
	progressEvery = 20 * time.Millisecond
)

// finished is the channel of every call that has ended.
var finished = func() *chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return &closed
}()

// Call is one request to the library.
type Call struct {
	tag      uint64
	effect   Effect
	deadline time.Time        // Zero if the library's default applies.
	read     func(cReply) any // Nil for a call that gives bytes.

	// done is nil until somebody has to wait, since most calls of a pipeline end unwatched. Setting
	// it to finished publishes the result.
	done   atomic.Pointer[chan struct{}]
	output []byte
	value  any
	err    error
}

// begin returns the timeout to send, or fails the call if its context is done already.
func (c *Call) begin(ctx context.Context) (timeout C.uint64_t, ok bool) {
	if err := unsendable(ctx); err != nil {
		c.fail(err)
		return 0, false
	}
	if deadline, ok := ctx.Deadline(); ok {
		c.deadline = deadline
		timeout = max(toMillis(time.Until(deadline)), 1)
	}
	return timeout, true
}

func unsendable(ctx context.Context) error {
	if ctx == nil {
		return Errorf(Misuse, "the context is nil; pass context.Background()")
	}
	if ctx.Err() != nil {
		return Abandoned(ctx, Reads)
	}
	return nil
}

func (c *Call) fail(err error) {
	c.err = err
	c.finish()
}

func (c *Call) finish() {
	// A refusal is an answer, however late it comes.
	if c.err != nil && c.isOverdue() && !errors.Is(c.err, Refused) {
		c.err = Because(c.err, context.DeadlineExceeded)
	}
	if waited := c.done.Swap(finished); waited != nil {
		close(*waited)
	}
}

func (c *Call) isFinished() bool { return c.done.Load() == finished }

func (c *Call) isOverdue() bool { return !c.deadline.IsZero() && !time.Now().Before(c.deadline) }

// Done returns a channel that is closed once the call has ended.
func (c *Call) Done() <-chan struct{} {
	if c.done.Load() == nil {
		made := make(chan struct{})
		c.done.CompareAndSwap(nil, &made)
	}
	return *c.done.Load()
}

// wait returns the call's error, or the context's. While it waits it calls tick, if there is one.
func (c *Call) wait(ctx context.Context, tick func()) error {
	if tick == nil && !c.isFinished() && ctx.Done() == nil {
		<-c.Done()
	}
	var ticks <-chan time.Time
	if tick != nil {
		ticker := time.NewTicker(progressEvery)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for !c.isFinished() {
		select {
		case <-c.Done():
		case <-ticks:
			tick()
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) && c.isOverdue() {
				c.awaitAnswer()
			}
			if !c.isFinished() {
				return Abandoned(ctx, c.effect)
			}
		}
	}
	return c.err
}

func (c *Call) awaitAnswer() {
	timer := time.NewTimer(time.Until(c.deadline.Add(answerGrace)))
	defer timer.Stop()
	select {
	case <-c.Done():
	case <-timer.C:
	}
}

// Consistency is how fresh a read must be: 0 for linearizable, negative for stale, and otherwise a
// maximum age.
type Consistency time.Duration

// Request is a call that has yet to be made, and gives a T.
type Request[T any] struct {
	effect  Effect
	options C.raftwright_options_t
	read    func(cReply) T
	// prepare copies the arguments into the arena, and returns what sends them.
	prepare func(*arena) sender
	// report takes each new progress, as JSON.
	report func([]byte)
	// requestID is nil for none.
	requestID *string
	// isWithdrawable marks a request that a cancellation either undoes, or comes too late for. Its
	// caller always learns which.
	isWithdrawable bool
	// hasDefaultTimeout is for a request whose timeout the library goes on using after its end.
	hasDefaultTimeout bool
}

type sender func(cNode, cOptions, *cError) cCode

// plain prepares a request that has no arguments to copy.
func plain(send sender) func(*arena) sender { return func(*arena) sender { return send } }

// Reporting returns the same request, whose progress goes to report unless that is nil.
func (r Request[T]) Reporting(report func([]byte)) Request[T] {
	r.report = report
	return r
}

// Identified returns the same request with this request ID, unless that is nil.
func (r Request[T]) Identified(id *string) Request[T] {
	r.requestID = id
	return r
}

func (r Request[T]) asFreshAs(consistency Consistency) Request[T] {
	switch {
	case consistency < 0:
		r.options.consistency = C.RAFTWRIGHT_STALE
	case consistency > 0:
		r.options.consistency = C.RAFTWRIGHT_MAX_AGE
		r.options.max_age_ms = C.uint64_t(time.Duration(consistency).Milliseconds())
	}
	return r
}

// submit sends the request as call, which must be new.
func (r Request[T]) submit(ctx context.Context, h *handle, call *Call) {
	call.effect, call.read = r.effect, func(reply cReply) any { return r.read(reply) }
	timeout, ok := call.begin(ctx)
	if !ok {
		return
	}
	if r.hasDefaultTimeout {
		timeout = 0
	}
	var a arena
	defer a.free()
	send := r.prepare(&a)
	if a.err != nil {
		call.fail(a.err)
		return
	}
	h.submit(call, func(c cNode) error {
		options := r.options
		options.request_id = a.requestID(r.requestID)
		options.size, options.tag, options.timeout_ms = C.sizeof_raftwright_options_t, C.uint64_t(call.tag), timeout
		return try(func(e *cError) cCode { return send(c, &options, e) })
	})
}

// run submits the request and waits for it.
func (r Request[T]) run(ctx context.Context, h *handle) (value T, err error) {
	call := new(Call)
	r.submit(ctx, h, call)
	var tick func()
	if r.report != nil {
		last := []byte("null")
		tick = func() {
			if now := h.progress(call); now != nil && !bytes.Equal(now, last) && string(now) != "null" {
				last = now
				r.report(now)
			}
		}
	}
	if err := call.wait(ctx, tick); err != nil {
		isCancelled := !call.isFinished() && h.cancel(call)
		if isCancelled || !r.isWithdrawable {
			return value, err
		}
		// Its completion is on its way, or the handle is being closed.
		if <-call.Done(); call.err != nil {
			return value, call.err
		}
	}
	return call.value.(T), nil
}

func (h *handle) progress(call *Call) (text []byte) {
	_ = h.use(func(c cNode) (err error) {
		text, err = ask(replyJSON, func(r *cReply, e *cError) cCode {
			return C.raftwright_node_progress(c, C.uint64_t(call.tag), r, e)
		})
		return err
	})
	return text
}
