package raftwright_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"raftwright"
	"raftwright/internal/check"
)

func TestAWriteWhoseContextEndsMayStillApply(t *testing.T) {
	hook, reached, open := gate("1")
	defer open()
	node := ready(t, alone(t), hook)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		<-reached
		cancel(errFail)
	}()
	check.Is(t, check.Err(node.add(ctx, "1")), context.Canceled, errFail, raftwright.ErrOutcomeUnknown)

	short := func() context.Context { return check.Within(t, 300*time.Millisecond) }
	check.Is(t, check.Err(node.add(short(), "2")), context.DeadlineExceeded, raftwright.ErrOutcomeUnknown)
	future := node.Submit(check.Context(t), []byte("4"))
	check.Is(t, check.Err(future.Wait(short())), context.DeadlineExceeded, raftwright.ErrOutcomeUnknown)
	_, err := node.Read(short(), raftwright.Stale, func() { t.Error("a read ran during Apply") })
	check.Is(t, err, context.DeadlineExceeded, raftwright.ErrTimeout)

	open()
	check.Equal(t, string(check.Must(future.Wait(check.Context(t)))(t)), "7")
}

func TestConcurrentProposalsKeepTheirOwnResultsAndOrder(t *testing.T) {
	const writers, rounds = 1500, 4
	var sent [writers]int
	node := ready(t, alone(t), func(step string) error {
		// A command adds 0, and its length says who sent it. A sign marks every second one.
		if zeros := strings.TrimPrefix(step, "+"); zeros[0] == '0' {
			writer := len(zeros) - 1
			if sent[writer]++; zeros != step && sent[writer]%2 == 1 {
				t.Errorf("a command of writer %d overtook the one before", writer)
			}
		}
		return nil
	})
	results := make(chan error, writers)
	for writer := 0; writer < writers; writer++ {
		go func(zeros string) {
			var err error
			for round := 0; round < rounds && err == nil; round++ {
				// It is given up on at once, and still applies first.
				if _, err = node.add(givenUp(), zeros); errors.Is(err, raftwright.ErrOutcomeUnknown) || err == nil {
					_, err = node.Submit(check.Context(t), []byte("+"+zeros)).Wait(check.Context(t))
				}
			}
			results <- err
		}(strings.Repeat("0", writer+1))
	}
	for writer := 0; writer < writers; writer++ {
		check.OK(t, check.Receive(t, results))
	}

	totals := make(chan string, writers)
	for writer := 0; writer < writers; writer++ {
		go func() {
			total, _ := node.add(check.Context(t), "1")
			totals <- total
		}()
	}
	seen := map[string]bool{}
	for writer := 0; writer < writers; writer++ {
		seen[check.Receive(t, totals)] = true
	}
	for total := 1; total <= writers; total++ {
		check.Equal(t, seen[strconv.Itoa(total)], true)
	}
}

// endsOnWait is a context that ends when it is first waited for.
type endsOnWait struct {
	context.Context
	cancel context.CancelFunc
}

func givenUp() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	return endsOnWait{ctx, cancel}
}

func (c endsOnWait) Done() <-chan struct{} {
	c.cancel()
	return c.Context.Done()
}

func TestNothingIsSentWithAContextThatIsDone(t *testing.T) {
	node := ready(t, alone(t), nil)
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	check.Equal(t, check.Err(node.add(cancelled, "1")), context.Canceled)
	check.Equal(t, check.Err(node.Leave(cancelled, true)), context.Canceled)
	check.Equal(t, check.Err(node.Submit(cancelled, []byte("1")).Wait(check.Context(t))), context.Canceled)
	check.Is(t, check.Err(node.add(check.Within(t, 0), "1")), context.DeadlineExceeded, raftwright.ErrTimeout)
	check.Equal(t, check.Must(node.total(check.Context(t)))(t), 0)
}

func TestWithoutADeadlineTheConfigsTimeoutApplies(t *testing.T) {
	config := alone(t)
	config.Expect, config.RequestTimeout = 3, 50*time.Millisecond
	node := start(t, config, new(counter))
	_, err := node.Propose(context.Background(), nil)
	check.Is(t, err, raftwright.ErrNoLeader)
	check.Equal(t, errors.Is(err, context.DeadlineExceeded), false)
	check.Equal(t, node.Age(), raftwright.AgeUnknown)
	check.Is(t, check.Err(connect(t, node.Address()).Members(check.Context(t))), raftwright.ErrNoLeader)
}

func TestWaitingRequestsHoldNoThreadAndEndWithTheNode(t *testing.T) {
	config := alone(t)
	config.Expect = 3
	node, threads := start(t, config, new(counter)), pprof.Lookup("threadcreate")
	const waiters = 1000
	before, results := threads.Count(), make(chan error, waiters)
	var began sync.WaitGroup
	for i := 0; i < waiters; i++ {
		began.Add(1)
		go func() {
			began.Done()
			results <- node.Ready(context.Background())
		}()
	}
	began.Wait()
	check.Is(t, node.Ready(check.Within(t, 200*time.Millisecond)), raftwright.ErrTimeout)
	if made := threads.Count() - before; made > waiters/10 {
		t.Errorf("%d waits made %d threads", waiters, made)
	}
	check.OK(t, node.Stop())
	for i := 0; i < waiters; i++ {
		check.Is(t, check.Receive(t, results), raftwright.ErrStopped)
	}
}

func TestBadArgumentsAreRefusedAndTheNodeRunsOn(t *testing.T) {
	ctx, node := check.Context(t), ready(t, alone(t), nil)
	token, admin := lead(t, node), connect(t, node.Address())
	set := func(key, value string) raftwright.Publication {
		return raftwright.Publication{Set: map[string]string{key: value}}
	}
	var none context.Context
	for code, errs := range map[raftwright.Code][]error{
		raftwright.ErrMisuse: {
			check.Err(raftwright.Start(alone(t), nil)),
			check.Err(node.Propose(none, nil)),
			check.Err(node.Read(ctx, raftwright.Stale, nil)),
			check.Err(node.Transfer(ctx, "n1\x00other")),
			check.Err(node.Backup(ctx, t.TempDir()+"/a\x00b")),
			check.Err(admin.Status(none)),
			check.Err(raftwright.Connect(ctx, node.Address()+"\x00", raftwright.Credentials{})),
			check.Err(raftwright.Reset(t.TempDir() + "\x00/other")),
			check.Err(raftwright.Import(t.TempDir(), nil)),
			node.Publish(ctx, token, set("k", "\xff")),
			node.Publish(ctx, token, set("k", "a\x00b")),
			node.Publish(ctx, token, set("", "v")),
			node.Lead(ctx, nil),
			node.StopContext(none),
		},
		raftwright.ErrNotLeader: {
			check.Err(node.ProposeFenced(ctx, 0, []byte("1"))),
			check.Err(node.SubmitFenced(ctx, 0, []byte("1")).Wait(ctx)),
			node.Publish(ctx, 0, set("k", "v")),
			admin.PublishFenced(ctx, 0, set("k", "v")),
			admin.PublishFenced(ctx, token+1, set("k", "v")),
		},
		raftwright.ErrInvalidConfig: {
			check.Err(raftwright.Start(raftwright.Config{}, new(counter))),
			check.Err(raftwright.Connect(ctx, "", raftwright.Credentials{})),
			check.Err(raftwright.Inspect(t.TempDir())),
			check.Err(node.Scale(ctx, 0, false)),
			check.Err(node.SetPolicy(ctx, raftwright.PolicyChange{Voters: -7})),
		},
		raftwright.ErrUnreachable: {check.Err(raftwright.Connect(ctx, freeAddress(t), raftwright.Credentials{}))},
	} {
		for i, err := range errs {
			if raftwright.CodeOf(err) != code {
				t.Errorf("call %d of those that should be %s gave: %v", i, code, err)
			}
		}
	}
	check.Equal(t, check.Must(node.add(ctx, "1"))(t), "1")
	check.Equal(t, len(check.Must(node.Published(ctx, raftwright.Stale))(t)), 0)
}

func TestEveryCallMayRaceWithStopAndClose(t *testing.T) {
	for round := 0; round < 5; round++ {
		ctx, config := check.Context(t), alone(t)
		node := ready(t, config, nil)
		admin := connect(t, node.Address())
		var acknowledged, unknown atomic.Int64
		count := func(_ []byte, err error) error {
			if err == nil {
				acknowledged.Add(1)
			} else if errors.Is(err, raftwright.ErrOutcomeUnknown) {
				unknown.Add(1)
				return nil
			}
			return err
		}
		ended := func() error {
			if node.Status().State == raftwright.StateStopped {
				return raftwright.ErrStopped
			}
			return nil
		}
		calls := []func() error{
			func() error { return count(node.Propose(ctx, []byte("1"))) },
			func() error { return count(node.Submit(ctx, []byte("1")).Wait(ctx)) },
			func() error { return check.Err(node.total(ctx)) },
			func() error { return check.Err(node.Policy(ctx)) },
			func() error { return check.Err(node.Published(ctx, raftwright.MaxAge(time.Hour))) },
			func() error { return check.Err(admin.History(ctx)) },
			func() error { node.Token(); node.Age(); node.History(); node.Metrics(); return ended() },
			func() error {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				check.Equal(t, (<-node.Events(ctx)).Kind, raftwright.EventState)
				return ended()
			},
		}
		var running sync.WaitGroup
		run := func(work func()) {
			running.Add(1)
			go func() { defer running.Done(); work() }()
		}
		for _, call := range append(calls, calls...) {
			call := call
			run(func() {
				err := call()
				for err == nil || errors.Is(err, raftwright.ErrUnreachable) {
					err = call()
				}
				check.Is(t, err, raftwright.ErrStopped)
				check.Is(t, call(), raftwright.ErrStopped)
			})
		}
		check.Eventually(t, "writes flow", func() bool { return acknowledged.Load() > 20 })
		for i := 0; i < 4; i++ {
			run(func() { check.Equal(t, node.Stop(), nil) })
			run(func() { check.Equal(t, admin.Close(), nil) })
		}
		running.Wait()
		total := int64(check.Must(ready(t, config, nil).total(ctx))(t))
		if total < acknowledged.Load() || total > acknowledged.Load()+unknown.Load() {
			t.Errorf("%d writes applied, of %d acknowledged and %d unknown", total, acknowledged.Load(), unknown.Load())
		}
	}
}

func TestASlowReaderOfEventsIsToldAndHoldsNothingUp(t *testing.T) {
	t.Parallel()
	ctx, node := check.Context(t), ready(t, alone(t), nil)
	token, events := lead(t, node), node.Events(ctx)
	for i := 0; i <= 300; i++ {
		check.OK(t, node.Publish(ctx, token, raftwright.Publication{Set: map[string]string{"k": strconv.Itoa(i)}}))
	}
	for check.Receive(t, events).Kind != raftwright.EventLagged {
		check.OK(t, ctx.Err())
	}
	seen := map[raftwright.EventKind]raftwright.Event{}
	for seen[raftwright.EventLeading].Kind == "" && ctx.Err() == nil {
		event := <-events
		seen[event.Kind] = event
	}
	check.Equal(t, seen[raftwright.EventLeader].Address, node.Address())
	check.Equal(t, seen[raftwright.EventMembership].Membership.Voters(), []string{"n1"})
	check.Equal(t, seen[raftwright.EventPublished].Published["k"].Value, "300")
	check.Equal(t, seen[raftwright.EventLeading].Token, token)

	cancelled, cancel := context.WithCancel(ctx)
	second := node.Events(cancelled)
	cancel()
	for check.Receive(t, second).Kind != "" {
	}
	check.OK(t, node.Stop())
}

func TestLeadRunsOneJobForEachToken(t *testing.T) {
	t.Parallel()
	cluster := three(t)
	n1, n2 := cluster.Node(0), cluster.Node(1)
	lead(t, n2)
	steps, result := make(chan string, 9), make(chan error)
	go func() {
		result <- n1.Lead(context.Background(), func(ctx context.Context, token raftwright.Token) {
			steps <- fmt.Sprint("began ", token)
			<-ctx.Done()
			steps <- fmt.Sprint("ended ", token)
		})
	}()
	for _, depose := range []func(){func() { lead(t, n2) }, func() { check.OK(t, n1.Stop()) }} {
		token := lead(t, n1)
		check.Equal(t, check.Receive(t, steps), fmt.Sprint("began ", token))
		depose()
		check.Equal(t, check.Receive(t, steps), fmt.Sprint("ended ", token))
	}
	check.OK(t, check.Receive(t, result))
}

type operator interface {
	Plan(context.Context, raftwright.Change) (raftwright.Plan, error)
	Change(context.Context, raftwright.Change, ...raftwright.ChangeOption) (raftwright.Membership, error)
	Scale(context.Context, raftwright.Voters, bool, ...raftwright.ChangeOption) (raftwright.Membership, error)
	SetPolicy(context.Context, raftwright.PolicyChange) (raftwright.Policy, error)
}

func TestANodeAndAnAdminOperateAlike(t *testing.T) {
	for _, isAdmin := range []bool{false, true} {
		isAdmin := isAdmin
		t.Run(fmt.Sprint("admin=", isAdmin), func(t *testing.T) {
			t.Parallel()
			ctx, cluster := check.Context(t), manual(t)
			awaitHealth(t, cluster.Node(0))
			var o operator = cluster.Node(0)
			if isAdmin {
				o = connect(t, cluster.Node(0).Address())
			}
			plan := check.Must(o.Plan(ctx, raftwright.Change{Remove: []string{"n3"}}))(t)
			check.Is(t, plan.Refusal, raftwright.ErrNeedsForce)
			contains(t, plan.String(), "n1, n2, n3 -> n1, n2", "Failure tolerance: 1 -> 0", "error[needs_force]")

			long := 300*24*time.Hour + 1500*time.Millisecond
			policy := check.Must(o.SetPolicy(ctx, raftwright.PolicyChange{ReplaceAfter: long, MinVoters: 2, StableFor: -1}))(t)
			check.Equal(t, policy, raftwright.Policy{Voters: raftwright.VotersManual, MinVoters: 2, ReplaceAfter: long})

			// It cannot end: there are three nodes.
			waiting, cancel := context.WithCancel(ctx)
			defer cancel()
			_, err := o.Scale(waiting, 5, false, raftwright.OnProgress(func(progress raftwright.Progress) {
				if progress.Done == 3 && progress.Total == 5 {
					contains(t, progress.Step, "waiting for 5 voters")
					cancel()
				}
			}))
			check.Is(t, err, context.Canceled, raftwright.ErrOutcomeUnknown)
			check.Is(t, check.Err(o.Scale(check.Within(t, time.Second), 5, false)), raftwright.ErrNotCaughtUp)
			check.Must(o.Scale(ctx, raftwright.VotersManual, false))(t)

			n4 := start(t, raftwright.Config{Name: "n4", DataDir: t.TempDir(), Listen: "127.0.0.1:0"}, new(counter))
			members := check.Must(o.Change(ctx, raftwright.Change{AddLearner: []string{n4.Address()}, Demote: []string{"n3"}, Force: true}))(t)
			check.Equal(t, members.Voters(), []string{"n1", "n2"})
			check.Equal(t, members.Members[3].ID, n4.Status().ID)
		})
	}
}

func TestConnectEndsWithItsContext(t *testing.T) {
	silent := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	_, err := raftwright.Connect(check.Within(t, 50*time.Millisecond), silent.Addr().String(), raftwright.Credentials{})
	check.Is(t, err, context.DeadlineExceeded, raftwright.ErrTimeout)
}

func TestTheHandlerFollowsTheNodesState(t *testing.T) {
	config := alone(t)
	config.Expect = 3
	forming, node := start(t, config, new(counter)), ready(t, alone(t), nil).Node
	wants := func(node *raftwright.Node, method, path string, status int, part string) {
		t.Helper()
		response := httptest.NewRecorder()
		node.Handler().ServeHTTP(response, httptest.NewRequest(method, path, nil))
		check.Equal(t, response.Code, status)
		contains(t, response.Body.String(), part)
	}
	wants(forming, "GET", "/healthz", http.StatusOK, "ok")
	wants(forming, "GET", "/readyz", http.StatusServiceUnavailable, `{"error":{"code":"not_ready","message":"the node is forming: `)
	wants(forming, "GET", "/status", http.StatusOK, `"leader":null`)
	wants(node, "GET", "/readyz", http.StatusOK, "ready")
	wants(node, "GET", "/metrics", http.StatusOK, "raftwright_has_leader 1")
	wants(node, "POST", "/status", http.StatusMethodNotAllowed, "use GET")
	wants(node, "GET", "/other", http.StatusNotFound, "not_found")
	check.OK(t, node.Stop())
	wants(node, "GET", "/healthz", http.StatusServiceUnavailable, `"code":"stopped"`)
	wants(node, "GET", "/metrics", http.StatusOK, `raftwright_state{state="stopped"} 1`)
}
