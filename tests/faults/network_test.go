package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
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
	p, err := claimPort()
	must(t, err)
	t.Cleanup(p.release)
	return p
}

func TestAPortInUseIsNotGivenOut(t *testing.T) {
	p := testPort(t)
	number := p.claim.LocalAddr().(*net.UDPAddr).Port
	if _, ok := tryPort(number); ok {
		t.Error("a claimed port was given out")
	}
	listener, err := net.Listen("tcp4", p.address)
	must(t, err)
	defer listener.Close()
	if canBind(number) {
		t.Error("a port that is listened on looks free")
	}
}

func TestPortsAreNotEphemeral(t *testing.T) {
	if ports := candidatePorts("10000\t40000\n"); slices.ContainsFunc(ports, func(p int) bool { return 10000 <= p && p <= 40000 }) {
		t.Error("a port is in the ephemeral range")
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
