package coordinator

import (
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/terms"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// monero-wallet-cli generated these two addresses.
const (
	secondAddress = "44aJj8LK39FXRhzA6rovVEBgXLkXKcKck3oJ8ypsvo36G83qTiEnygmW79Swj9GKo7BywhfCfbMwWfnM4rKS9wdxEfMgPq9"
	thirdAddress  = "48MjCczugyeCPdWq4JtSJmVaAUwhwg9jSPeNtAh2w6tK6Yes6iu6VSx4TFrFxiUfMRB628jsBaPH5MkEE99r9QFATzkjDmm"
)

func TestAJobThatDivergesByItselfPaysForBothRuns(t *testing.T) {
	c := newCluster(t, 1)
	worker := c.worker(peer.Honest)
	s := c.submit(small(t, "rounds: 200\noptimizer: {sgd: {lr: 1e30}}"))
	job := s.end()
	if job.GetRewinds() != 1 || job.GetRound() == 0 || !strings.Contains(job.GetReason(), "diverged") {
		t.Fatalf("the job is %v", job)
	}

	var roundPay uint64
	for _, task := range s.Round(0, 0) {
		roundPay += s.Operations(task) * job.GetPrice() / 1e12
	}
	want := 2 * uint64(job.GetRound()) * roundPay
	if earned := c.record(worker).GetEarned(); earned != want || job.GetSpent() != want {
		t.Errorf("the worker has earned %d and the job spent %d, want %d", earned, job.GetSpent(), want)
	}
}

func TestAJobKeepsThePricesThatItWasSubmittedAt(t *testing.T) {
	c := newCluster(t, 1)
	job := small(t, "rounds: 10")
	s := c.submit(job)
	c.coordinators[0].stop()

	// The stored job is changed, as if a release that counted twice as many operations had written it.
	db, err := bolt.Open(filepath.Join(c.coordinators[0].dir, "state.db"), 0o600, nil)
	jobtest.Check(t, err)
	jobtest.Check(t, db.Update(func(tx *bolt.Tx) error {
		jobs, record := tx.Bucket([]byte("jobs")), new(replicapb.Job)
		jobtest.Check(t, proto.Unmarshal(jobs.Get([]byte(s.id)), record))
		record.Effort.TrainingTask *= 2
		record.Effort.EvaluatedRow *= 2
		value, err := proto.Marshal(record)
		jobtest.Check(t, err)
		return jobs.Put([]byte(s.id), value)
	}))
	jobtest.Check(t, db.Close())
	c.coordinators[0].start()
	_, err = s.topUp(2 * job.Cost())
	jobtest.Check(t, err)
	c.worker(peer.Honest)
	if spent := s.succeed().GetSpent(); spent != 2*job.Cost() {
		t.Errorf("it has spent %d, want %d", spent, 2*job.Cost())
	}
}

func TestAChangeOfPayoutAddressOutlastsReconnections(t *testing.T) {
	c := newCluster(t, 1)
	flag := someAddress
	worker := c.worker(peer.Honest, func(config *peer.Config) { config.Payout = flag })
	restartWith := func(address, want string) {
		t.Helper()
		worker.stop()
		jobtest.Eventually(t, "its leaving", func() bool { return !c.record(worker).GetConnected() })
		flag = address
		worker.start()
		jobtest.Eventually(t, "its return", func() bool { return c.record(worker).GetConnected() })
		if got := c.record(worker).GetPayoutAddress(); got != want {
			t.Errorf("with --payout %s the address is %s, want %s", address, got, want)
		}
	}
	key, err := identity.LoadKey(filepath.Join(worker.dir, peer.KeyFile))
	jobtest.Check(t, err)
	earnings := assayv1.NewEarningsServiceClient(c.dialAs(0, c.keyCredentials(key)))
	_, err = earnings.SetPayoutAddress(t.Context(), &assayv1.SetPayoutAddressRequest{Address: secondAddress})
	jobtest.Check(t, err)
	restartWith(someAddress, secondAddress)
	restartWith("", secondAddress)
	restartWith(thirdAddress, thirdAddress)
}

func TestRealMoneyTakesAPayoutAddressAndAWalletThatAnswers(t *testing.T) {
	down := reserve(t, 1)[0]
	c := newCluster(t, 1, func(c *Config) { c.Monero = Monero{Wallet: down, Daemon: down, Network: "regtest"} })
	c.launch(asWorker(peer.Honest)).refused("give a Monero address of yours to --payout")
	c.worker(peer.Honest, func(config *peer.Config) { config.Payout = someAddress })
	books := ask(t, c.Cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.CheckLedger,
		new(assayv1.CheckLedgerRequest))
	if books.GetBalanced() || len(books.GetUnchecked()) != 1 {
		t.Errorf("with the wallet down: %v", books)
	}
}

// This test only checks settings, and connects to no daemon.
func TestMainnetTakesADaemonOfTheOperatorsAndMoreConfirmations(t *testing.T) {
	for daemon, remote := range map[string]bool{
		"127.0.0.1:18081": false, "http://localhost:18081": false, "http://[::1]:18081": false,
		"node.invalid:18081": true, "https://192.0.2.1": true,
	} {
		m := Monero{Wallet: "127.0.0.1:18088", Daemon: daemon}
		if err := m.check(true); remote != (err != nil && strings.Contains(err.Error(), "--monero-daemon-trusted")) {
			t.Errorf("%s: %v", daemon, err)
		}
		m.DaemonTrusted = true
		confirmations := terms.Defaults(m.network()).GetConfirmations()
		if err := m.check(true); err != nil || confirmations != 30 {
			t.Errorf("%s, declared trusted: %v, with %d confirmations", daemon, err, confirmations)
		}
	}
}
