package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// revert puts a member's disk back as it was some seconds ago, as reverting a virtual machine does.
// Nobody tells the node, and its files are the same ones, so only its peers can know.
func revert(e *episode) (func() error, error) {
	n := e.victim()
	old, err := e.outgrownImage(n)
	if err != nil {
		return nil, err
	}
	if err := e.end(syscall.SIGKILL, n); err != nil {
		return nil, err
	}
	if err := old.writeOver(n.dataDir); err != nil {
		return nil, err
	}
	return func() error { return e.awaitNewID(n) }, e.rejoin(n)
}

// revertUnseen reverts a disk whose image was taken while a minority was down. The whole cluster
// crashes, and only that minority and the reverted node return. None of them has the last writes or
// can tell that the disk is old, so any leader that they elected would lose those writes.
func revertUnseen(e *episode) (func() error, error) {
	// Otherwise autopilot would take the minority's votes away before the image.
	if err := e.setReplaceAfter(time.Hour); err != nil {
		return nil, err
	}
	behind := e.candidates()[:(e.settled.voters()-1)/2]
	e.journal.note("  without %v", behind)
	if err := e.end(syscall.SIGKILL, behind...); err != nil {
		return nil, err
	}
	// Under a shorter absence, the revert would be a known limit.
	if err := e.load.awaitWrites("while a quorum remains"); err != nil {
		return nil, err
	}
	if err := sleep(e.ctx, witnessWindow*3/2); err != nil {
		return nil, err
	}
	n := e.victim()
	old, err := e.outgrownImage(n)
	if err != nil {
		return nil, err
	}
	others := without(e.candidates(), n)
	if err := e.end(syscall.SIGKILL, e.candidates()...); err != nil {
		return nil, err
	}
	if err := old.writeOver(n.dataDir); err != nil {
		return nil, err
	}
	if err := e.rejoin(append(behind, n)...); err != nil {
		return nil, err
	}
	return func() error {
		if err := e.rejoin(others...); err != nil {
			return err
		}
		if err := e.awaitNewID(n); err != nil {
			return err
		}
		return e.setReplaceAfter(replaceAfter)
	}, sleep(e.ctx, 6*electionTimeout)
}

func (e *episode) setReplaceAfter(d time.Duration) error {
	return e.insist(e.dice.Int63(), "", "policy", fmt.Sprintf("replace_after=%dms", d.Milliseconds()))()
}

// outgrownImage takes an image of a running node, and returns once that is some seconds old.
func (e *episode) outgrownImage(n *node) (image, error) {
	n.process.signal(syscall.SIGSTOP)
	if err := await(e.ctx, n.label+" to pause", n.process.checkIsPaused); err != nil {
		return nil, err
	}
	taken, err := imageOf(n.dataDir)
	n.process.signal(syscall.SIGCONT)
	if err != nil {
		return nil, err
	}
	if err := e.load.awaitWrites("after the image"); err != nil {
		return nil, err
	}
	age := between(e.dice, 2*time.Second, 7*time.Second)
	e.journal.note("  to an image that is over %v old", age)
	return taken, sleep(e.ctx, age)
}

// checkIsPaused looks at every thread, since one may still be inside a write when another has stopped.
func (p *process) checkIsPaused() error {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.cmd.Process.Pid))
	if len(threads) == 0 {
		return errors.Join(errors.New("it has no threads"), err)
	}
	for _, path := range threads {
		if status, err := os.ReadFile(path); !bytes.Contains(status, []byte("State:\tT")) {
			return errors.Join(fmt.Errorf("%s is not stopped", path), err)
		}
	}
	return nil
}

// An image is the contents of every file under a directory, by path.
type image map[string][]byte

func imageOf(dir string) (image, error) {
	files := image{}
	return files, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = os.ReadFile(path)
		}
		return err
	})
}

// writeOver changes the files in place, so that they keep their inodes, and deletes the newer ones.
func (old image) writeOver(dir string) error {
	present, err := imageOf(dir)
	for path := range present {
		if _, isKept := old[path]; !isKept {
			err = errors.Join(err, os.Remove(path))
		}
	}
	for path, contents := range old {
		err = errors.Join(err, os.WriteFile(path, contents, 0o600))
	}
	return err
}
