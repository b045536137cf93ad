package coordinator

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// referee starts a referee whose results come from compute.
func (c *cluster) referee(compute peer.Compute) *process {
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_REFEREE)
	return c.join(func(ctx context.Context, config peer.Config) error {
		config.Join = invitation.GetJoin()
		return peer.Run(ctx, config, assayv1.Role_ROLE_VERIFIER, compute)
	})
}

func (c *cluster) invited(compute peer.Compute) *process {
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER)
	return c.worker(compute, func(config *peer.Config) { config.Join = invitation.GetJoin() })
}

// tooLargeForTheLeader makes every task take the leader longer than it may.
func tooLargeForTheLeader(c *Config) { c.RefereeTime = time.Nanosecond }

// watchRecomputing gives a lone coordinator a page of metrics. The function that it returns checks that the leader has
// recomputed no task.
func watchRecomputing(t *testing.T) (adjust func(*Config), wantNone func()) {
	addr := reserve(t, 1)[0]
	return func(c *Config) { c.MetricsListen = addr }, func() {
		t.Helper()
		visitor{t: t, url: "http://" + addr}.ask("GET /metrics", "", 200, "assay_leader_recomputed_total 0\n")
	}
}

func TestARefereeSettlesDisputesAndIsPaid(t *testing.T) {
	metrics, wantNoneRecomputed := watchRecomputing(t)
	c := newSecuredCluster(t, 1, metrics)
	referee, cheat := c.referee(peer.Honest), c.invited(skewFrom(20))
	c.invited(peer.Honest)
	c.verifier()
	job := c.submit(small(t, "rounds: 60\nmin_workers: 1")).succeed(cheat)
	wantNoneRecomputed()
	if c.record(referee).GetEarned() == 0 || job.GetSpent() > job.GetBudget() {
		t.Errorf("the referee earned %d, and the job spent %d of %d",
			c.record(referee).GetEarned(), job.GetSpent(), job.GetBudget())
	}
}

func TestAJobThatNobodyCouldCheckIsRefused(t *testing.T) {
	c := newSecuredCluster(t, 1, tooLargeForTheLeader)
	c.invited(peer.Honest)
	_, err := c.submitBy(c.Cluster, small(t, "rounds: 5"))
	wantStatus(t, err, codes.InvalidArgument, "model: has tasks that take the leader about")
	c.submit(small(t, "rounds: 5\naudit_rate: 0\naggregation: mean")).succeed()
	c.referee(peer.Honest)
	c.submit(small(t, "rounds: 5")).succeed()
}

func TestAJobThatWaitsForARefereeHoldsUpNoOtherAndCanBeCancelled(t *testing.T) {
	notShort(t)
	// The leader may check a task of one step, but not one of a hundred.
	c, stuck := newSecuredCluster(t, 1, func(c *Config) { c.RefereeTime = 5 * time.Microsecond }), newBarrier(0)
	c.referee(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if w.Job.Local.Steps > 0 { // these tasks never end
			return stuck.before(peer.Honest)(ctx, w)
		}
		return peer.Honest(ctx, w)
	})
	c.invited(peer.Honest)
	c.verifier()
	quick := small(t, fmt.Sprint("rounds: ", jobtest.Size(200, 5000)))
	usual := c.submit(quick).succeed().GetSamplesPerSecond()
	slow := c.submit(small(t, "rounds: 100000\nslots: 2\nlocal: {steps: 100}"))
	slow.await("a wait for the referee", because("more referees would help"))
	jobtest.Eventually(t, "the job's queue in the cluster's status", func() bool {
		queues := c.status().GetRefereeQueues()
		return len(queues) == 1 && queues[0].GetJobId() == slow.id && queues[0].GetTasks() > 0
	})
	beside := c.submit(quick).succeed().GetSamplesPerSecond()
	began := time.Now()
	if job := slow.cancel(); job.GetState() != assayv1.JobState_JOB_STATE_CANCELLED || job.GetSpent() == 0 {
		t.Errorf("the job is %v, and has paid %d", job.GetState(), job.GetSpent())
	}
	t.Logf("the other job ran at %.2f of its usual rate, and cancelling took %v", beside/usual, time.Since(began))
}

func TestKillingARefereeConvictsNobodyAndStallsNothing(t *testing.T) {
	for name, adjust := range map[string]func(*Config){"the leader": free, "another referee": tooLargeForTheLeader} {
		t.Run(name+" takes over", func(t *testing.T) {
			c, midTask := newSecuredCluster(t, 1, adjust), newBarrier(3)
			doomed := c.referee(midTask.before(peer.Honest))
			c.invited(peer.Honest)
			s := c.submit(small(t, "rounds: 40"))
			midTask.await(t)
			if name != "the leader" {
				s.await("a wait for referees", because("more referees would help"))
				c.referee(peer.Honest)
			}
			doomed.stop()
			if job := s.succeed(); job.GetRewinds() > 0 {
				t.Errorf("%d rewinds", job.GetRewinds())
			}
		})
	}
}

func TestWithoutASecondMachineAWorkerLosesOnlyTheJob(t *testing.T) {
	c := newSecuredCluster(t, 1, tooLargeForTheLeader)
	c.referee(peer.Honest)
	suspect := c.invited(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		// A second wrong task could still be under audit when the second machine joins, and would then convict.
		if w.Job.Rounds == 20 && w.Task.Index == 0 {
			return once(5, 1e-4)(ctx, w)
		}
		return peer.Honest(ctx, w)
	})
	s := c.submit(small(t, "rounds: 20\naudit_rate: 1"))
	s.await("the dismissal", because("1 shut out of the job"))
	c.submit(small(t, "rounds: 3")).succeed()
	c.invited(peer.Honest)
	s.succeed()
	history := ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
		&assayv1.GetJobHistoryRequest{Id: s.id})
	if r := c.record(suspect); r.GetBanned() || r.GetEarned() == 0 || !history.GetIncidents()[0].GetDismissed() {
		t.Errorf("the worker is %v, and the job's incidents are %v", r, history.GetIncidents())
	}
}

func TestANewKeysFraudCostsNoRewind(t *testing.T) {
	c := newSecuredCluster(t, 1)
	c.verifier()
	cheat := c.worker(skewFrom(30))
	c.worker(peer.Honest)
	job := c.submit(small(t, "rounds: 60")).succeed(cheat)
	if tasks := uint64(60*7 + 1); job.GetRewinds() != 0 || job.GetTasks() != tasks || job.GetAudits() != tasks {
		t.Errorf("%d rewinds, %d results and %d audits", job.GetRewinds(), job.GetTasks(), job.GetAudits())
	}
}

func TestAfterARewindEveryStrangerIsConfirmed(t *testing.T) {
	notShort(t)
	c := newSecuredCluster(t, 1)
	c.verifier()
	var strikes atomic.Bool
	patient := func(from int) peer.Compute {
		return func(ctx context.Context, w *peer.Work) (training.Update, error) {
			if strikes.Load() {
				return skewFrom(from)(ctx, w)
			}
			return peer.Honest(ctx, w)
		}
	}
	first, second := c.worker(patient(40)), c.worker(patient(250))
	c.worker(peer.Honest)
	// Each key gets through its probation, after which the owner pays for few second computations.
	c.submit(small(t, "rounds: 300\nslots: 6\nmin_workers: 3")).succeed()
	honest := c.submit(small(t, "rounds: 1000\nslots: 6\nmin_workers: 3"))
	if job := honest.succeed(); float64(job.GetSpent()) > 1.2*float64(honest.Cost()) {
		t.Errorf("the job cost %d, and its tasks alone %d", job.GetSpent(), honest.Cost())
	} else {
		t.Logf("past probation, a job costs %.3f of its tasks alone", float64(job.GetSpent())/float64(honest.Cost()))
	}
	strikes.Store(true)
	if job := c.submit(small(t, "rounds: 300\nslots: 6")).succeed(first, second); job.GetRewinds() != 1 {
		t.Errorf("%d rewinds for two cheats", job.GetRewinds())
	}
}

func TestAWaitingJobGivesItsMemoryBack(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1, func(c *Config) { c.MemoryMiB = 12 })
	leaves := c.worker(peer.Honest)
	c.worker(peer.Honest)
	endless := c.submit(jobtest.Load(t, fmt.Sprint("{", digits, `, "rounds": 1000000, "min_workers": 2}`)))
	endless.await("its start", func(j *assayv1.Job) bool { return j.GetRound() > 0 })
	next := c.submit(jobtest.Load(t, "{"+digits+`, "rounds": 5}`))
	next.await("a wait", because("--memory"))
	leaves.stop()
	next.succeed()
	job := endless.await("a wait", func(j *assayv1.Job) bool { return strings.Contains(j.GetReason(), "min_workers") })
	c.worker(peer.Honest)
	endless.await("more rounds", func(j *assayv1.Job) bool { return j.GetRound() > job.GetRound() })
}
