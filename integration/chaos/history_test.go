//go:build linux

package chaos

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file checks that calls which move money are linearizable. It uses one account whose jobs wait for more workers
// than the cluster has, so only the account's own calls change its balances.

// books is the model of one account's money: its free balance, and the escrow of each job that has not ended.
type books struct {
	free   uint64
	escrow map[string]uint64
}

func (b books) equal(other books) bool {
	return b.free == other.free && maps.Equal(b.escrow, other.escrow)
}

// An event is one call to the cluster with its answer, as the linearizability checker sees it.
type event struct {
	call   string // submit, top up, cancel, job or balances
	job    string
	amount uint64
	ended  bool
	seen   books
}

// step reports whether an event is possible given the books, and returns the books after the event. The cluster uses
// play money, so a balance that falls short is topped up by minting.
func step(b books, e event) (bool, books) {
	held, open := b.escrow[e.job]
	next := books{b.free, maps.Clone(b.escrow)}
	switch {
	case e.call == "balances":
		return b.equal(e.seen), b
	case e.call == "job":
		return e.ended != open && (e.ended || e.amount == held), b
	case e.call == "cancel":
		delete(next.escrow, e.job)
		next.free += held
		return true, next
	case e.ended:
		return !open, b
	}
	next.free, next.escrow[e.job] = b.free-min(b.free, e.amount), held+e.amount
	return open == (e.call == "top up"), next
}

var booksModel = porcupine.Model{
	Init:  func() any { return books{escrow: map[string]uint64{}} },
	Step:  func(b, e, _ any) (bool, any) { return step(b.(books), e.(event)) },
	Equal: func(a, b any) bool { return a.(books).equal(b.(books)) },
}

type history struct {
	*cluster
	conns []*grpc.ClientConn
	spec  *assayv1.JobSpec
	began time.Time

	mu     sync.Mutex
	events []porcupine.Operation
	latest string // a job whose submission has been answered
}

// record times a call to the cluster, and adds the call to the history if it was answered.
func (h *history) record(call func() (event, bool)) event {
	called := time.Since(h.began)
	e, answered := call()
	returned := time.Since(h.began)
	h.mu.Lock()
	defer h.mu.Unlock()
	if answered {
		h.events = append(h.events, porcupine.Operation{Input: e, Call: int64(called), Return: int64(returned)})
	}
	if answered && e.call == "submit" {
		h.latest = e.job
	}
	return e
}

func (h *history) someJob() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest
}

// passing reports whether an error is a temporary one that an injected fault may explain.
func passing(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled ||
		code == codes.Internal && strings.Contains(err.Error(), "file too large")
}

// insist repeats a call at one coordinator after another until it is answered, so that no change is left in doubt. Now
// and then it repeats an answered call too, as a client would whose answer was lost.
func insist[Reply any](c *cluster, conns []*grpc.ClientConn,
	call func(context.Context, assayv1.JobServiceClient) (Reply, error)) (Reply, error) {
	for {
		ctx, cancel := context.WithTimeout(c.t.Context(), 3*time.Second)
		reply, err := call(ctx, assayv1.NewJobServiceClient(conns[mathrand.IntN(len(conns))]))
		cancel()
		if !passing(err) && mathrand.IntN(4) > 0 || wait.For(c.t.Context(), 20*time.Millisecond) != nil {
			return reply, err
		}
	}
}

func (h *history) answered(what string, err error) bool {
	if err != nil && !passing(err) {
		h.violated(kept, "%s: %v", what, err)
	}
	return err == nil
}

// write submits a job, tops it or another one up, and cancels it, until ctx ends.
func (h *history) write(ctx context.Context) {
	for ctx.Err() == nil {
		own := h.record(func() (event, bool) {
			r, amount := &assayv1.SubmitJobRequest{Spec: proto.CloneOf(h.spec), RequestId: rand.Text()},
				xmr.One+mathrand.Uint64N(xmr.One)
			r.Spec.Budget = new(xmr.Format(amount))
			reply, err := insist(h.cluster, h.conns,
				func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.SubmitJobResponse, error) {
					return jobs.SubmitJob(ctx, r)
				})
			return event{call: "submit", job: reply.GetJob().GetId(), amount: amount}, h.answered("a submission", err)
		}).job
		for i := 0; own != "" && i < 8 && wait.For(ctx, 150*time.Millisecond) == nil; i++ {
			r := &assayv1.TopUpJobRequest{Id: []string{own, h.someJob()}[i%2], Amount: 1 + mathrand.Uint64N(xmr.One),
				RequestId: rand.Text()}
			h.record(func() (event, bool) {
				_, err := insist(h.cluster, h.conns,
					func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.TopUpJobResponse, error) {
						return jobs.TopUpJob(ctx, r)
					})
				e := event{call: "top up", job: r.GetId(), amount: r.GetAmount(),
					ended: status.Code(err) == codes.FailedPrecondition}
				return e, e.ended || h.answered("a top-up", err)
			})
		}
		h.record(func() (event, bool) {
			r := &assayv1.CancelJobRequest{Id: own, RequestId: rand.Text()}
			_, err := insist(h.cluster, h.conns,
				func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.CancelJobResponse, error) {
					return jobs.CancelJob(ctx, r)
				})
			return event{call: "cancel", job: own}, h.answered(fmt.Sprint("cancelling ", own), err)
		})
	}
}

// read lists the account's balances at one coordinator again and again until ctx ends, whatever faults that coordinator
// suffers.
func (h *history) read(ctx context.Context, conn *grpc.ClientConn) {
	for wait.For(ctx, 100*time.Millisecond) == nil {
		h.look(ctx, conn)
	}
}

func (h *history) look(ctx context.Context, conn *grpc.ClientConn) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	h.record(func() (event, bool) {
		reply, err := assayv1.NewLedgerServiceClient(conn).ListBalances(ctx, new(assayv1.ListBalancesRequest))
		e := event{call: "balances", seen: books{escrow: map[string]uint64{}}}
		for _, b := range reply.GetBalances() {
			if job, isEscrow := strings.CutPrefix(b.GetAccount(), "escrow/"); isEscrow {
				e.seen.escrow[job] = b.GetAmount()
			} else {
				e.seen.free += b.GetAmount()
			}
		}
		return e, h.answered("the balances", err)
	})
	if id := h.someJob(); id != "" {
		h.record(func() (event, bool) {
			reply, err := assayv1.NewJobServiceClient(conn).GetJob(ctx, &assayv1.GetJobRequest{Id: id})
			return event{call: "job", job: id, amount: reply.GetJob().GetBudget(),
				ended: reply.GetJob().GetEndTime() != nil}, h.answered("job "+id, err)
		})
	}
}

func (h *history) check() {
	result, info := porcupine.CheckOperationsVerbose(booksModel, h.events, 2*time.Minute)
	if result != porcupine.Ok {
		h.violated(linearizable, "of %d calls, Porcupine says: %s%s", len(h.events), result, h.whereItFails(info))
	}
}

// whereItFails lists the last calls of the longest history that can be explained, and the first calls that it lacks.
func (h *history) whereItFails(info porcupine.LinearizationInfo) string {
	const shown = 8
	var longest, lacking []int
	for _, partial := range slices.Concat(info.PartialLinearizations()...) {
		if len(partial) > len(longest) {
			longest = partial
		}
	}
	for i := range h.events {
		if len(lacking) < shown && !slices.Contains(longest, i) {
			lacking = append(lacking, i)
		}
	}
	var text strings.Builder
	list := func(label string, calls []int) {
		clock := func(offset int64) string { return h.began.Add(time.Duration(offset)).Format("15:04:05.000") }
		for _, i := range calls {
			e := h.events[i]
			fmt.Fprintf(&text, "\n%s, %s to %s: %+v", label, clock(e.Call), clock(e.Return), e.Input)
		}
	}
	list("explained", longest[max(0, len(longest)-shown):])
	list("not explained", lacking)
	return text.String()
}
