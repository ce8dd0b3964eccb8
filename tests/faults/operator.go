package main

import (
	"errors"
	"fmt"
	"math/rand"
	"slices"
	"strings"
)

// The refusals that a fault can cause, and that pass with it.
var passingRefusals = []string{
	"unreachable", "not_caught_up", "would_lose_quorum", "needs_force", "change_in_progress",
	"no_leader", "not_leader", "timeout", "stopped", "outcome_unknown",
}

// operate runs an operator's command through one node. It returns the error code, if any.
func (c *cluster) operate(via *node, args []string) (code string, err error) {
	args = append(slices.Clone(args), "--addr", via.listen.address, "--secret-file", c.secretFile(), "--timeout", "5s")
	output, err := child(c.ctx, c.program, args...).CombinedOutput()
	if err == nil {
		return "", nil
	}
	for _, line := range strings.Split(string(output), "\n") {
		if match := errorCode.FindStringSubmatch(line); match != nil {
			code = match[1]
		}
	}
	return code, fmt.Errorf("`%s` through %v: %w: %s", strings.Join(args, " "), via, err, output)
}

// insist repeats a command in the background, through random nodes, until it succeeds or fails
// with the code `done`. The function that it returns waits for that.
func (c *cluster) insist(seed int64, done string, args ...string) func() error {
	dice, nodes, result := rand.New(rand.NewSource(seed)), c.list(), make(chan error, 1)
	go func() {
		var refusal error
		err := await(c.ctx, "a command to succeed", func() error {
			code, err := c.operate(nodes[dice.Intn(len(nodes))], args)
			switch {
			case err == nil || (done != "" && code == done):
				return nil
			case !slices.Contains(passingRefusals, code):
				refusal = err
				return nil
			}
			return err
		})
		result <- errors.Join(refusal, err)
	}()
	return func() error { return <-result }
}
