package main

import "fmt"

// Every key starts with this, since a scan needs a prefix.
const root = "k/"

// A store is one member's own copy of the data.
type store struct {
	revision uint64
	entries  map[string]entry
}

type entry struct {
	Key, Value        string
	Revision, Created uint64
}

// scan is linearizable, so it waits for the member to catch up, and then reads that member's state.
func (c *cluster) scan(n *node) (store, error) {
	s := store{entries: map[string]entry{}}
	for after := ""; ; {
		var page struct {
			Revision uint64
			Next     string
			Entries  []entry
		}
		if err := c.getJSON(n, "/kv/"+root+"?prefix"+after, &page); err != nil {
			return s, err
		}
		if after != "" && page.Revision != s.revision {
			return s, fmt.Errorf("the store of %v changed between two pages", n)
		}
		s.revision = page.Revision
		for _, e := range page.Entries {
			s.entries[e.Key] = e
		}
		if page.Next == "" {
			return s, nil
		}
		after = "&after=" + page.Next
	}
}

// commonStore returns the data, if every member has the same.
func (c *cluster) commonStore() (store, error) {
	nodes := c.list()
	stores := make([]store, len(nodes))
	// A write of unknown outcome may still land between two scans. So another revision is a reason
	// to look again, but other data at the same revision is a failure.
	err := await(c.ctx, "every member to have the same revision", func() (err error) {
		for i, n := range nodes {
			if stores[i], err = c.scan(n); err != nil {
				return err
			}
			if a, b := stores[0].revision, stores[i].revision; a != b {
				return fmt.Errorf("%v has %d, and %v has %d", nodes[0], a, n, b)
			}
		}
		return nil
	})
	if err != nil {
		return store{}, err
	}
	for i, other := range stores {
		if err := stores[0].compare(other); err != nil {
			return store{}, fmt.Errorf("%v and %v differ: %w", nodes[0], nodes[i], err)
		}
	}
	return stores[0], nil
}

func (s store) compare(other store) error {
	for _, side := range []store{s, other} {
		for key := range side.entries {
			if a, b := s.entries[key], other.entries[key]; a != b {
				return fmt.Errorf("at revision %d, one has %+v and the other %+v", s.revision, a, b)
			}
		}
	}
	return nil
}
