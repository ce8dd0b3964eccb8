package main

import (
	"fmt"
	"math/rand"
	"slices"
	"testing"
)

func TestASeedDealsEveryFaultInOneOrder(t *testing.T) {
	deal := func(seed int64) (dealt []string) {
		n, kinds := &nemesis{dice: rand.New(rand.NewSource(seed))}, map[string]bool{}
		for !n.hasDealtAll() {
			first, second, seed := n.draw()
			if second != nil && !second.transient {
				t.Errorf("%s came on top of %s", second.name, first.name)
			}
			kinds[first.name], dealt = true, append(dealt, fmt.Sprint(first.name, second != nil, seed))
		}
		if len(kinds) != len(faults) {
			t.Errorf("only %v were dealt", kinds)
		}
		return dealt
	}
	if !slices.Equal(deal(1), deal(1)) || slices.Equal(deal(1), deal(2)) {
		t.Error("the seed does not decide the order")
	}
}
