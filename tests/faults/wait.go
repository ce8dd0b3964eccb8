package main

import (
	"context"
	"fmt"
	"time"
)

// waitTimeout bounds every wait for something that must happen. Most take under a second, so only a
// hang reaches it, even on a busy machine.
const waitTimeout = 90 * time.Second

// await polls until obstacle returns nil. If it never does, the last obstacle explains why.
func await(ctx context.Context, what string, obstacle func() error) error {
	deadline := time.Now().Add(waitTimeout)
	for {
		err := obstacle()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", waitTimeout, what, err)
		}
		if err := sleep(ctx, 40*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
