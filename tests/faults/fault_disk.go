package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// clone starts a copy of a running member's directory on another host. The copy must be refused.
func clone(e *episode) (func() error, error) {
	original := e.victim()
	copied, err := e.copyOf(original)
	if err != nil {
		return nil, err
	}
	copied.mayEndAs.Store(duplicate)
	if e.compound {
		// The second fault may hide the original for so long that the copy rightly takes its place.
		original.mayEndAs.Store(superseded)
	}
	return func() error {
		err := await(e.ctx, "the copy or its original to end", func() error {
			if copied.isRunning() && original.isRunning() {
				return errors.New("both are running")
			}
			return nil
		})
		if err != nil {
			return err
		}
		loser, winner := copied, original
		if copied.isRunning() {
			loser, winner = original, copied
		}
		winner.mayEndAs.Store(ending(""))
		if winner.dismissed.Load() {
			return fmt.Errorf("both %v and its copy were refused", original)
		}
		return e.discard(loser)
	}, e.rejoin(copied)
}

// takeover starts a copy while the original runs out of reach, and serves clients. The copy must
// take its place, and the original must end when it hears of that.
func takeover(e *episode) (func() error, error) {
	original := e.victim()
	copied, err := e.copyOf(original)
	if err != nil {
		return nil, err
	}
	mend, err := e.sever(e.isolation(original))
	if err != nil {
		return nil, err
	}
	return func() error {
		if err := e.awaitNewID(copied); err != nil {
			return err
		}
		if err := e.load.awaitWrites("after the takeover"); err != nil {
			return err
		}
		original.mayEndAs.Store(superseded)
		return errors.Join(mend(), e.discard(original))
	}, e.rejoin(copied)
}

// restore gives a member an old copy of its directory, which lacks writes that it has acknowledged.
// The copy is other files, so unlike after a revert the node can tell by itself.
func restore(e *episode) (func() error, error) {
	n := e.victim()
	backup := n.dataDir + ".backup"
	if err := e.copyDirectory(n, backup); err != nil {
		return nil, err
	}
	return e.replaceDirectory(n, func() error { return os.Rename(backup, n.dataDir) })
}

func wipe(e *episode) (func() error, error) {
	return e.replaceDirectory(e.victim(), func() error { return nil })
}

func (e *episode) replaceDirectory(n *node, fill func() error) (func() error, error) {
	if err := e.end(syscall.SIGKILL, n); err != nil {
		return nil, err
	}
	if err := errors.Join(os.RemoveAll(n.dataDir), fill()); err != nil {
		return nil, err
	}
	return func() error { return e.awaitNewID(n) }, e.rejoin(n)
}

func (e *episode) copyOf(original *node) (*node, error) {
	backup := original.dataDir + ".backup"
	if err := e.copyDirectory(original, backup); err != nil {
		return nil, err
	}
	copied := e.newNode(original)
	return copied, os.Rename(backup, copied.dataDir)
}

// copyDirectory kills the node for the copy, which is then what a disk's snapshot would hold. It
// returns when the node has moved on from there.
func (e *episode) copyDirectory(n *node, to string) error {
	if err := e.end(syscall.SIGKILL, n); err != nil {
		return err
	}
	if output, err := child(e.ctx, "cp", "-R", "--", n.dataDir, to).CombinedOutput(); err != nil {
		return fmt.Errorf("cp: %w: %s", err, output)
	}
	if err := e.rejoin(n); err != nil {
		return err
	}
	if _, err := e.settle(); err != nil {
		return err
	}
	return e.load.awaitWrites("after the copy")
}

// awaitNewID waits until a node is ready, which it may be only under an ID that no member had.
func (e *episode) awaitNewID(n *node) error {
	var now status
	err := await(e.ctx, n.label+" to replace its old self", func() (err error) {
		now, err = e.ready(n)
		return err
	})
	for _, old := range e.settled.Membership.Members {
		if err == nil && old.ID == now.ID {
			return fmt.Errorf("%v is ready under its old ID, %s", n, old.ID)
		}
	}
	return err
}
