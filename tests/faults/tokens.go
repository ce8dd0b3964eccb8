package main

import (
	"fmt"
	"strings"
)

// checkTokens looks for a write that was lost, doubled, or applied though refused. Porcupine would
// reject those too, but this names the write, and shares no code with the model.
func (h *history) checkTokens() error {
	writes := map[string]operation{}
	for _, o := range h.operations {
		if o.Verb != get {
			writes[o.Token] = o
		}
	}
	for _, read := range h.operations {
		if read.Verb != get || read.Outcome != done {
			continue
		}
		seen := map[string]bool{}
		for _, token := range strings.SplitAfter(read.Read, tokenEnd) {
			switch write, ok := writes[token]; {
			case token == "":
			case !ok:
				return fmt.Errorf("key %s: nobody wrote %q, yet %v", h.key, token, read)
			case seen[token]:
				return fmt.Errorf("key %s: a write was doubled (%v): %v", h.key, write, read)
			case write.Outcome == refused || write.Outcome == compareFailed:
				return fmt.Errorf("key %s: a failed write applied (%v): %v", h.key, write, read)
			}
			seen[token] = true
		}
		if !h.appendOnly {
			continue
		}
		for _, write := range h.operations {
			if write.Verb != get && write.Outcome == done && write.Return.Before(read.Call) && !seen[write.Token] {
				return fmt.Errorf("key %s: an acknowledged write is missing (%v): %v", h.key, write, read)
			}
		}
	}
	return nil
}
