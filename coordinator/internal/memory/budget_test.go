package memory

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/assay/assay/internal/sys/wait"
)

// The budget of these tests has 700 bytes for jobs, and 100 for calls. Their clock is synctest's.
const testBytes = 800

// A request is a call of Reserve or Borrow that may still be waiting.
type request struct {
	lease  *Lease
	cancel context.CancelFunc
}

func ask(t *testing.T, take func(context.Context, string, int64) (*Lease, error), account string, n int64) *request {
	ctx, cancel := context.WithCancel(t.Context())
	r := &request{cancel: cancel}
	go func() { r.lease, _ = take(ctx, account, n) }()
	synctest.Wait()
	return r
}

// advance moves the test's clock forward.
func advance(t *testing.T, d time.Duration) {
	if err := wait.For(t.Context(), d); err != nil {
		t.Fatal(err)
	}
}

// expect checks the state of each request, given as one letter: w for waiting, h for holding, and y for asked to yield.
func expect(t *testing.T, want string, requests ...*request) {
	t.Helper()
	synctest.Wait()
	got := ""
	for _, r := range requests {
		if r.lease == nil {
			got += "w"
			continue
		}
		select {
		case <-r.lease.Wanted():
			got += "y"
		default:
			got += "h"
		}
	}
	if got != want {
		t.Fatalf("the requests are %s, want %s", got, want)
	}
}

func TestWhatCanNeverFitIsRefused(t *testing.T) {
	b := New(testBytes)
	for _, bytes := range []int64{701, -1} {
		_, jobErr := b.Reserve(t.Context(), "ann", bytes)
		_, callErr := b.Borrow(t.Context(), "ann", bytes)
		for _, err := range []error{jobErr, callErr} {
			if _, refused := errors.AsType[*TooLargeError](err); !refused {
				t.Errorf("%d bytes: %v", bytes, err)
			}
		}
	}
}

func TestAnAccountOverItsShareGivesWayAfterATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(testBytes)
		first, second := ask(t, b.Reserve, "ann", 350), ask(t, b.Reserve, "ann", 350)
		third := ask(t, b.Reserve, "ann", 350)
		bob := ask(t, b.Reserve, "bob", 300)
		advance(t, b.Turn-time.Second)
		expect(t, "hhww", first, second, third, bob)
		advance(t, time.Second)
		expect(t, "yhww", first, second, third, bob)
		first.lease.Release()
		first.lease.Release()
		advance(t, 100*b.Turn)
		expect(t, "hwh", second, third, bob)
		if b.Held() != 650 {
			t.Errorf("%d bytes are held, want 650", b.Held())
		}
	})
}

func TestSmallJobsDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(testBytes)
		ann, large := ask(t, b.Reserve, "ann", 100), ask(t, b.Reserve, "bob", 650)
		hinders, harmless := ask(t, b.Reserve, "cat", 100), ask(t, b.Reserve, "dan", 50)
		advance(t, (longTurns-1)*b.Turn)
		expect(t, "hwwh", ann, large, hinders, harmless)
		advance(t, b.Turn)
		expect(t, "ywwh", ann, large, hinders, harmless)
		ann.lease.Release()
		expect(t, "hwh", large, hinders, harmless)
	})
}

func TestAnAccountThatWaitsForItselfHindersNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(testBytes)
		ann, bob := ask(t, b.Reserve, "ann", 100), ask(t, b.Reserve, "bob", 200)
		large, later := ask(t, b.Reserve, "ann", 650), ask(t, b.Reserve, "ann", 1)
		bobAgain := ask(t, b.Reserve, "bob", 200)
		advance(t, 100*b.Turn)
		expect(t, "hhwwh", ann, bob, large, later, bobAgain)
		large.cancel()
		expect(t, "h", later)
	})
}

func TestCallsDoNotWaitBehindJobsForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(testBytes)
		job, next := ask(t, b.Reserve, "ann", 700), ask(t, b.Reserve, "ann", 700)
		large, small := ask(t, b.Borrow, "ann", 500), ask(t, b.Borrow, "ann", 25)
		for range 3 {
			expect(t, "h", ask(t, b.Borrow, "ann", 25))
		}
		annAgain, bob := ask(t, b.Borrow, "ann", 25), ask(t, b.Borrow, "bob", 25)
		expect(t, "hwwhww", job, next, large, small, annAgain, bob)
		small.lease.Release()
		expect(t, "wh", annAgain, bob)
		bob.lease.Release()
		advance(t, b.Turn)
		expect(t, "ywwh", job, next, large, annAgain)
		job.lease.Release()
		expect(t, "wh", next, large)
		large.lease.Release()
		expect(t, "h", next)
	})
}

func TestACallThatNeedsMoreStartsAgainUnderALargerLease(t *testing.T) {
	const mib = 1 << 20
	b := New(1024 * mib)
	var held []int64
	reading := func(bytes int64) func(*Meter) error {
		return func(m *Meter) error {
			held = append(held, b.Held()/mib)
			if errors.Join(m.Keep(bytes), m.Pass(mib), m.Pass(mib)) != nil {
				return errors.New("an error that has lost its cause")
			}
			return nil
		}
	}
	if err := b.Run(t.Context(), "ann", reading(100*mib)); err != nil || !slices.Equal(held, []int64{8, 113}) {
		t.Errorf("the attempts held %v MiB, and gave %v", held, err)
	}
	err := b.Run(t.Context(), "ann", reading(1000*mib))
	if _, refused := errors.AsType[*TooLargeError](err); !refused || b.Held() != 0 {
		t.Errorf("got %v, and %d bytes are still held", err, b.Held())
	}
}

func TestACallThatPanicsGivesItsMemoryBack(t *testing.T) {
	b := New(testBytes)
	defer func() {
		if recover() == nil || b.Held() != 0 {
			t.Errorf("%d bytes are still held", b.Held())
		}
	}()
	_ = b.Run(t.Context(), "ann", func(*Meter) error { panic("a bug") })
}
