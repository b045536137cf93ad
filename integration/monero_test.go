//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/money/monero/regtest"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/monerotest"
)

type earnings struct {
	ID                                     string
	Pending, Vested, Paid, Fees, Forfeited amount
	Stake, Unbonding                       amount
	Payouts                                []payout `json:"latest_payouts"`
}

func sum(amounts []uint64) (total amount) {
	for _, a := range amounts {
		total += amount(a)
	}
	return total
}

func TestAJobWithACheatSettlesOnRegtest(t *testing.T) {
	const stake, cheat, verifier, owner = xmr.One / 5, 2, 3, 4
	b := newBank(t, "--fee", "5", "--min-stake", "0.2", "--unbonding-time", "1ms")
	people, dirs := b.Wallets(5, ""), make([]string, 4)
	own := func(i int, args ...string) []string { return b.on(append(args, "--data-dir", dirs[i])...) }
	var stakes []monero.Destination
	for i, command := range [][]string{{"worker"}, {"worker"}, {"worker", "--attack", "sign_flip@250"}, {"verifier"}} {
		dirs[i] = t.TempDir()
		start(t, own(i, append(command, "--threads", "1", "--payout", people[i].Primary)...)...)
		jobtest.Eventually(t, "its key", func() bool {
			_, err := os.Stat(filepath.Join(dirs[i], "key.pem"))
			return err == nil
		})
		if i != verifier {
			stakes = append(stakes, monero.Destination{Address: assay[wallet](t,
				own(i, "worker", "stake")...).DepositAddress, Amount: stake})
		}
	}
	jobtest.Eventually(t, "workers that lack a stake", func() bool {
		return strings.Count(string(output(t, exec.Command(program, b.on("cluster", "status")...))),
			"idle until it has staked 0.2 XMR more") == 3
	})
	text, err := os.ReadFile(digitsFile)
	jobtest.Check(t, err)
	file := jobtest.File(t, strings.Replace(string(text), "name: digits", `name: "=1+1"`, 1))
	b.refused(1, "and the account has 0; assay wallet shows where to deposit", "job", "submit", file)
	b.deposit(stakes...)
	b.do("payouts", "pause")

	quote := assay[struct{ Least, Total amount }](t, b.on("job", "quote", file)...)
	j := assay[struct {
		job
		Budget, Spent amount
	}](t, b.on("job", "submit", file, "--wait")...)
	convict := assay[earnings](t, own(cheat, "earnings")...)
	if j.ModelHash != digitsHash || !slices.Equal(j.Convicted, []string{convict.ID}) || j.Budget != quote.Total ||
		j.Spent < quote.Least {
		t.Errorf("%+v, with a quote of %+v", j, quote)
	}
	b.refused(1, "the wallet holds all that is owed", "payouts", "cover")
	b.refused(1, "no payout \"x\" waits for a block", "payouts", "replace", "x")
	b.refused(1, "no reorg is known", "payouts", "reverse", "x")
	b.refused(2, "has no payout x", "payouts", "book", "x", "--journal", file)
	for _, bad := range []string{"-1", "0", "0.0000000000001", "18446745", "1e3"} {
		b.refused(2, "", "wallet", "withdraw", bad, people[owner].Primary)
	}
	b.refused(2, "checksum", "wallet", "withdraw", "1", strings.Replace(someAddress, "LRN", "LRM", 1))
	b.refused(2, "the cluster's own", "wallet", "withdraw", "1", b.wallet().DepositAddress)
	b.refused(1, "holds only", "wallet", "withdraw", "2", people[owner].Primary)
	b.do("wallet", "withdraw", "all", people[owner].Primary)
	for i := range cheat {
		output(t, exec.Command(program, own(i, "worker", "unstake", "all")...))
		jobtest.Eventually(t, "the unbonding", func() bool {
			return assay[earnings](t, own(i, "earnings")...).Unbonding == 0
		})
	}
	// What a worker has earned reaches its address without its key.
	lost := assay[earnings](t, own(0, "earnings")...)
	jobtest.Check(t, os.Remove(filepath.Join(dirs[0], "key.pem")))
	left, fees := assay[earnings](t, own(verifier, "earnings")...).Vested+lost.Vested+assay[earnings](t,
		own(1, "earnings")...).Vested, b.wallet("--operator").Balance
	b.do("payouts", "resume")

	paid := map[string]payout{}
	for _, p := range b.settle(4) {
		paid[p.Address] = p
		if people[cheat].Proved(p.TxID, p.TxKey, p.Address) != uint64(p.Amount) {
			t.Errorf("the proof of %+v fails", p)
		}
	}
	for i, w := range people {
		p, got := paid[w.Primary], w.Received()[w.Primary]
		t.Logf("wallet %d has received %v", i, got)
		if sum(got) != p.Amount || (len(got) == 1) == (i == cheat) {
			t.Errorf("the ledger says %+v", p)
		}
		if i == 1 || i == verifier {
			if e := assay[earnings](t, own(i, "earnings")...); e.Paid != p.Amount || e.Fees != p.Fee ||
				e.Vested+e.Pending+e.Stake != 0 {
				t.Errorf("%d is told %+v", i, e)
			}
		}
	}
	if p := paid[people[0].Primary]; p.Amount+p.Fee != lost.Vested || lost.Vested <= stake {
		t.Errorf("a worker had %+v, and got %+v", lost, p)
	}
	if p := paid[people[owner].Primary]; p.Amount+p.Fee != 2*xmr.One-j.Spent {
		t.Errorf("the owner spent %d, and got %+v", j.Spent, p)
	}
	// Some of the cheat's stake has gone to those whose rounds were abandoned.
	if c := convict; c.Vested+c.Paid+c.Pending+c.Stake != 0 || c.Forfeited >= stake ||
		left+fees+c.Forfeited != j.Spent+3*stake {
		t.Errorf("the cheat has %+v; the others %d, and the operator %d", c, left, fees)
	}
	b.checkBooks()
	for _, export := range [][]string{own(1, "earnings", "--csv"), b.on("wallet", "history", "--csv")} {
		if out := string(output(t, exec.Command(program, export...))); !strings.Contains(out, ",'=1+1,") {
			t.Errorf("%v: %s", export, out)
		}
	}
}

func TestEachPayeeIsPaidOnceWhateverFails(t *testing.T) {
	b := newBank(t)
	payees := b.Wallets(1, "")[0]
	b.deposit(monero.Destination{Address: b.wallet("--operator").DepositAddress, Amount: 2 * xmr.One})
	steps := []struct {
		name string
		fault
		// blocks is how many blocks to mine after the payout is sent. If it is not 0, the fault follows them.
		blocks int
	}{
		{"the wallet has built it, and its reply is lost with the leader",
			fault{call: "transfer", answered: true, kill: true}, 0},
		{"it is committed, and not sent", fault{call: "send_raw_transaction", kill: true}, 0},
		{"it is sent, and the reply is lost with the leader",
			fault{call: "send_raw_transaction", answered: true, kill: true}, 0},
		{"nothing is built", fault{call: "transfer", kill: true}, 0},
		{"it is committed, and not looked for", fault{call: "get_transactions", kill: true}, 0},
		{"it is mined", fault{call: "get_transactions", answered: true, kill: true}, 1},
		{"it is confirmed", fault{call: "get_transactions", answered: true, kill: true}, 10},
		{"only the wallet's reply is lost", fault{call: "transfer", answered: true}, 0},
		{"only the daemon's reply is lost", fault{call: "send_raw_transaction", answered: true}, 0},
	}
	for i, step := range steps[:jobtest.Size(2, len(steps))] {
		t.Log("striking when", step.name)
		step.struck = make(chan int, 1)
		b.do("payouts", "pause")
		b.do("wallet", "withdraw", "0.1", payees.At(2*i))
		b.do("wallet", "withdraw", "0.1", payees.At(2*i+1), "--operator")
		if step.blocks == 0 {
			b.fault.Store(&step.fault)
		}
		b.do("payouts", "resume")
		if step.blocks > 0 {
			jobtest.Eventually(t, "its sending", func() bool { return len(payees.Received()) == 2*i+2 })
			b.hold.Lock()
			b.Blocks(step.blocks)
			b.fault.Store(&step.fault)
			b.hold.Unlock()
		}
		jobtest.Eventually(t, "the fault", func() bool { return len(step.struck) > 0 })
		payouts, received := b.settle(2*i+2), payees.Received()
		for _, p := range payouts {
			if !slices.Equal(received[p.Address], []uint64{uint64(p.Amount)}) || p.Amount+p.Fee != xmr.One/10 ||
				len(payouts) != 2*i+2 {
				t.Fatalf("%+v, one of %d, and the payee has %v", p, len(payouts), received[p.Address])
			}
		}
		if dead := <-step.struck; step.kill {
			jobtest.Check(t, b.wallets[dead].Start(t.Context()))
			b.startCoordinator(dead)
		}
		b.checkBooks()
	}
	b.trainThroughOutages(payees)
}

// trainThroughOutages checks that training goes on while the wallets are down, and then while monerod is down.
func (b *bank) trainThroughOutages(payees monerotest.Wallet) {
	t := b.t
	b.refused(1, "--payout", "worker", "--data-dir", t.TempDir())
	start(t, b.on("worker", "--data-dir", t.TempDir(), "--payout", someAddress)...)
	file := jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 10}`)
	want := train(t, file).ModelHash
	for i, name := range []string{"the wallet", "the daemon"} {
		servers := []*regtest.Server{&b.Server}
		if name == "the wallet" {
			servers = []*regtest.Server{&b.wallets[0].Server, &b.wallets[1].Server, &b.wallets[2].Server}
		}
		before, address := len(b.payouts()), payees.At(50+i)
		for _, s := range servers {
			s.Kill()
		}
		b.do("wallet", "withdraw", "0.1", address)
		if got := b.job("submit", file, "--wait").ModelHash; got != want {
			t.Errorf("without %s: %s, want %s", name, got, want)
		}
		why := name + " does not answer"
		jobtest.Eventually(t, why, func() bool {
			return strings.HasPrefix(assay[struct{ Treasury treasury }](t,
				b.on("cluster", "status")...).Treasury.HoldUp, why)
		})
		b.refused(1, why, "ledger", "check")
		if w := b.wallet(); w.WhyUnpaid != why || w.Withdrawing != xmr.One/10 || len(b.payouts()) != before {
			t.Errorf("%+v", w)
		}
		for _, s := range servers {
			jobtest.Check(t, s.Start(t.Context()))
		}
		if p := b.settle(before + 1)[0]; !slices.Equal(payees.Received()[address], []uint64{uint64(p.Amount)}) {
			t.Errorf("%+v, and the payee has %v", p, payees.Received()[address])
		}
	}
	b.checkBooks()
}

func TestDevSettlesOnAChainOfItsOwn(t *testing.T) {
	jobtest.OnlyLong(t)
	need(t, "monerod")
	dir := t.TempDir()
	for runs, flags := range [][]string{{"--monero"}, nil} { // the second resumes
		d := startDev(t, dir, append(flags, "--workers", "1")...)
		d.finish(d.job("submit", digitsFile).ID, digitsHash)
		jobtest.Eventually(t, fmt.Sprint("payout ", runs+1), func() bool {
			e := assay[earnings](t, d.on("earnings", "--data-dir", filepath.Join(dir, "worker-1"))...)
			return len(e.Payouts) == runs+1 && e.Payouts[0].State == "confirmed"
		})
		jobtest.Check(t, d.stop())
	}
}
