package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testPort(t *testing.T) port {
	p, err := reservePort()
	must(t, err)
	t.Cleanup(p.release)
	return p
}

func TestNoPortIsGivenOutTwice(t *testing.T) {
	given := map[string]bool{}
	for i := 0; i < 500; i++ {
		address := testPort(t).address
		if given[address] {
			t.Fatalf("%s was given out twice", address)
		}
		given[address] = true
	}
}

func TestACutHoldsOneWayUntilItIsMended(t *testing.T) {
	advertised, listen, n := testPort(t).address, testPort(t).address, newNetwork()
	defer n.close()
	n.attach(os.Getpid(), "dialler")
	listener, err := net.Listen("tcp4", listen)
	must(t, err)
	defer listener.Close()
	relay, err := n.relay(advertised, listen)
	must(t, err)
	defer relay.Close()
	near, err := net.Dial("tcp4", advertised)
	must(t, err)
	defer near.Close()
	listener.(*net.TCPListener).SetDeadline(time.Now().Add(waitTimeout))
	far, err := listener.Accept()
	must(t, err)
	defer far.Close()
	receive := func(from net.Conn, limit time.Duration) error {
		from.SetReadDeadline(time.Now().Add(limit))
		_, err := io.ReadFull(from, make([]byte, 4))
		return err
	}

	c := &cut{from: []string{"dialler"}, to: []string{advertised}}
	n.sever(c)
	io.WriteString(near, "held")
	io.WriteString(far, "free")
	must(t, receive(near, waitTimeout))
	must(t, await(context.Background(), "the cut", c.checkHasHeld))
	if err := receive(far, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("bytes crossed the cut: %v", err)
	}
	n.mend(c)
	must(t, receive(far, waitTimeout))
}
