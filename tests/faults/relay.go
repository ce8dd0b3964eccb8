package main

import (
	"errors"
	"io"
	"net"
	"slices"
	"time"
)

// relay carries the connections to a node's advertised address on to where it listens, until it is
// closed. Close it when the node ends: peers fail over sooner if a dead leader's port refuses them.
func (n *network) relay(advertised, listen string) (io.Closer, error) {
	listener, err := net.Listen("tcp4", advertised)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			accepted, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			go n.carry(accepted, advertised, listen)
		}
	}()
	return listener, nil
}

func (n *network) carry(accepted net.Conn, to, listen string) {
	defer accepted.Close()
	// A connection from an unknown node could slip through a cut. A node that lives dials again.
	from, ok := n.identify(accepted)
	if !ok {
		return
	}
	n.awaitPassage(from, to)
	onward, err := net.Dial("tcp4", listen)
	if err != nil {
		return
	}
	defer onward.Close()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		n.pump(onward, accepted, to, from)
	}()
	n.pump(accepted, onward, from, to)
	<-answered
}

// identify tries again, since the kernel's table can skip a row while it changes.
func (n *network) identify(accepted net.Conn) (string, bool) {
	for try := 0; try < 3; try++ {
		pids, addresses := n.attached()
		if pid, ok := diallerOf(accepted, pids); ok {
			return addresses[slices.Index(pids, pid)], true
		}
		time.Sleep(5 * time.Millisecond)
	}
	return "", false
}

func (n *network) pump(source, sink net.Conn, from, to string) {
	defer sink.(*net.TCPConn).CloseWrite()
	buffer := make([]byte, 32<<10)
	for {
		count, err := source.Read(buffer)
		// The end of a connection does not cross a cut either.
		n.awaitPassage(from, to)
		if _, failed := sink.Write(buffer[:count]); failed != nil || err != nil {
			return
		}
	}
}
