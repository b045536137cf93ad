package cli

import (
	"bytes"
	"context"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A paidCluster is a stand-in for a leader with real money, whose submit function answers each submission.
type paidCluster struct {
	assayv1.UnimplementedClusterServiceServer
	assayv1.UnimplementedJobServiceServer
	addr   string
	submit func(*assayv1.SubmitJobRequest) error
}

func startPaidCluster(t *testing.T, submit func(*assayv1.SubmitJobRequest) error) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	jobtest.Check(t, err)
	server, c := grpc.NewServer(), &paidCluster{addr: listener.Addr().String(), submit: submit}
	assayv1.RegisterClusterServiceServer(server, c)
	assayv1.RegisterJobServiceServer(server, c)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	return c.addr
}

func (c *paidCluster) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	return &assayv1.FindLeaderResponse{ClusterId: "paid", Leader: c.addr}, nil
}

func (c *paidCluster) QuoteJob(context.Context, *assayv1.QuoteJobRequest) (*assayv1.QuoteJobResponse, error) {
	return &assayv1.QuoteJobResponse{Price: 1, Total: xmr.One / 4}, nil
}

func (c *paidCluster) SubmitJob(_ context.Context, r *assayv1.SubmitJobRequest) (*assayv1.SubmitJobResponse, error) {
	return &assayv1.SubmitJobResponse{Job: &assayv1.Job{Id: "funded"}}, c.submit(r)
}

func TestASubmissionNamesTheClusterAndTheRealMoney(t *testing.T) {
	addr := startPaidCluster(t, func(*assayv1.SubmitJobRequest) error { return nil })
	for budget, sum := range map[string]string{"": "0.25", "budget: 3": "3"} {
		code, _, log := execute(t, "job", "submit", jobtest.File(t, tinyJob+budget), "--coordinator", addr, "--yes")
		want := sum + " XMR of real money into escrow, on the cluster at " + addr
		if code != 0 || !strings.Contains(log, want) {
			t.Errorf("exit status %d, and the log lacks %q:\n%s", code, want, log)
		}
	}
}

func TestAnInterruptedSubmissionNamesItsJob(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	addr := startPaidCluster(t, func(*assayv1.SubmitJobRequest) error {
		interrupt()
		return nil
	})
	var out, log bytes.Buffer
	code := run(ctx, []string{"job", "submit", jobtest.File(t, tinyJob), "--coordinator", addr, "--yes", "--json"},
		&out, &log)
	if code != 1 || !strings.Contains(log.String(), "assay job cancel funded") ||
		!strings.Contains(out.String(), `"id":"funded"`) {
		t.Errorf("exit status %d, with the result %s and the log %s", code, &out, &log)
	}
}

func TestASubmissionWhoseReplyIsLostPrintsItsRequestID(t *testing.T) {
	ids := make(chan string, 2)
	addr := startPaidCluster(t, func(r *assayv1.SubmitJobRequest) error {
		ids <- r.GetRequestId()
		return status.Error(codes.DeadlineExceeded, "the reply is lost")
	})
	args := []string{"job", "submit", jobtest.File(t, tinyJob), "--coordinator", addr, "--yes"}
	code, result, _ := execute(t, args...)
	first := <-ids
	if code != 1 || result["outcome_unknown"] != true || result["request_id"] != first {
		t.Fatalf("exit status %d, with the result %v", code, result)
	}
	execute(t, append(args, "--request-id", first)...)
	if retry := <-ids; retry != first {
		t.Errorf("the retry has the id %s, want %s", retry, first)
	}
}
