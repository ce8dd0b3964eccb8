package main

import (
	"fmt"
	"io"
	"time"
)

// A journal says what the test did and when, to be read beside the nodes' logs.
type journal struct{ io.Writer }

func (j *journal) note(format string, args ...any) {
	fmt.Fprintf(j, "%s %s\n", timestamp(time.Now()), fmt.Sprintf(format, args...))
}
