package kv

import (
	"context"
	"time"

	"raftwright"
	"raftwright/internal/native"
)

// Lock is one holding of a lock. It is a plain value that works on any node, and is held until it
// is released or its time to live runs out. Nothing renews it for you.
type Lock struct {
	Name string
	// Fence is greater than that of every earlier holding. A holder can stall past its time to live
	// and not know, so whatever the lock guards should refuse a lower number than it has seen.
	Fence uint64
}

// Holder is who holds a lock.
type Holder struct {
	Owner string
	Fence uint64
	TTL   time.Duration // About how long it has left.
	Age   time.Duration // The read's age, as from raftwright.Node.Read.
}

// Acquire takes a lock for ttl, and waits while another holds it: until the context's deadline, where
// it fails with [raftwright.ErrTimeout], or without one for ever. A later call may win first.
// owner is what [Client.Holder] shows, and grants nothing.
//
// After [raftwright.ErrOutcomeUnknown], as from a cancelled context, the lock may be held until it
// expires.
func (c Client) Acquire(ctx context.Context, name, owner string, ttl time.Duration) (Lock, error) {
	limit := native.Forever
	if ctx != nil {
		if deadline, ok := ctx.Deadline(); ok {
			limit = time.Until(deadline)
		}
	}
	lock, ok, err := c.acquire(ctx, name, owner, ttl, limit)
	if err == nil && !ok {
		err = native.Because(native.Errorf(raftwright.ErrTimeout,
			"another still held the lock at the deadline; wait longer, or ask Holder who has it"),
			context.DeadlineExceeded)
	}
	return lock, err
}

// TryAcquire is [Client.Acquire], but reports false at once if another holds the lock.
func (c Client) TryAcquire(ctx context.Context, name, owner string, ttl time.Duration) (Lock, bool, error) {
	return c.acquire(ctx, name, owner, ttl, 0)
}

func (c Client) acquire(ctx context.Context, name, owner string, ttl, limit time.Duration) (Lock, bool, error) {
	result, err := c.run(ctx, native.KVAcquire(name, owner, ttl, limit))
	if ok, err := isDone(result, err); !ok {
		return Lock{}, false, err
	}
	return Lock{name, result.Fence}, true, nil
}

// Renew makes a lock expire ttl from now. It reports false, and changes nothing, if the lock has
// expired or been released.
func (c Client) Renew(ctx context.Context, lock Lock, ttl time.Duration) (bool, error) {
	return isDone(c.run(ctx, native.KVRenew(native.KVLock(lock), ttl)))
}

// Release frees a lock. It reports false, and changes nothing, if the lock has expired or been
// released.
func (c Client) Release(ctx context.Context, lock Lock) (bool, error) {
	return isDone(c.run(ctx, native.KVRelease(native.KVLock(lock))))
}

// Holder returns who holds the lock of this name, and whether anyone does.
func (c Client) Holder(ctx context.Context, name string) (Holder, bool, error) {
	result, err := c.run(ctx, native.KVHolder(c.consistency, name))
	if len(result.Entries) == 0 {
		return Holder{}, false, err
	}
	entry := result.Entries[0]
	return Holder{string(entry.Value), result.Fence, entry.TTL, result.Age}, true, nil
}

func isDone(result native.KVResult, err error) (bool, error) {
	return err == nil && result.Outcome == native.KVDone, err
}
