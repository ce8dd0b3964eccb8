package main

// The deck has one add and one remove, so there are always four to six members.

// add makes a new node a voter. With seeds it also joins by itself, and races the command.
func add(e *episode) (func() error, error) {
	var flags []string
	if e.dice.Intn(2) == 0 {
		flags = append(flags, e.seeds())
	}
	n := e.newNode(nil)
	e.journal.note("  of %v %v", n, flags)
	if err := e.start(n, flags...); err != nil {
		return nil, err
	}
	return e.insist(e.dice.Int63(), "", "change", "--add", n.advertise.address), nil
}

// remove takes a running member out. It must learn of that, and end.
func remove(e *episode) (func() error, error) {
	n := e.victim()
	n.mayEndAs.Store(removed)
	// A try whose answer was lost may have removed it already.
	changed := e.insist(e.dice.Int63(), "unknown_member", "change", "--remove", n.name)
	return func() error {
		if err := changed(); err != nil {
			return err
		}
		return e.discard(n)
	}, nil
}
