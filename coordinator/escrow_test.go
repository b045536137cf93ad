package coordinator

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/ledger"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (c *cluster) wallet(operator bool) *assayv1.GetWalletResponse {
	return ask(c.t, c.Cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.GetWallet,
		&assayv1.GetWalletRequest{Operator: operator})
}

// quote returns the cluster's quote for a job. Of the job's dataset, it uploads only the manifest.
func (c *cluster) quote(job *jobtest.Job) *assayv1.QuoteJobResponse {
	jobtest.Check(c.t, client.PutBlobs(c.t.Context(), c.dial(0), []blob.Hash{job.Data.Hash()}, job.Fetch))
	return ask(c.t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.QuoteJob,
		&assayv1.QuoteJobRequest{Spec: job.Spec})
}

func (s *submitted) topUp(amount uint64) (*assayv1.Job, error) {
	reply, err := client.Call(s.c.t.Context(), s.c.Cluster, assayv1.NewJobServiceClient,
		assayv1.JobServiceClient.TopUpJob,
		&assayv1.TopUpJobRequest{Id: s.id, Amount: amount, RequestId: rand.Text()})
	return reply.GetJob(), err
}

func paused(j *assayv1.Job) bool { return j.GetState() == assayv1.JobState_JOB_STATE_PAUSED }

func withBudget(t *testing.T, settings string, piconero uint64) *jobtest.Job {
	return small(t, fmt.Sprintf("%s\nbudget: %q", settings, xmr.Format(piconero)))
}

func TestAQuoteIsWhatAJobCostsAtLeastAndAtMost(t *testing.T) {
	c := newCluster(t, 1, func(c *Config) { c.FeeBasisPoints = 250 })
	worker, job := c.worker(peer.Honest), small(t, "rounds: 20\naudit_rate: 1")
	q := c.quote(job)
	if q.GetWork() != job.Cost() || q.GetTotal() != q.GetWork()+q.GetAudits()+q.GetFee() ||
		q.GetFee() > job.Cost()/20 || q.GetFee() < job.Cost()/21 {
		t.Errorf("for work of %d: %v", job.Cost(), q)
	}
	// Without a verifier the leader audits, and charges nothing for that.
	spent := c.submit(job).succeed().GetSpent()
	if spent != q.GetLeast() || c.wallet(false).GetBalance() != q.GetTotal()-spent {
		t.Errorf("spent %d, and %d came back", spent, c.wallet(false).GetBalance())
	}
	if fee := c.wallet(true).GetBalance(); fee != q.GetFee()/2 || c.record(worker).GetEarned() != q.GetWork() {
		t.Errorf("the operator has %d, and the worker %d", fee, c.record(worker).GetEarned())
	}
	c.verifier()
	if j := c.submit(job).succeed(); j.GetBudget() != q.GetTotal() || j.GetSpent() <= q.GetLeast() {
		t.Errorf("spent %d of %d", j.GetSpent(), j.GetBudget())
	}
}

func TestAJobThatRunsOutPausesUntilItIsToppedUp(t *testing.T) {
	c := newCluster(t, 3, func(c *Config) { c.FeeBasisPoints = 1000 })
	c.workers(2, peer.Honest)
	c.verifier()
	const settings = "rounds: 60"
	q := c.quote(small(t, settings))
	s := c.submit(withBudget(t, settings, q.GetLeast()/2))
	j := s.await("a pause", paused)
	left := j.GetBudget() - j.GetSpent()
	if !strings.Contains(j.GetReason(), "assay job top-up "+s.id) || j.GetRound() == 0 ||
		j.GetRound() != j.GetSealedRound() || left >= j.GetNeededEscrow() || c.wallet(false).GetEscrow() != left {
		t.Errorf("%v", j)
	}
	jobtest.Eventually(t, "idle workers", func() bool {
		return strings.HasPrefix(c.status().GetPeers()[0].GetStatus(), "idle")
	})
	again, err := s.topUp(1)
	if err != nil || !paused(again) || !again.GetPauseTime().AsTime().Equal(j.GetPauseTime().AsTime()) {
		t.Errorf("after too little: %v, %v", again, err)
	}

	_, err = s.topUp(q.GetLeast() / 8)
	jobtest.Check(t, err)
	s.await("a later pause", func(later *assayv1.Job) bool { return paused(later) && later.GetRound() > j.GetRound() })
	leader := c.leader()
	leader.stop()
	leader.start()
	_, err = s.topUp(q.GetTotal())
	jobtest.Check(t, err)
	j = s.succeed()
	if c.wallet(false).GetBalance() != j.GetBudget()-j.GetSpent() || j.GetTasks() != 60*7+1 {
		t.Errorf("%v, and the wallet is %v", j, c.wallet(false))
	}
	_, err = s.topUp(1)
	wantStatus(t, err, codes.FailedPrecondition, "job "+s.id+" has ended")
}

func TestAPausedJobEndsAndIsRefunded(t *testing.T) {
	for limit, reason := range map[time.Duration]string{1: "ran out of money", time.Hour: "cancelled by its owner"} {
		c := newCluster(t, 1, func(c *Config) { c.PauseLimit = limit })
		worker := c.worker(peer.Honest)
		s := c.submit(withBudget(t, "rounds: 60", small(t, "rounds: 20").Cost()))
		if limit == time.Hour {
			s.await("a pause", paused)
			s.cancel()
		}
		j := s.end()
		want := small(t, fmt.Sprint("rounds: ", j.GetRound())).Train(t).Hash
		if j.GetModelHash() != want || !strings.Contains(j.GetReason(), reason) || !jobinfo.Ended(j) {
			t.Errorf("%v, want %s", j, want)
		}
		back, earned := c.wallet(false).GetBalance(), c.record(worker).GetEarned()
		if back == 0 || back+earned != j.GetBudget() {
			t.Errorf("%d came back and %d was earned, of %d", back, earned, j.GetBudget())
		}
	}
}

func TestAWorkerIsToldWhyTasksWereNotPaid(t *testing.T) {
	c, g := newCluster(t, 1), newBarrier(2)
	frozen := c.worker(g.before(peer.Honest))
	stall := newBarrier(4)
	c.worker(stall.before(peer.Honest))
	s := c.submit(small(t, "rounds: 8\nslots: 2"))
	stall.await(t)
	g.open()
	s.succeed()

	own, err := identity.LoadKey(filepath.Join(frozen.dir, peer.KeyFile))
	jobtest.Check(t, err)
	list := ask(t, c.as(c.keyCredentials(own)).Cluster, assayv1.NewEarningsServiceClient,
		assayv1.EarningsServiceClient.ListEarnings, &assayv1.ListEarningsRequest{})
	var late, vested uint64
	for _, e := range list.GetEarnings() {
		late, vested = late+e.GetUnpaid().GetLate(), vested+e.GetVested()
	}
	if late == 0 || vested != c.record(frozen).GetEarned() {
		t.Errorf("%v", list)
	}
}

func TestPlayMoneyNeverBecomesReal(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(small(t, ""))
	c.coordinators[0].stop()
	for want, m := range map[string]Monero{
		"holds play money":                  {Wallet: c.addrs[0], Daemon: c.addrs[0], Network: "regtest"},
		"any program on this machine could": {Wallet: c.addrs[0], Daemon: c.addrs[0]},
		"takes both a wallet and a daemon":  {Wallet: c.addrs[0]},
		"a minimum stake takes a wallet":    {MinStake: 1},
		"with any login in a file apart": {
			Wallet: "http://user:secret@" + c.addrs[0], Daemon: c.addrs[0], Network: "regtest",
		},
		"confirmations must be from 10 to 1000": {Confirmations: 1},
	} {
		err := Run(t.Context(),
			Config{ID: "c0", DataDir: c.coordinators[0].dir, Listen: c.addrs[0], Monero: m, Logger: logger(t, "c0")})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheLedgerCheckFindsAReplicaThatDiffers(t *testing.T) {
	c := newCluster(t, 3)
	c.submit(small(t, ""))
	check := func() *assayv1.CheckLedgerResponse {
		return ask(t, c.Cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.CheckLedger,
			&assayv1.CheckLedgerRequest{})
	}
	jobtest.Eventually(t, "agreement", func() bool { return check().GetAgreeingReplicas() == 3 })
	follower := c.coordinators[(slices.Index(c.coordinators, c.leader())+1)%3]
	follower.stop()
	if r := check(); !r.GetBalanced() || len(r.GetUnchecked()) != 1 {
		t.Errorf("with one down: %v", r)
	}

	// The follower's books are changed in a way that still balances, so only a comparison can find the change.
	db, err := bolt.Open(filepath.Join(follower.dir, "state.db"), 0o600, nil)
	jobtest.Check(t, err)
	jobtest.Check(t, errors.Join(db.Update(func(tx *bolt.Tx) error {
		book, err := ledger.Open(tx)
		return errors.Join(err, book.Post(ledger.Posting{Key: "stray", From: ledger.Outside, To: "someone", Amount: 1}))
	}), db.Close()))
	follower.start()
	jobtest.Eventually(t, "its answer", func() bool { return check().GetUnchecked() == nil })
	if r := check(); r.GetBalanced() || !strings.HasPrefix(r.GetProblems()[0], follower.id+": ") {
		t.Errorf("%v", r)
	}
}
