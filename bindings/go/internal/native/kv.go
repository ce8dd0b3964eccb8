package native

// #include "shim.h"
import "C"

import (
	"context"
	"time"
	"unsafe"
)

// The library's numbers for operations, outcomes and events.
const (
	KVPut          = C.RAFTWRIGHT_KV_PUT
	KVAppend       = C.RAFTWRIGHT_KV_APPEND
	KVTouch        = C.RAFTWRIGHT_KV_TOUCH
	KVDelete       = C.RAFTWRIGHT_KV_DELETE
	KVDeletePrefix = C.RAFTWRIGHT_KV_DELETE_PREFIX

	KVDone          = C.RAFTWRIGHT_KV_DONE
	KVCompareFailed = C.RAFTWRIGHT_KV_COMPARE_FAILED
	KVLockLost      = C.RAFTWRIGHT_KV_LOCK_LOST

	KVEventPresent = C.RAFTWRIGHT_KV_EVENT_PRESENT
	KVEventSynced  = C.RAFTWRIGHT_KV_EVENT_SYNCED
	KVEventPut     = C.RAFTWRIGHT_KV_EVENT_PUT
	KVEventDeleted = C.RAFTWRIGHT_KV_EVENT_DELETED
	KVEventExpired = C.RAFTWRIGHT_KV_EVENT_EXPIRED
	KVEventLagged  = C.RAFTWRIGHT_KV_EVENT_LAGGED
)

// KVEntry is a key with all that is known of it. Its TTL is Forever if it has none.
type KVEntry struct {
	Key               string
	Value             []byte
	Revision, Created uint64
	TTL               time.Duration
}

// KVResult is the answer to any call of the store.
type KVResult struct {
	Outcome, Event                   int
	Revision, Length, Deleted, Fence uint64
	Entries                          []KVEntry
	Next                             string
	More                             bool
	Age                              time.Duration
}

func replyKV(reply cReply) KVResult {
	c := C.raftwright_reply_kv(reply)
	result := KVResult{
		Outcome:  int(c.outcome),
		Event:    int(c.event),
		Revision: uint64(c.revision),
		Length:   uint64(c.length),
		Deleted:  uint64(c.deleted),
		Fence:    uint64(c.fence),
		Next:     string(view(&c.next)),
		More:     bool(c.more),
		Age:      replyAge(reply),
	}
	if c.entry_count > 0 {
		entries := unsafe.Slice(c.entries, c.entry_count)
		result.Entries = make([]KVEntry, len(entries))
		for i := range entries {
			e := &entries[i]
			result.Entries[i] = KVEntry{
				string(view(&e.key)), clone(&e.value), uint64(e.revision), uint64(e.created), fromMillis(e.ttl_ms),
			}
		}
	}
	return result
}

// KV is a request of the store.
type KV = Request[KVResult]

func forKV(effect Effect, prepare func(*arena) sender) KV {
	return KV{effect: effect, read: replyKV, prepare: prepare}
}

// ttl refuses what toMillis would make permanent.
func (a *arena) ttl(ttl time.Duration) C.uint64_t {
	if ttl <= 0 {
		a.err = Errorf(Misuse, "the time to live is %v; give one above zero", ttl)
	}
	return toMillis(ttl)
}

// KVChange is a write with its conditions. Those that are nil do not apply.
type KVChange struct {
	Operation  int
	Key        string
	Value      []byte
	TTL        *time.Duration
	IfAbsent   bool
	IfRevision *uint64
	IfValue    *[]byte
	IfHolding  *KVLock
	Token      *uint64
}

// KVLock is one holding of a lock.
type KVLock struct {
	Name  string
	Fence uint64
}

// NoToken is the error for a fenced write with the token 0, which the library takes for no fence.
func NoToken() error {
	return Errorf(NotLeader, "the write's token is zero, which no leader has, so it did not apply; "+
		"wait until the node leads")
}

// KVWrite makes a change if its conditions hold.
func KVWrite(change KVChange) KV {
	return forKV(Writes, func(a *arena) sender {
		write := C.raftwright_kv_write_t{
			size:      C.sizeof_raftwright_kv_write_t,
			operation: C.uint32_t(change.Operation),
			key:       a.bytes([]byte(change.Key)),
			value:     a.bytes(change.Value),
		}
		if change.TTL != nil {
			write.ttl_ms = a.ttl(*change.TTL)
		}
		if change.IfAbsent {
			write.conditions |= C.RAFTWRIGHT_KV_IF_ABSENT
		}
		if change.IfRevision != nil {
			write.conditions |= C.RAFTWRIGHT_KV_IF_REVISION
			write.revision = C.uint64_t(*change.IfRevision)
		}
		if change.IfValue != nil {
			write.conditions |= C.RAFTWRIGHT_KV_IF_VALUE
			write.previous = a.bytes(*change.IfValue)
		}
		if lock := change.IfHolding; lock != nil {
			write.conditions |= C.RAFTWRIGHT_KV_IF_HOLDING
			write.lock, write.fence = a.bytes([]byte(lock.Name)), C.uint64_t(lock.Fence)
		}
		if change.Token != nil && *change.Token == 0 {
			a.err = NoToken()
		}
		return func(c cNode, o cOptions, e *cError) cCode {
			if change.Token != nil {
				o.token = C.uint64_t(*change.Token)
			}
			return C.raftwright_kv_write(c, o, &write, nil, e)
		}
	})
}

// SubmitKV sends a change as write, which must be new.
func (n *Node) SubmitKV(ctx context.Context, write *Write, change KVChange) {
	write.node = n
	KVWrite(change).submit(ctx, n.handle, &write.Call)
}

// WaitKV is Wait for a write of the store.
func (w *Write) WaitKV(ctx context.Context) (KVResult, error) {
	if _, err := w.Wait(ctx); err != nil {
		return KVResult{}, err
	}
	return w.value.(KVResult), nil
}

// KVGet gives a key's entry, if it exists.
func KVGet(consistency Consistency, key string) KV {
	return forKV(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_kv_get(c, o, lend([]byte(key)), nil, e)
	})).asFreshAs(consistency)
}

// KVScan gives a page. The limit 0 is the default.
func KVScan(consistency Consistency, prefix, after string, limit int) KV {
	return forKV(Reads, func(a *arena) sender {
		if limit < 0 {
			a.err = Errorf(Misuse, "the scan's limit is %d; give a positive one, or zero for the default", limit)
		}
		return func(c cNode, o cOptions, e *cError) cCode {
			return C.raftwright_kv_scan(c, o, lend([]byte(prefix)), lend([]byte(after)), C.size_t(limit), nil, e)
		}
	}).asFreshAs(consistency)
}

// KVAcquire takes a lock, and waits up to limit while another holds it.
func KVAcquire(name, owner string, ttl, limit time.Duration) KV {
	return forKV(Writes, func(a *arena) sender {
		ttlMillis := a.ttl(ttl)
		return func(c cNode, o cOptions, e *cError) cCode {
			return C.raftwright_kv_acquire(c, o, lend([]byte(name)), lend([]byte(owner)), ttlMillis, toMillis(limit), nil, e)
		}
	})
}

// KVRenew makes a lock expire ttl from now.
func KVRenew(lock KVLock, ttl time.Duration) KV {
	return forKV(Writes, func(a *arena) sender {
		ttlMillis := a.ttl(ttl)
		return func(c cNode, o cOptions, e *cError) cCode {
			return C.raftwright_kv_renew(c, o, lend([]byte(lock.Name)), C.uint64_t(lock.Fence), ttlMillis, nil, e)
		}
	})
}

// KVRelease frees a lock.
func KVRelease(lock KVLock) KV {
	return forKV(Writes, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_kv_release(c, o, lend([]byte(lock.Name)), C.uint64_t(lock.Fence), nil, e)
	}))
}

// KVHolder gives an entry whose value is the lock's owner, if it is held.
func KVHolder(consistency Consistency, name string) KV {
	return forKV(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_kv_holder(c, o, lend([]byte(name)), nil, e)
	})).asFreshAs(consistency)
}

// KVWatch sends a prefix's keys and changes to a new channel, until the node or the context ends.
// It returns once the watch has begun.
func KVWatch[T any](ctx context.Context, n *Node, consistency Consistency, prefix string, convert func(KVResult) T) (<-chan T, error) {
	if err := unsendable(ctx); err != nil {
		return nil, err
	}
	if err := n.MayWait(); err != nil {
		return nil, err
	}
	options := KV{}.asFreshAs(consistency).options
	options.size = C.sizeof_raftwright_options_t
	read := func(reply cReply) T { return convert(replyKV(reply)) }
	watch, err := subscribe(n, read, func(c cNode, s *cStream, e *cError) cCode {
		return C.raftwright_kv_watch(c, &options, lend([]byte(prefix)), s, e)
	})
	if err != nil {
		return nil, err
	}
	first, err := watch.take(ctx)
	if err != nil {
		watch.close()
		return nil, err
	}
	to := make(chan T)
	go watch.pump(ctx, to, first)
	return to, nil
}
