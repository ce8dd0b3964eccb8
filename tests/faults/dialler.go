package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strings"
)

// diallerOf returns which of these processes made an accepted connection. Every node dials from
// 127.0.0.1 and its hello is encrypted, so only the kernel can tell.
func diallerOf(accepted net.Conn, pids []int) (int, bool) {
	inode, ok := socketInode(accepted.RemoteAddr(), accepted.LocalAddr())
	if !ok {
		return 0, false
	}
	socket := "socket:[" + inode + "]"
	for _, pid := range pids {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			if target, _ := os.Readlink(dir + file.Name()); target == socket {
				return pid, true
			}
		}
	}
	return 0, false
}

func socketInode(local, remote net.Addr) (string, bool) {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return "", false
	}
	defer table.Close()
	suffix := func(a net.Addr) string { return fmt.Sprintf(":%04X", a.(*net.TCPAddr).Port) }
	from, to := suffix(local), suffix(remote)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if !strings.Contains(lines.Text(), from) {
			continue
		}
		// A socket that its process has closed lingers with inode 0.
		f := strings.Fields(lines.Text())
		if len(f) > 9 && strings.HasSuffix(f[1], from) && strings.HasSuffix(f[2], to) && f[9] != "0" {
			return f[9], true
		}
	}
	return "", false
}
