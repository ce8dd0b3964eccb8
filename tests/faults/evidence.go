package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// saveStatuses records what each node says of itself, which explains most failures to heal.
func (c *cluster) saveStatuses() error {
	var text bytes.Buffer
	for _, n := range c.list() {
		// The cluster's own context may have ended with the failure.
		_, body, err := send(context.Background(), c.http, http.MethodGet, "http://"+n.http.address+"/status", "", 2*time.Second)
		if err != nil {
			body = err.Error() + "\n"
		}
		fmt.Fprintf(&text, "%v: %s", n, body)
	}
	return os.WriteFile(filepath.Join(c.dir, "status.txt"), text.Bytes(), 0o600)
}

// saveHistories writes a round's operations, and Porcupine's picture of one key: the rejected one,
// or if the failure was of another kind, the newest.
func saveHistories(dir string, histories []*history, rejected *history) error {
	if len(histories) == 0 {
		return nil
	}
	var operations []operation
	for _, h := range histories {
		operations = append(operations, h.operations...)
	}
	slices.SortFunc(operations, func(a, b operation) int { return a.Call.Compare(b.Call) })
	var lines bytes.Buffer
	for _, o := range operations {
		o.Call, o.Return = o.Call.UTC(), o.Return.UTC()
		if err := json.NewEncoder(&lines).Encode(o); err != nil {
			return err
		}
	}
	if rejected == nil {
		rejected = histories[len(histories)-1]
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "history.jsonl"), lines.Bytes(), 0o600),
		rejected.visualize(filepath.Join(dir, "porcupine.html")),
	)
}
