//go:build linux

package chaos

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A promise is a property of the cluster that no fault may break, worded for the test's report.
type promise string

const (
	exact        promise = "each job ends with the model of assay train"
	kept         promise = "no job that was acknowledged is lost or doubled"
	paid         promise = "each task is paid for once"
	quoted       promise = "no job costs more than its quote"
	exercised    promise = "the campaign has checked enough jobs to mean something"
	fair         promise = "no honest peer is convicted"
	agreed       promise = "the replicas agree"
	linearizable promise = "job and balance calls are linearizable"
	crashed      promise = "no process crashes"
)

func (c *cluster) violated(p promise, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.violations[p] = append(c.violations[p], fmt.Sprintf(format, args...))
}

func (c *cluster) broken() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.violations) > 0
}

// listJobs returns all of the owner's jobs.
func (o *owner) listJobs() (all []*assayv1.Job) {
	for request := new(assayv1.ListJobsRequest); ; {
		page, err := insist(o.cluster, o.conns,
			func(ctx context.Context, jobs assayv1.JobServiceClient) (*assayv1.ListJobsResponse, error) {
				return jobs.ListJobs(ctx, request)
			})
		jobtest.Check(o.t, err)
		all, request.PageToken = append(all, page.GetJobs()...), page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return all
		}
	}
}

// checkJobs compares the cluster's list of the owner's jobs with the submissions that the cluster acknowledged. It
// returns the jobs that have ended with the right model, and the others that have stopped training.
func (o *owner) checkJobs(peers []*assayv1.Peer) (succeeded, stopped []*assayv1.Job) {
	unseen := maps.Clone(o.submitted)
	var spent uint64
	for _, job := range o.listJobs() {
		want, acknowledged := o.submitted[job.GetId()]
		delete(unseen, job.GetId())
		spent += job.GetSpent()
		switch {
		case !acknowledged:
			o.violated(kept, "job %s was never acknowledged", job.GetId())
		case job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED || job.GetModelHash() != want.hash:
			o.violated(exact, "job %s is %v (%s) in round %d, with %s and not %s", job.GetId(), job.GetState(),
				job.GetReason(), job.GetRound(), job.GetModelHash(), want.hash)
			if job.GetState() != assayv1.JobState_JOB_STATE_RUNNING {
				stopped = append(stopped, job)
			}
		default:
			succeeded = append(succeeded, job)
		}
		o.rewinds += int(job.GetRewinds())
	}
	for id := range unseen {
		o.violated(kept, "job %s is gone", id)
	}
	var owed uint64
	for _, p := range peers {
		owed += p.GetEarned() + p.GetPending() + p.GetForfeited()
	}
	if owed != spent {
		o.violated(paid, "the jobs have spent %d, and the peers have earned or forfeited %d", spent, owed)
	}
	return succeeded, stopped
}

func (c *cluster) checkConvictions(peers []*assayv1.Peer) (convicted int) {
	for _, p := range peers {
		if p.GetConvictions() == 0 {
			continue
		}
		convicted++
		if i := slices.IndexFunc(c.peers, func(honest *process) bool { return honest.id == p.GetId() }); i >= 0 {
			c.violated(fair, "%s is convicted", c.peers[i].name)
		}
	}
	return convicted
}

// checkReplicas stops the cluster, and compares every record of the coordinators' files.
func (c *cluster) checkReplicas() {
	for _, p := range slices.Concat(c.peers, c.cheats) {
		p.kill()
	}
	var books *assayv1.CheckLedgerResponse
	jobtest.Eventually(c.t, "every coordinator to catch up", func() bool {
		books, _ = client.Call(c.t.Context(), c.admin, assayv1.NewLedgerServiceClient,
			assayv1.LedgerServiceClient.CheckLedger, new(assayv1.CheckLedgerRequest))
		catchingUp := strings.Contains(fmt.Sprint(books.GetProblems()), "until it has caught up")
		return books != nil && len(books.GetUnchecked()) == 0 && !catchingUp
	})
	if !books.GetBalanced() {
		c.violated(agreed, "the ledger: %v", books.GetProblems())
	}
	for _, p := range c.coordinators {
		p.kill()
	}
	// An election at the last moment may leave one replica a command ahead. Any two replicas with the same applied
	// index must hold the same records.
	byIndex := map[string]map[string]blob.Hash{}
	for _, p := range c.coordinators {
		applied, buckets := c.digest(filepath.Join(p.dir, "state.db"))
		if other, found := byIndex[applied]; found && !maps.Equal(other, buckets) {
			maps.DeleteFunc(buckets, func(name string, hash blob.Hash) bool { return other[name] == hash })
			c.violated(agreed, "%s has other %v than the one before it", p.name, slices.Sorted(maps.Keys(buckets)))
		} else {
			byIndex[applied] = buckets
		}
	}
	if len(byIndex) == coordinators {
		c.violated(agreed, "no two have applied the same commands")
	}
}

func (c *cluster) digest(path string) (applied string, buckets map[string]blob.Hash) {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
	jobtest.Check(c.t, err)
	defer func() { jobtest.Check(c.t, db.Close()) }()
	buckets = map[string]blob.Hash{}
	jobtest.Check(c.t, db.View(func(tx *bolt.Tx) error {
		applied = string(tx.Bucket([]byte("meta")).Get([]byte("applied")))
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			hasher := blob.NewHasher()
			err := bucket.ForEach(func(key, value []byte) error {
				_, err := fmt.Fprintf(hasher, "%x=%x\n", key, value)
				return err
			})
			buckets[string(name)] = hasher.Hash()
			return err
		})
	}))
	return applied, buckets
}

func (c *cluster) checkLogs() {
	for _, p := range slices.Concat(c.coordinators, c.peers, c.cheats) {
		for line := range strings.Lines(p.logged()) {
			if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") ||
				strings.Contains(line, "a call panicked") || strings.Contains(line, "a task panicked") {
				c.violated(crashed, "%s: %s", p.name, line)
			}
		}
	}
}
