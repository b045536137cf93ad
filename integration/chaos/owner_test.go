//go:build linux

package chaos

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os/exec"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const common = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [8]}}\nbatch_size: 8\nslots: 5\n"

// jobFiles are the jobs that the campaign submits, all with the default audit rate, heal window and budget. Each is
// shorter than its heal window, so every model must come out exact.
var jobFiles = []string{
	common + "rounds: 300\n",
	common + "rounds: 120\nencoding: {one_bit: {}}\nlocal: {steps: 2, optimizer: {sgd: {lr: 0.1}}}\n" +
		"optimizer: {sgd: {lr: 0.7, momentum: 0.9, nesterov: true}}\n",
	common + "rounds: 120\nencoding: {int8: {}}\naggregation: {median: {}}\n",
}

// A recipe is a job file, with the model that assay train makes from it, the cost of its tasks at one piconero for each
// operation, and the cluster's quote.
type recipe struct {
	spec        *assayv1.JobSpec
	hash        string
	cost, quote uint64
}

// An owner is an account that keeps the cluster busy by submitting one job after another.
type owner struct {
	*cluster
	conns   []*grpc.ClientConn
	recipes []recipe

	mu        sync.Mutex
	submitted map[string]recipe
	rewinds   int
	// paidExactly counts the jobs that have passed checkPay, and withConvictions those of them that had a cheat.
	paidExactly, withConvictions int
}

func (c *cluster) newOwner(oracle string) *owner {
	o := &owner{cluster: c, conns: c.account("owner"), submitted: map[string]recipe{}}
	for _, text := range jobFiles {
		out, err := exec.Command(oracle, "train", jobtest.File(c.t, text), "--out", c.t.TempDir(), "--threads", "1",
			"--json").Output()
		jobtest.Check(c.t, err)
		var trained struct {
			Hash string `json:"model_hash"`
		}
		jobtest.Check(c.t, json.Unmarshal(out, &trained))
		job := jobtest.Load(c.t, text)
		quote, err := insist(c, o.conns,
			func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.QuoteJobResponse, error) {
				return jobs.QuoteJob(ctx, &assayv1.QuoteJobRequest{Spec: job.Spec})
			})
		jobtest.Check(c.t, err)
		o.recipes = append(o.recipes, recipe{job.Spec, trained.Hash, job.Cost(), quote.GetTotal()})
	}
	return o
}

// work runs one job after another until ctx ends. It then waits for its last job to finish, unless the context patience
// ends first.
func (o *owner) work(ctx, patience context.Context, first int) {
	for n := first; ctx.Err() == nil; n++ {
		r := o.recipes[n%len(o.recipes)]
		request := &assayv1.SubmitJobRequest{Spec: proto.CloneOf(r.spec), RequestId: rand.Text()}
		reply, err := insist(o.cluster, o.conns,
			func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.SubmitJobResponse, error) {
				return jobs.SubmitJob(ctx, request)
			})
		if err != nil {
			o.violated(kept, "a submission: %v", err)
			continue
		}
		id := reply.GetJob().GetId()
		o.mu.Lock()
		o.submitted[id] = r
		o.mu.Unlock()
		for wait.For(patience, 200*time.Millisecond) == nil {
			got, err := insist(o.cluster, o.conns,
				func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.GetJobResponse, error) {
					return jobs.GetJob(ctx, &assayv1.GetJobRequest{Id: id})
				})
			if got.GetJob().GetPauseTime() != nil {
				o.violated(quoted, "job %s has run out of its default budget in round %d", id, got.GetJob().GetRound())
				break
			} else if err != nil || jobinfo.Ended(got.GetJob()) {
				break // checkJobs says what is wrong
			}
		}
	}
}
