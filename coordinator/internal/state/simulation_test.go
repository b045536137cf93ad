package state

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A simulation throws commands at a machine, sound and unsound, and keeps its own count of the
// money that has crossed the chain. A follower gets the same log late, and in part as snapshots.
type simulation struct {
	*machine
	rng      *rand.Rand
	now      time.Time
	follower *machine
	followed int

	held              *big.Int
	credited, settled map[string]bool
	effects           map[string]int // by kind of command
}

var (
	simulatedPeers  = strings.Split("abcdefgh", "")
	simulatedOwners = []string{FirstAdmin, "alice", "bob"}
)

func pick[T any](s *simulation, list []T) T { return list[s.rng.IntN(len(list))] }

// amount returns a random amount below usual, and now and then an absurd amount.
func (s *simulation) amount(usual uint64) uint64 {
	if s.rng.IntN(50) == 0 {
		return pick(s, []uint64{0, 1, math.MaxUint64, math.MaxUint64 - s.rng.Uint64N(usual)})
	}
	return s.rng.Uint64N(usual)
}

func (s *simulation) jobCommand(tx *Tx, c *replicapb.Command) {
	jobs := tx.ActiveJobs()
	if len(jobs) < 3 {
		spec, _ := proto.Marshal(&assayv1.JobSpec{
			Length:     &assayv1.JobSpec_Rounds{Rounds: 10 * (1 + s.rng.Uint32N(200))},
			HealWindow: new(s.rng.Uint32N(80)),
			AuditRate:  new(pick(s, []float64{0, 0.1, 0.1})),
		})
		submit := &replicapb.Submit{JobId: fmt.Sprint("job", len(s.log)), Spec: spec, Budget: s.amount(50_000)}
		c.Kind = &replicapb.Command_Submit{Submit: submit}
		return
	}
	job := pick(s, jobs).GetStatus()
	switch event := s.rng.IntN(100); {
	case event < 1:
		c.Kind = &replicapb.Command_Rerun{Rerun: &replicapb.Rerun{JobId: job.GetId(), Rewinds: job.GetRewinds()}}
	case event < 4:
		pause := &replicapb.Pause{JobId: job.GetId(), Rewinds: job.GetRewinds(), NeededEscrow: s.amount(5000)}
		c.Kind = &replicapb.Command_Pause{Pause: pause}
	case event < 12:
		c.Kind = &replicapb.Command_TopUp{TopUp: &replicapb.TopUp{JobId: job.GetId(), Amount: s.amount(10_000)}}
	default:
		segment := &replicapb.Segment{
			FirstRound: job.GetSealedRound(), EndRound: job.GetSealedRound() + 10,
			Rewinds: job.GetRewinds(), Fee: s.amount(20),
		}
		for _, i := range s.rng.Perm(len(simulatedPeers))[:2] {
			share := pick(s, []func(string, uint64) *replicapb.Share{checked, unchecked})
			segment.Shares = append(segment.Shares, share(simulatedPeers[i], s.amount(300)))
		}
		seal := &replicapb.Seal{JobId: job.GetId(), After: tx.Job(job.GetId()).GetSegments(), Segment: segment}
		c.Kind = &replicapb.Command_Seal{Seal: seal}
		if event == 99 || segment.GetEndRound() == job.GetRounds() {
			seal.Outcome = &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_CANCELLED}
		}
	}
}

func (s *simulation) payoutCommand(tx *Tx, c *replicapb.Command) {
	if open := tx.Unsettled(); len(open) > 0 && s.rng.IntN(3) > 0 {
		mark := &replicapb.MarkBatch{
			Number: pick(s, open).GetNumber() - s.rng.Uint64N(2),
			State:  pick(s, []assayv1.PayoutState{Sending, Mined, Mined, Confirmed, Confirmed, Void}),
		}
		c.Kind = &replicapb.Command_MarkBatch{MarkBatch: mark}
		return
	}
	b := &replicapb.Batch{
		Number: tx.Treasury().GetBatches() + 1, Txid: fmt.Sprint(len(s.log)),
		KeyImages: []string{fmt.Sprint(s.rng.IntN(20))},
	}
	for _, account := range tx.Payable() {
		if has, fee := tx.Book.Balance(account), s.rng.Uint64N(9); has > fee && s.rng.IntN(2) == 0 {
			b.Payments = append(b.Payments, &replicapb.Payment{
				Account: string(account), Address: tx.PayeeAddress(account),
				Amount: min(has-fee, s.amount(1e6)), Fee: fee,
			})
			b.Fee += s.rng.Uint64N(fee + 1)
		}
	}
	c.Kind = &replicapb.Command_AddBatch{AddBatch: b}
}

func (s *simulation) command(tx *Tx) *replicapb.Command {
	s.now = s.now.Add(time.Duration(s.rng.IntN(20)) * time.Second)
	c := &replicapb.Command{Time: timestamppb.New(s.now), Account: pick(s, simulatedOwners)}
	peer, holder := pick(s, simulatedPeers), string(pick(s, []ledger.Account{Funds(c.GetAccount()), Operator}))
	switch event := s.rng.IntN(1000); {
	case event < 50 && len(s.log) > 0: // a retry, maybe from long ago
		retry := proto.CloneOf(s.log[len(s.log)-1-s.rng.IntN(min(len(s.log), pick(s, []int{1, 5, 1000})))])
		retry.Time = c.GetTime()
		return retry
	case event < 600:
		s.jobCommand(tx, c)
	case event < 750:
		s.payoutCommand(tx, c)
	case event < 870:
		c.Kind = &replicapb.Command_Deposit{Deposit: &replicapb.Deposit{
			Txid: fmt.Sprint(len(s.log) / 2), Index: s.rng.Uint32N(14), Amount: s.amount(30_000) % (1 << 40),
		}}
	case event < 920:
		c.Kind = &replicapb.Command_Withdraw{Withdraw: &replicapb.Withdraw{
			Holder: holder, Address: pick(s, []string{"x", "x", "y"}), Amount: s.amount(20_000), Least: 100,
		}}
	case event < 930:
		c.Kind = &replicapb.Command_CancelWithdrawal{CancelWithdrawal: &replicapb.CancelWithdrawal{Holder: holder}}
	case event < 950:
		c.Kind = &replicapb.Command_Unstake{Unstake: &replicapb.Unstake{
			Peer: peer, Amount: s.amount(50_000), UnbondTime: timestamppb.New(s.now.Add(time.Minute)),
		}}
	case event < 980:
		c.Kind = &replicapb.Command_Unbond{Unbond: &replicapb.Unbond{Peer: peer}}
	case event < 982:
		c.Kind = &replicapb.Command_Convict{Convict: &replicapb.Convict{Peer: peer, Evidence: new(assayv1.Evidence)}}
	default:
		c.Kind = &replicapb.Command_Pardon{Pardon: &replicapb.Pardon{Peer: peer}}
	}
	switch c.GetKind().(type) {
	case *replicapb.Command_Submit, *replicapb.Command_TopUp, *replicapb.Command_Withdraw,
		*replicapb.Command_CancelWithdrawal, *replicapb.Command_Unstake, *replicapb.Command_Pardon:
		c.RequestId = fmt.Sprint(len(s.log))
	}
	return c
}

func (s *simulation) step() {
	c := view(s.machine, s.command)
	repeated := view(s.machine, func(tx *Tx) bool { return c.GetRequestId() != "" && tx.Answered(c.GetRequestId()) })
	before := s.balances()
	err := s.try(c)
	if _, rejected := errors.AsType[*Rejection](err); err != nil && !rejected {
		s.t.Fatalf("%v: %v", c, err)
	}
	after := s.balances()
	if moved := !maps.Equal(before, after); moved && (err != nil || repeated) {
		s.t.Fatalf("%v was refused or repeated, and moved money", c)
	} else if moved {
		s.effects[fmt.Sprintf("%T", c.GetKind())]++
	}
	deposit, mark := c.GetDeposit(), c.GetMarkBatch()
	depositKey, batchKey := fmt.Sprint(deposit.GetTxid(), "/", deposit.GetIndex()), fmt.Sprint(mark.GetNumber())
	if err == nil && deposit.GetAmount() > 0 && !s.credited[depositKey] {
		s.credited[depositKey] = true
		s.held.Add(s.held, new(big.Int).SetUint64(deposit.GetAmount()))
	}
	if err == nil && mark.GetState() == Confirmed && !s.settled[batchKey] {
		s.settled[batchKey] = true
		outlay := view(s.machine, func(tx *Tx) uint64 { return Outlay(tx.Batch(mark.GetNumber())) })
		s.held.Sub(s.held, new(big.Int).SetUint64(outlay))
	}
	// A balance that had gone below zero would be near 2^64.
	sum := new(big.Int)
	for account, amount := range after {
		if account != string(ledger.Outside) {
			sum.Add(sum, new(big.Int).SetUint64(amount))
		}
	}
	if sum.Cmp(s.held) != 0 || sum.Uint64() != after[string(ledger.Outside)] {
		s.t.Fatalf("after %v the balances add up to %v, and the wallet holds %v", c, sum, s.held)
	}
}

// balances returns the ledger's balances. Unlike machine.balances, it does not replay the postings, so it is quick.
func (s *simulation) balances() balances {
	return view(s.machine, func(tx *Tx) balances {
		all := balances{}
		for account, amount := range tx.Book.Balances() {
			all[string(account)] = amount
		}
		return all
	})
}

// restart reopens a machine's store and replays the end of the log, as Raft would.
func (s *simulation) restart(m *machine, upTo int) {
	jobtest.Check(s.t, errors.Join(m.Close(), m.open()))
	m.db.NoSync = true
	s.feed(m, max(upTo-s.rng.IntN(200), 0), upTo)
}

func (s *simulation) feed(m *machine, from, to int) {
	for i := from; i < to; i++ {
		_, _ = m.Apply(uint64(i+1), proto.CloneOf(s.log[i])) // the digests show any difference
	}
}

// catchUp brings the follower level, by a snapshot or by the log, and compares the two.
func (s *simulation) catchUp() {
	s.restart(s.follower, s.followed)
	if s.rng.IntN(2) == 0 {
		snapshot, err := s.Snapshot()
		jobtest.Check(s.t, err)
		var saved bytes.Buffer
		jobtest.Check(s.t, snapshot.Save(&saved))
		snapshot.Release()
		jobtest.Check(s.t, s.follower.Restore(&saved))
		s.follower.db.NoSync = true
	}
	s.feed(s.follower, s.followed, len(s.log))
	s.followed = len(s.log)
	if !maps.Equal(s.machine.balances(), s.follower.balances()) ||
		!slices.Equal(view(s.machine, digest), view(s.follower, digest)) {
		s.t.Fatal("the follower has other books")
	}
}

func digest(tx *Tx) []byte {
	postings, _ := tx.Book.Check()
	return tx.Book.Digest(postings)
}

// checkEarnings checks that the peers' earning records agree with the ledger.
func (s *simulation) checkEarnings(tx *Tx) {
	for _, peer := range simulatedPeers {
		var pending, own uint64
		for page := ""; ; {
			var rows []*assayv1.Earning
			rows, page = tx.Earnings(peer, page, 7)
			for _, e := range rows {
				pending, own = pending+e.GetPending(), own+e.GetVested()+e.GetCompensation()+e.GetReturned()
			}
			if page == "" {
				break
			}
		}
		p := tx.Peer(peer)
		if pending != tx.Pending(peer) || own != tx.Book.Balance(Earned(peer))+p.GetPaid()+p.GetPayoutFees() {
			s.t.Errorf("%s is told of %d pending and %d vested, and has %v", peer, pending, own, p)
		}
	}
}

func TestASimulatedLedgerConservesMoney(t *testing.T) {
	seeds, steps := jobtest.Size(2, 40), jobtest.Size(5_000, 25_000) // a million in full
	effects := map[string]int{}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &simulation{
				machine: newBank(t, 14), follower: newMachine(t),
				rng: rand.New(rand.NewPCG(seed, 6)), now: time.Unix(1e9, 0),
				held: new(big.Int), credited: map[string]bool{}, settled: map[string]bool{}, effects: effects,
			}
			if seed%2 == 1 {
				s.upgraded()
			}
			for _, holder := range append(mapped(simulatedOwners, Funds), mapped(simulatedPeers, Stake)...) {
				jobtest.Check(t, s.deposit(holder, 0))
			}
			for step := range steps {
				s.step()
				if s.rng.IntN(500) == 0 {
					s.restart(s.machine, len(s.log))
				}
				if step%2500 == 2499 {
					s.catchUp()
					jobtest.Check(t, s.View(s.checkEarnings))
				}
			}
		})
	}
	// Every kind of command that is tried moves money, except Pause.
	t.Logf("%d commands; those that moved money: %v", seeds*steps, effects)
	if len(effects) != 13 {
		t.Error("some kind of command never moved money")
	}
}

func mapped(names []string, account func(string) ledger.Account) (accounts []ledger.Account) {
	for _, name := range names {
		accounts = append(accounts, account(name))
	}
	return accounts
}
