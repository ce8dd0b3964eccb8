// Counter counts its own runs, on a cluster of one node.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"raftwright"
)

type Counter struct{ total int }

func (c *Counter) Apply(raftwright.Command) ([]byte, error) {
	c.total++
	return []byte(fmt.Sprint(c.total)), nil
}

func (c *Counter) Snapshot() (io.WriterTo, error) {
	return strings.NewReader(fmt.Sprint(c.total)), nil
}

func (c *Counter) Restore(from io.Reader) error {
	_, err := fmt.Fscan(from, &c.total)
	return err
}

func main() {
	config := raftwright.Config{DataDir: "data/n1", Listen: "127.0.0.1:7401", Expect: 1}
	node, err := raftwright.Start(config, new(Counter))
	if err != nil {
		log.Fatal(err)
	}
	defer node.Stop()
	total, err := node.Propose(context.Background(), []byte("+1"))
	fmt.Println(string(total), err)
}
