// Package measure loads another Raft library as benches/go loads Raftwright, and prints one JSON
// row. The three nodes and the client share one process.
package measure

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"time"
)

const (
	// Timeout bounds each wait for a cluster.
	Timeout = time.Minute

	nodes  = 3
	warmUp = 300 * time.Millisecond
	// These heaps are so small that by default the collector would run all the time. A service has
	// a larger one, so the peers are spared that.
	gcPercent = 800
)

// A Seat is where one node keeps its data and listens.
type Seat struct{ Directory, Address string }

// A Cluster has a leader, and a counter on each node. W is a write in flight.
type Cluster[W any] interface {
	// Submit hands a command to the leader, and waits only for room in its queue.
	Submit(command []byte) (W, error)
	// Wait returns once the write is synced on a majority, and applied on the leader.
	Wait(write W) error
	// Term is the term that the leader is in by now.
	Term() uint64
	// Totals gives each node's counter, which may lag.
	Totals() []uint64
}

// Main is a whole driver. It ends the nodes by exiting, since their data is thrown away.
func Main[W any](system string, start func([]Seat) (Cluster[W], error)) {
	var inFlight int
	var length time.Duration
	if len(os.Args) == 4 {
		inFlight, _ = strconv.Atoi(os.Args[2])
		length, _ = time.ParseDuration(os.Args[3] + "s")
	}
	if inFlight <= 0 || length <= 0 {
		fmt.Fprintf(os.Stderr, "usage: bench-%s DIR IN_FLIGHT SECONDS\n", system)
		os.Exit(2)
	}
	debug.SetGCPercent(gcPercent)
	if err := run(system, start, os.Args[1], inFlight, length); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", system, err)
		os.Exit(1)
	}
}

// Until reports whether the condition came to hold within Timeout.
func Until(condition func() bool) bool {
	for end := time.Now().Add(Timeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func run[W any](system string, start func([]Seat) (Cluster[W], error), directory string, inFlight int, length time.Duration) error {
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	root, err := os.MkdirTemp(directory, system)
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	seats, err := freeSeats(root)
	if err != nil {
		return err
	}
	cluster, err := start(seats)
	if err != nil {
		return err
	}
	term := cluster.Term()

	early, _, err := write(cluster, inFlight, warmUp)
	if err != nil {
		return err
	}
	latencies, took, err := write(cluster, inFlight, length)
	if err != nil {
		return err
	}

	written := uint64(len(early) + len(latencies))
	Until(func() bool { return slices.Min(cluster.Totals()) >= written })
	if totals := cluster.Totals(); slices.Min(totals) != written || slices.Max(totals) != written {
		return fmt.Errorf("%d writes were acknowledged, but the nodes have %v", written, totals)
	}
	if cluster.Term() != term {
		return errors.New("the leader changed during the run, so its figures do not count")
	}
	slices.Sort(latencies)
	return json.NewEncoder(os.Stdout).Encode(map[string]any{
		"system":     system,
		"workload":   "write",
		"in_flight":  inFlight,
		"per_second": int(float64(len(latencies)) / took.Seconds()),
		"p50_us":     latencies[len(latencies)/2],
		"p99_us":     latencies[len(latencies)*99/100],
	})
}

func freeSeats(root string) ([]Seat, error) {
	seats := make([]Seat, nodes)
	for number := range seats {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		// Held until all are chosen, so that they differ.
		defer listener.Close()
		seats[number] = Seat{filepath.Join(root, fmt.Sprint("n", number+1)), listener.Addr().String()}
		if err := os.Mkdir(seats[number].Directory, 0o777); err != nil {
			return nil, err
		}
	}
	return seats, nil
}

// write keeps inFlight writes going from one goroutine for this long, and then waits for the last.
// It returns each one's latency in microseconds, and the time for all.
func write[W any](cluster Cluster[W], inFlight int, length time.Duration) ([]uint32, time.Duration, error) {
	command := bytes.Repeat([]byte("x"), 128)
	window := make([]struct {
		began time.Duration
		write W
	}, inFlight)
	var latencies []uint32
	began, now, sent := time.Now(), time.Duration(0), 0
	for {
		for ; sent-len(latencies) < inFlight && now < length; sent++ {
			submitted, err := cluster.Submit(command)
			if err != nil {
				return nil, 0, err
			}
			next := &window[sent%inFlight]
			next.began, next.write = now, submitted
		}
		if sent == len(latencies) {
			return latencies, now, nil
		}
		oldest := window[len(latencies)%inFlight]
		if err := cluster.Wait(oldest.write); err != nil {
			return nil, 0, err
		}
		now = time.Since(began)
		latencies = append(latencies, uint32((now - oldest.began).Microseconds()))
	}
}
