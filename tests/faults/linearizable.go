package main

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

var (
	errNotLinearizable = errors.New("not linearizable")
	errUndecided       = errors.New("Porcupine reached no verdict in time")
)

var hashSeed = maphash.MakeSeed()

// model is one key, whose state is its value.
var model = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		value, o := state.(string), input.(*operation)
		switch {
		case o.Verb == get:
			return o.Read == value, value
		case o.Verb == appendTo:
			return true, value + o.Token
		case o.Verb == compareAndSet && o.Previous != value:
			return o.Outcome != done, value
		}
		return o.Outcome != compareFailed, o.Token
	},
	Hash:              func(state any) uint64 { return maphash.String(hashSeed, state.(string)) },
	DescribeOperation: func(input, _ any) string { return input.(*operation).String() },
}

// forPorcupine drops what did not apply. An unknown write returns after everything else, so it may
// take effect at any time after its call, or in effect never.
func (h *history) forPorcupine() (operations []porcupine.Operation) {
	if len(h.operations) == 0 {
		return nil
	}
	// Differences of times use the monotonic clock.
	origin := slices.MinFunc(h.operations, func(a, b operation) int { return a.Call.Compare(b.Call) }).Call
	last := slices.MaxFunc(h.operations, func(a, b operation) int { return a.Return.Compare(b.Return) }).Return
	spareRow := clients
	for i := range h.operations {
		o := &h.operations[i]
		row, end := o.Client, o.Return
		switch o.Outcome {
		case refused:
			continue
		case unknown:
			// In the picture, it would cover its client's later operations.
			row, end = spareRow, last.Add(time.Millisecond)
			spareRow++
		}
		operations = append(operations, porcupine.Operation{
			ClientId: row, Input: o, Call: int64(o.Call.Sub(origin)), Return: int64(end.Sub(origin)),
		})
	}
	return operations
}

func (h *history) checkLinearizable(limit time.Duration) error {
	switch porcupine.CheckOperationsTimeout(model, h.forPorcupine(), limit) {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return fmt.Errorf("key %s: %w", h.key, errNotLinearizable)
	}
	return fmt.Errorf("key %s: %w", h.key, errUndecided)
}

func (h *history) visualize(path string) error {
	_, info := porcupine.CheckOperationsVerbose(model, h.forPorcupine(), waitTimeout)
	return porcupine.VisualizePath(model, info, path)
}
