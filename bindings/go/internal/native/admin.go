package native

// #include "shim.h"
import "C"

import (
	"context"
	"sync"
)

// Admin is a client of one node. The library's client makes one call at a time, so calls that
// overlap each take their own, and one is kept for the next.
type Admin struct {
	address     string
	credentials Config

	mu       sync.Mutex
	idle     *handle
	isClosed bool
}

func closedAdmin() error { return Errorf(Stopped, "the admin client is closed; connect again") }

// Connect connects to the node at an address.
func Connect(ctx context.Context, address string, credentials Config) (*Admin, error) {
	admin := &Admin{address: address, credentials: credentials}
	h, err := admin.take(ctx)
	if err != nil {
		return nil, err
	}
	admin.put(h)
	return admin, nil
}

// Ask makes a request through a client, and waits for it.
func Ask[T any](ctx context.Context, admin *Admin, request Request[T]) (value T, err error) {
	h, err := admin.take(ctx)
	if err != nil {
		return value, err
	}
	call := new(Call)
	defer func() {
		if call.isFinished() {
			admin.put(h)
		} else {
			// It may be busy until its own deadline.
			go h.close(closedAdmin())
		}
	}()
	return request.run(ctx, h, call)
}

// Close frees the idle connection. Calls under way free their own when they end.
func (a *Admin) Close() {
	a.mu.Lock()
	idle := a.idle
	a.idle, a.isClosed = nil, true
	a.mu.Unlock()
	if idle != nil {
		idle.close(closedAdmin())
	}
}

func (a *Admin) put(h *handle) {
	a.mu.Lock()
	isKept := a.idle == nil && !a.isClosed
	if isKept {
		a.idle = h
	}
	a.mu.Unlock()
	if !isKept {
		h.close(closedAdmin())
	}
}

func (a *Admin) take(ctx context.Context) (*handle, error) {
	if err := unsendable(ctx); err != nil {
		return nil, err
	}
	a.mu.Lock()
	idle, isClosed := a.idle, a.isClosed
	a.idle = nil
	a.mu.Unlock()
	if isClosed {
		return nil, closedAdmin()
	} else if idle != nil {
		return idle, nil
	}

	type result struct {
		h   *handle
		err error
	}
	dialled := make(chan result)
	go func() {
		h, err := a.dial()
		select {
		case dialled <- result{h, err}:
		case <-ctx.Done():
			if err == nil {
				h.close(closedAdmin())
			}
		}
	}()
	select {
	case result := <-dialled:
		return result.h, result.err
	case <-ctx.Done():
		return nil, Abandoned(ctx, Reads)
	}
}

// dial blocks for five seconds at most.
func (a *Admin) dial() (*handle, error) {
	var arguments arena
	defer arguments.free()
	address := arguments.text(a.address)
	if arguments.err != nil {
		return nil, arguments.err
	}
	var client cNode
	err := a.credentials.with(func(credentials cConfig) error {
		return try(func(e *cError) cCode {
			return C.raftwright_admin_connect(address, credentials, 0, &client, e)
		})
	})
	if err != nil {
		return nil, err
	}
	return open(client)
}
