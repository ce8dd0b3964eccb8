package main

import (
	"fmt"
	"os"
	"syscall"
)

// A port is a loopback TCP port that the system gives to nobody else, even while its node is down.
// As in raftwright::testing::Port, which this program does not link to, a socket that is bound and
// never listens holds it.
type port struct {
	address string
	holder  *os.File
}

func reservePort() (port, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return port{}, err
	}
	holder := os.NewFile(uintptr(socket), "reserved port")
	number, err := bindAnyPort(socket)
	if err != nil {
		holder.Close()
		return port{}, fmt.Errorf("no port on 127.0.0.1 can be opened: %w", err)
	}
	return port{fmt.Sprint("127.0.0.1:", number), holder}, nil
}

func (p port) release() { p.holder.Close() }

func bindAnyPort(socket int) (int, error) {
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	if err := syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	bound, err := syscall.Getsockname(socket)
	if err != nil {
		return 0, err
	}
	return bound.(*syscall.SockaddrInet4).Port, nil
}
