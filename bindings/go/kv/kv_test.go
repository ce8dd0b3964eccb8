package kv_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"raftwright"
	"raftwright/internal/check"
	"raftwright/kv"
	"raftwright/raftwrighttest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(check.Quiet)
	os.Exit(m.Run())
}

func single(t *testing.T) (context.Context, *kv.Node) {
	return check.Context(t), raftwrighttest.Start(t, 1, kv.Start).Node(0)
}

func TestKeysAndValuesAreAnyBytes(t *testing.T) {
	ctx, store := single(t)
	for key, value := range map[string]string{
		"\x00\xff":                          "",
		strings.Repeat("k", kv.MaxKeyBytes): strings.Repeat("\x00", kv.MaxValueBytes),
	} {
		revision := check.Must(store.Put(ctx, key, []byte(value)))(t)
		found := check.Must(store.Find(ctx, key))(t)
		check.Equal(t, found.Entry.Key == key && string(found.Entry.Value) == value, true)
		check.Equal(t, []uint64{found.Revision, found.Entry.Revision, found.Entry.Created}, []uint64{revision, revision, revision})
		check.Equal(t, found.Entry.TTL, kv.NoTTL)
		check.Equal(t, check.Must(store.CompareAndSet(ctx, key, nil, []byte("new")))(t), value == "")
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	ctx, store := single(t)
	for code, writes := range map[raftwright.Code][]kv.Write{
		raftwright.ErrMisuse:    {{}, kv.Put("", nil), kv.Put("k", nil).TTL(0), kv.Put("k", nil).TTL(-1), kv.DeletePrefix("k").IfAbsent()},
		raftwright.ErrTooLarge:  {kv.Put(strings.Repeat("k", kv.MaxKeyBytes+1), nil), kv.Put("k", make([]byte, kv.MaxValueBytes+1))},
		raftwright.ErrNotLeader: {kv.Put("k", nil).Fenced(0), kv.Put("k", nil).Fenced(1 << 40)},
	} {
		for _, write := range writes {
			check.Is(t, check.Err(store.Write(ctx, write)), code)
		}
	}
	check.Is(t, check.Err(store.Scan(ctx, kv.Scan{Limit: -1})), raftwright.ErrMisuse)
	check.Is(t, check.Err(store.Scan(ctx, kv.Scan{Limit: kv.MaxPageKeys + 1})), raftwright.ErrTooLarge)
	check.Is(t, check.Err(store.Acquire(ctx, "lock", "", 0)), raftwright.ErrMisuse)
	check.Is(t, check.Err(store.Watch(ctx, strings.Repeat("k", kv.MaxKeyBytes+1))), raftwright.ErrTooLarge)
	check.Equal(t, len(check.Must(store.Scan(ctx, kv.Scan{Limit: kv.MaxPageKeys}))(t).Entries), 0)

	check.OK(t, store.Stop())
	check.Is(t, check.Err(store.Put(ctx, "k", nil)), raftwright.ErrStopped)
	check.Is(t, check.Err(store.Watch(ctx, "")), raftwright.ErrStopped)
}

func TestAScanPagesThroughWritesThatWereInFlight(t *testing.T) {
	ctx, store := single(t)
	check.OK(t, store.Barrier(ctx))
	token, _ := store.Token()
	var want, got []string
	var last *kv.Future
	for i := 0; i < 250; i++ {
		want = append(want, fmt.Sprintf("k%03d", i))
		last = store.SubmitWrite(ctx, kv.Put(want[i], nil).Fenced(token))
	}
	check.Receive(t, last.Done())
	check.Equal(t, check.Must(last.Wait(ctx))(t), kv.Written{Outcome: kv.Done, Revision: 250})

	pages := 0
	for scan := (kv.Scan{Prefix: "k", Limit: 100}); pages == 0 || scan.After != ""; pages++ {
		page := check.Must(store.Scan(ctx, scan))(t)
		for _, entry := range page.Entries {
			got = append(got, entry.Key)
		}
		scan.After = page.Next
	}
	check.Equal(t, got, want)
	check.Equal(t, pages, 3)
}

func TestTouchReplacesOnlyTheTimeToLive(t *testing.T) {
	ctx, store := single(t)
	check.Equal(t, check.Must(store.Write(ctx, kv.Touch("k")))(t).Outcome, kv.CompareFailed)
	check.Must(store.Put(ctx, "k", []byte("v")))(t)
	check.Must(store.Write(ctx, kv.Touch("k").TTL(time.Hour)))(t)
	entry := check.Must(store.Find(ctx, "k"))(t).Entry
	check.Equal(t, string(entry.Value), "v")
	check.Equal(t, entry.TTL.Round(10*time.Minute), time.Hour)
}

func TestAStaleReadNeedsNoLeader(t *testing.T) {
	ctx, cluster := check.Context(t), raftwrighttest.Start(t, 2, kv.Start)
	store := cluster.Node(0)
	check.Must(store.Put(ctx, "k", []byte("v")))(t)
	check.OK(t, store.Barrier(ctx))
	check.OK(t, cluster.Stop(1))
	check.Eventually(t, "it has no leader", func() bool { return store.Status().State == raftwright.StateNoLeader })
	stale := store.WithConsistency(raftwright.Stale)
	found := check.Must(stale.Find(ctx, "k"))(t)
	check.Equal(t, string(found.Entry.Value), "v")
	check.Equal(t, found.Age > 0 && found.Age < check.Timeout, true)
	check.Equal(t, check.Receive(t, check.Must(stale.Watch(ctx, ""))(t)).Key, "k")
	check.Is(t, check.Err(store.WithConsistency(raftwright.MaxAge(0)).Scan(ctx, kv.Scan{})), raftwright.ErrTooStale)
	check.Is(t, check.Err(store.Find(check.Within(t, 100*time.Millisecond), "k")), raftwright.ErrNoLeader)
}

func TestAWatchKeepsWhatWasUnreadAtTheNodesEnd(t *testing.T) {
	ctx, store := single(t)
	check.Must(store.Put(ctx, "a/1", []byte("x")))(t)
	events := check.Must(store.Watch(ctx, "a/"))(t)
	check.Must(store.Put(ctx, "b/1", nil))(t)
	check.Must(store.Append(ctx, "a/1", []byte("y")))(t)
	check.Must(store.Delete(ctx, "a/1"))(t)
	check.OK(t, store.Stop())
	var got []string
	for event := range events {
		got = append(got, fmt.Sprintf("%s %s=%s @%d", event.Kind, event.Key, event.Value, event.Revision))
	}
	check.Equal(t, got, []string{"present a/1=x @1", "synced = @1", "put a/1=xy @3", "deleted a/1= @4"})
}

func TestAWatchThatFallsBehindStartsAgain(t *testing.T) {
	ctx, store := single(t)
	events := check.Must(store.Watch(ctx, ""))(t)
	for i := 0; i < 8; i++ {
		check.Must(store.Put(ctx, "k", make([]byte, kv.MaxValueBytes)))(t)
	}
	for _, kind := range []kv.EventKind{kv.EventSynced, kv.EventLagged, kv.EventPresent, kv.EventSynced} {
		check.Equal(t, check.Receive(t, events).Kind, kind)
	}
}

func TestAcquireWaitsForTheHolder(t *testing.T) {
	ctx, store := single(t)
	first := check.Must(store.Acquire(ctx, "lock", "first", time.Hour))(t)
	holder, held, err := store.Holder(ctx, "lock")
	check.Equal(t, []any{holder.Owner, holder.Fence, holder.TTL.Round(time.Hour), held, err}, []any{"first", first.Fence, time.Hour, true, nil})
	_, err = store.Acquire(check.Within(t, 500*time.Millisecond), "lock", "late", time.Hour)
	check.Is(t, err, raftwright.ErrTimeout, context.DeadlineExceeded)

	acquired := make(chan kv.Lock)
	go func() {
		lock, _ := store.Acquire(context.Background(), "lock", "second", time.Hour)
		acquired <- lock
	}()
	check.Equal(t, check.Must(store.Release(ctx, first))(t), true)
	second := check.Receive(t, acquired)
	check.Equal(t, check.Must(store.Write(ctx, kv.Put("k", nil).IfHolding(first)))(t).Outcome, kv.LockLost)
	check.Equal(t, check.Must(store.Release(ctx, second))(t), true)
	_, held, err = store.Holder(ctx, "lock")
	check.Equal(t, []any{held, err}, []any{false, nil})
}
