package main

import "syscall"

func kill(e *episode) (func() error, error) { return e.endAndRestart(syscall.SIGKILL, e.minority()) }
func killAll(e *episode) (func() error, error) {
	return e.endAndRestart(syscall.SIGKILL, e.candidates())
}
func stop(e *episode) (func() error, error) { return e.endAndRestart(syscall.SIGTERM, e.minority()) }

func (e *episode) endAndRestart(signal syscall.Signal, nodes []*node) (func() error, error) {
	return func() error { return e.rejoin(nodes...) }, e.end(signal, nodes...)
}

func pause(e *episode) (func() error, error) {
	nodes := e.minority()
	for _, n := range nodes {
		n.paused = true
		n.process.signal(syscall.SIGSTOP)
	}
	return func() error {
		for _, n := range nodes {
			n.paused = false
			n.process.signal(syscall.SIGCONT)
		}
		return nil
	}, nil
}
