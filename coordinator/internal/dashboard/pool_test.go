package dashboard

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == inference.Flag {
		inference.Serve()
	}
	m.Run()
}

func TestAnAccountWaitsOnceItHasSpentItsHour(t *testing.T) {
	a, now := allowance{}, time.Unix(0, 0)
	a.charge("alice", hourlyTime, now)
	if a.wait("alice", now) > 0 {
		t.Error("an account that has used just its time must wait")
	}
	a.charge("alice", time.Minute, now)
	if got := a.wait("alice", now); got != 4*time.Minute || a.wait("bob", now) > 0 {
		t.Errorf("the account waits for %v, and another for %v", got, a.wait("bob", now))
	}
	if a.charge("bob", time.Second, now.Add(2*time.Hour)); len(a) != 1 {
		t.Errorf("accounts that have their whole time again are still listed: %v", a)
	}

	p := newModelPool(t.Context())
	p.spent.charge("alice", 2*hourlyTime, time.Now())
	_, _, err := p.take(t.Context(), &assayv1.Account{Name: "alice"}, modelKey{})
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "15 minutes an hour") {
		t.Errorf("the error is %v", err)
	}
}

func TestOneAccountLeavesAModelToOthers(t *testing.T) {
	p := newModelPool(t.Context())
	for i, account := range []string{"alice", "alice", "alice", "bob", "carol"} {
		mustWait, patience := i == 2 || i == 4, time.Hour
		if mustWait {
			patience = 100 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		if _, _, err := p.take(ctx, &assayv1.Account{Name: account}, modelKey{}); mustWait != (err != nil) {
			t.Errorf("request %d, by %s, ends with %v", i, account, err)
		}
		cancel()
	}
}

func TestAChildsCrashEndsOnlyItsRequest(t *testing.T) {
	p, account, key := newModelPool(t.Context()), &assayv1.Account{Name: "alice"}, modelKey{jobID: "a"}
	child, err := inference.Start(t.TempDir())
	jobtest.Check(t, err)
	take := func(keep *loadedModel) *loadedModel {
		got, endTurn, err := p.take(t.Context(), account, key)
		jobtest.Check(t, err)
		endTurn(keep)
		return got
	}
	model := &loadedModel{key: key, child: child}
	if take(model) != nil || take(nil) != model {
		t.Fatal("a model that works is not kept for the next request")
	}
	// A child that is asked to run a model which it has not loaded panics.
	_, err = child.Do(t.Context(), inference.Order{Chat: new(inference.Chat), Time: time.Hour}, inference.Host{})
	if err == nil || !strings.Contains(err.Error(), "the child process that runs the model has failed") {
		t.Errorf("the error is %v", err)
	}
	if take(model); take(nil) != nil {
		t.Error("a model that has crashed is used again")
	} else if _, err := os.Stat(child.Dir); err == nil {
		t.Error("the child's files are left")
	}
}
