//go:build cgo && linux && !(386 || arm || mips || mipsle)

package native

// #include "shim.h"
import "C"

import (
	"context"
	"time"
)

type cStream = *C.raftwright_stream_t

// stream is a target's events, or a watch. The library gives one item for each request, and keeps the
// backlog within its own limits.
type stream[T any] struct {
	target *Target
	c      cStream
	next   Request[T]
}

// subscribe opens a stream, which holds up its target's end until it is closed.
func subscribe[T any](t *Target, read func(cReply) T, open func(cNode, *cStream, *cError) cCode) (*stream[T], error) {
	t.subscribed.Lock()
	defer t.subscribed.Unlock()
	select {
	case <-t.ending:
		return nil, t.stopped()
	default:
	}
	var opened cStream
	err := t.use(func(c cNode) error {
		return try(func(e *cError) cCode { return open(c, &opened, e) })
	})
	if err != nil {
		return nil, err
	}
	t.streams.Add(1)
	send := func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_next(c, o, opened, nil, e) }
	return &stream[T]{t, opened, Request[T]{read: read, prepare: plain(send)}}, nil
}

func (s *stream[T]) take(ctx context.Context) (T, error) {
	// A request passes through other goroutines, which takes far longer than to read an item. So one
	// is made only to wait, or to learn why the stream has ended.
	var reply cReply
	if ctx.Err() == nil && C.raftwright_try_next(s.c, &reply, nil) == C.RAFTWRIGHT_OK && reply != nil {
		defer C.raftwright_reply_free(reply)
		return s.next.read(reply), nil
	}
	return s.next.run(withoutDeadline{ctx}, s.target.handle)
}

func (s *stream[T]) close() {
	C.raftwright_stream_free(s.c)
	s.target.streams.Done()
}

// pump sends first and then the stream's items, and closes both the stream and the channel.
func (s *stream[T]) pump(ctx context.Context, to chan<- T, first ...T) {
	defer close(to)
	rest := s.sendWhileRunning(ctx, to, first)
	s.close()
	for _, item := range rest {
		select {
		case to <- item:
		case <-ctx.Done():
			return
		}
	}
}

// sendWhileRunning returns what was unread at the target's end, which must not wait for a reader.
func (s *stream[T]) sendWhileRunning(ctx context.Context, to chan<- T, unread []T) []T {
	for isRunning := true; ; {
		for isRunning && len(unread) > 0 {
			select {
			case to <- unread[0]:
				unread = unread[1:]
			case <-s.target.ending:
				isRunning = false
			case <-ctx.Done():
				return nil
			}
		}
		item, err := s.take(ctx)
		if err != nil {
			return unread
		}
		unread = append(unread, item)
	}
}

// withoutDeadline ends with its context, but gives the library no deadline of its own.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (deadline time.Time, ok bool) { return }

// Events sends the target's events to a new channel, until the target or the context ends. decode is
// given each as JSON.
func Events[T any](ctx context.Context, t *Target, decode func([]byte) T) (<-chan T, error) {
	if err := unsendable(ctx); err != nil {
		return nil, err
	}
	read := func(reply cReply) T { return decode(replyJSON(reply)) }
	events, err := subscribe(t, read, func(c cNode, s *cStream, e *cError) cCode {
		return C.raftwright_events(c, s, e)
	})
	if err != nil {
		return nil, err
	}
	to := make(chan T)
	go events.pump(ctx, to)
	return to, nil
}
