package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// A port is a loopback TCP port that stays free for a node that starts later, or starts again.
//
// Binding port 0 and letting go is a race, so these come from outside the ephemeral range. Each is
// claimed by holding the UDP port of the same number, as the command's demo and tests do, so all of
// them can run at once.
type port struct {
	address string
	claim   *net.UDPConn
}

var portsTried atomic.Int64

func claimPort() (port, error) {
	ephemeral, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	numbers := candidatePorts(string(ephemeral))
	for range numbers {
		// Each process starts elsewhere and moves on, so a port is seldom used again soon.
		next := int64(os.Getpid())*211 + portsTried.Add(1)
		if p, ok := tryPort(numbers[next%int64(len(numbers))]); ok {
			return p, nil
		}
	}
	return port{}, errors.New("no port on 127.0.0.1 can be opened")
}

func (p port) release() { p.claim.Close() }

func tryPort(number int) (port, bool) {
	claim, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: number})
	if err != nil {
		return port{}, false
	}
	if !canBind(number) {
		claim.Close()
		return port{}, false
	}
	return port{claim.LocalAddr().String(), claim}, true
}

// canBind never listens. A child that is just starting holds a copy of the probe for a moment, and
// a listening copy would keep the node out.
func canBind(number int) bool {
	probe, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(probe)
	return syscall.SetsockoptInt(probe, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(probe, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: number}) == nil
}

func candidatePorts(ephemeral string) []int {
	const enough = 500
	var low, high int
	fmt.Sscan(ephemeral, &low, &high)
	between := func(first, last int, avoidEphemeral bool) (numbers []int) {
		for n := first; n <= last; n++ {
			if !avoidEphemeral || n < low || n > high {
				numbers = append(numbers, n)
			}
		}
		return numbers
	}
	for _, numbers := range [][]int{between(12000, 29999, true), between(1024, 65535, true)} {
		if len(numbers) >= enough {
			return numbers
		}
	}
	return between(12000, 29999, false)
}
