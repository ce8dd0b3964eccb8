package main

import (
	"fmt"
	"math/rand"
	"sync"
)

// Porcupine's search grows with the factorial of the writes that are open on a key at once, and one
// whose outcome is unknown stays open for ever. These limits bound it, whatever the faults do.
const (
	maxOpenWrites = 4
	// A key gives way to a fresh one after this many unknown outcomes, or operations.
	maxUnknown    = 2
	maxOperations = 150
)

const (
	// Few, so that clients collide.
	keysInUse = 4
	// Of those. No put hides a lost or doubled write on these.
	appendOnlyKeys = 1
)

type key struct {
	history
	begun, openWrites, unknown int
	// A guess at the value, so that a fair share of the compares hold.
	likely string
}

// keys deals the operations of one round, and records them.
type keys struct {
	prefix string

	mu     sync.Mutex
	inUse  [keysInUse]*key
	all    []*key
	tokens int
}

func (ks *keys) begin(dice *rand.Rand) (*key, operation) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	slot := dice.Intn(keysInUse)
	k := ks.inUse[slot]
	if k == nil || k.begun >= maxOperations || k.unknown >= maxUnknown {
		k = &key{history: history{key: fmt.Sprint(ks.prefix, len(ks.all)), appendOnly: slot < appendOnlyKeys}}
		ks.inUse[slot], ks.all = k, append(ks.all, k)
	}
	k.begun++
	o := operation{Key: k.key, Verb: get}
	if k.openWrites >= maxOpenWrites || dice.Intn(5) < 2 {
		return k, o
	}
	k.openWrites++
	ks.tokens++
	o.Verb, o.Token = appendTo, fmt.Sprint(ks.tokens, tokenEnd)
	if !k.appendOnly {
		o.Verb = []verb{put, appendTo, compareAndSet}[dice.Intn(3)]
	}
	if o.Verb == compareAndSet {
		o.Previous = k.likely
	}
	return k, o
}

func (ks *keys) finish(k *key, o operation) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	k.operations = append(k.operations, o)
	if o.Outcome == unknown {
		k.unknown++
	} else if o.Verb != get {
		k.openWrites--
	}
	switch {
	case o.Outcome != done:
	case o.Verb == get:
		k.likely = o.Read
	case o.Verb == appendTo:
		k.likely += o.Token
	default:
		k.likely = o.Token
	}
}
