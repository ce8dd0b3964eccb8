package raftwrighttest

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// port is a loopback port that nobody else will be given, even while its node is stopped.
type port struct {
	address string
	holder  *os.File
}

func reservePort() (port, error) {
	syscall.ForkLock.RLock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return port{}, err
	}
	reserved := port{holder: os.NewFile(uintptr(socket), "reserved port")}
	reserved.address, err = bind(socket)
	// Only Linux lets a listener share its port with a socket that is merely bound.
	if err != nil || runtime.GOOS != "linux" {
		reserved.release()
	}
	return reserved, err
}

func bind(socket int) (string, error) {
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return "", err
	}
	if err := syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return "", err
	}
	bound, err := syscall.Getsockname(socket)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port), nil
}

func (p port) release() { p.holder.Close() }
