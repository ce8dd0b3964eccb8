package kv

import (
	"context"
	"time"

	"raftwright/internal/native"
)

// NoTTL is the time to live of a key that does not expire. It is the longest duration.
const NoTTL time.Duration = native.Forever

// Entry is a key, with all that is known of it.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64        // The revision that last changed it.
	Created  uint64        // The revision that created it.
	TTL      time.Duration // About how long it has left, or NoTTL.
}

// Found is what [Client.Find] found.
type Found struct {
	Entry    *Entry        // Nil if the key does not exist.
	Revision uint64        // The store's revision at the read.
	Age      time.Duration // The read's age, as from raftwright.Node.Read.
}

// Get returns a key's value, and whether it exists.
func (c Client) Get(ctx context.Context, key string) (value []byte, exists bool, err error) {
	found, err := c.Find(ctx, key)
	if found.Entry == nil {
		return nil, false, err
	}
	return found.Entry.Value, true, nil
}

// Find returns a key's value with its revisions and time to live, and the age of the read.
func (c Client) Find(ctx context.Context, key string) (Found, error) {
	result, err := c.run(ctx, native.KVGet(c.consistency, key))
	found := Found{Revision: result.Revision, Age: result.Age}
	if len(result.Entries) > 0 {
		found.Entry = (*Entry)(&result.Entries[0])
	}
	return found, err
}

// Scan is which keys [Client.Scan] gives.
type Scan struct {
	Prefix string // Empty for every key.
	After  string // Only keys after this one, which is usually the last page's Next.
	Limit  int    // At most this many keys, up to MaxPageKeys; by default 1000.
}

// Page is some keys with a prefix, all as they were at one revision.
type Page struct {
	// Entries is in order of key. There may be fewer than the limit, or none, although more follow.
	Entries []Entry
	// Next is the next page's After, or empty if this is the last.
	Next string
	// Revision is the store's revision at the read.
	Revision uint64
	// Age is the read's age, as from raftwright.Node.Read.
	Age time.Duration
}

// Scan returns a page of keys, of at most 4 MiB. Each page is its own read; a [Client.Watch] starts
// with all the keys at one revision.
func (c Client) Scan(ctx context.Context, scan Scan) (Page, error) {
	result, err := c.run(ctx, native.KVScan(c.consistency, scan.Prefix, scan.After, scan.Limit))
	page := Page{Next: result.Next, Revision: result.Revision, Age: result.Age}
	for _, entry := range result.Entries {
		page.Entries = append(page.Entries, Entry(entry))
	}
	return page, err
}
