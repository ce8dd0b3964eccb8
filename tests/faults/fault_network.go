package main

func partition(e *episode) (func() error, error) { return e.sever(e.isolation(e.minority()...)) }

// partitionOneWay makes a minority mute or deaf. Once the links time out, it is both: no handshake
// completes across it.
func partitionOneWay(e *episode) (func() error, error) {
	c := e.isolation(e.minority()...)
	c.bothWays = false
	if e.dice.Intn(2) == 0 {
		c.from, c.to = c.to, c.from
		e.journal.note("  which cannot hear")
	} else {
		e.journal.note("  which cannot be heard")
	}
	return e.sever(c)
}

// bridge parts two minorities, while the nodes between them reach both.
func bridge(e *episode) (func() error, error) {
	left := e.minority()
	right := without(e.candidates(), left...)
	right = right[:min(len(right), (e.settled.voters()-1)/2)]
	e.journal.note("  from %v", right)
	return e.sever(&cut{from: addresses(left), to: addresses(right), bothWays: true})
}

func (c *cluster) isolation(nodes ...*node) *cut {
	return &cut{from: addresses(nodes), to: c.addressesBut(nodes...), bothWays: true}
}

func (e *episode) sever(c *cut) (func() error, error) {
	e.network.sever(c)
	mend := func() error {
		e.network.mend(c)
		return nil
	}
	// After a first fault, there may be no traffic left to hold.
	if e.isSecond {
		return mend, nil
	}
	return mend, await(e.ctx, "the cut to take effect", c.checkHasHeld)
}
