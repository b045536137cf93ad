package treasury

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/monerotest"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These tests run a treasurer one pass at a time, on a real state and a real chain.

func TestMain(m *testing.M) {
	code := m.Run()
	monerotest.Stop()
	os.Exit(code)
}

const tenth = xmr.One / 10

var owner = state.Funds(state.FirstAdmin)

type office struct {
	monerotest.Chain
	*Treasurer
	Terms
	t              *testing.T
	wallet, payees monerotest.Wallet
	index          uint64
}

func newOffice(t *testing.T) *office {
	o := &office{Chain: monerotest.Start(t), t: t}
	wallets := o.Wallets(2, "")
	o.wallet, o.payees = wallets[0], wallets[1]
	o.Terms = Terms{Confirmations: 10, PayoutInterval: 1, MinPayout: tenth / 10, DailyCap: 1000 * xmr.One}
	o.Treasurer = &Treasurer{Treasury: &Treasury{Config: Config{
		Terms:  func(*state.Tx) Terms { return o.Terms },
		Daemon: o.Daemon, State: o.emptyState(), Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}}
	o.newTerm(o.wallet)
	o.found()
	o.pass("")
	return o
}

func (o *office) found() {
	version := &replicapb.RaiseVersion{Version: state.Version}
	o.do(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: version}})
	found := &replicapb.Found{ClusterId: "test", Network: string(xmr.Regtest)}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Found{Found: found}})
}

func (o *office) emptyState() *state.Store {
	store, err := state.Open(filepath.Join(o.t.TempDir(), "state.db"))
	jobtest.Check(o.t, err)
	o.t.Cleanup(func() { jobtest.Check(o.t, store.Close()) })
	return store
}

// newTerm starts a new term of leadership, which forgets all that is not in the state.
func (o *office) newTerm(w monerotest.Wallet) {
	o.Wallet = w.Wallet.Wallet
	o.Treasurer = (&Treasury{Config: o.Config}).Lead(func(c *replicapb.Command) error {
		o.index, c.Time = o.index+1, timestamppb.Now()
		_, err := o.State.Apply(o.index, proto.CloneOf(c))
		return err
	}, func(string) {})
}

func (o *office) do(c *replicapb.Command) {
	o.t.Helper()
	jobtest.Check(o.t, o.apply(c))
}

func view[T any](o *office, get func(*state.Tx) T) T {
	value, err := read(o.State, get)
	jobtest.Check(o.t, err)
	return value
}

func (o *office) balance(account ledger.Account) uint64 {
	return view(o, func(tx *state.Tx) uint64 { return tx.Book.Balance(account) })
}

func (o *office) status() *assayv1.Treasury {
	return view(o, func(tx *state.Tx) *assayv1.Treasury { return o.Status(tx, true) })
}

// ask makes an admin's request, and the one pass that the request waits for.
func ask[T any](o *office, request func() (T, error)) (T, error) {
	select {
	case <-o.hurry: // from an earlier pass
	default:
	}
	var passing sync.WaitGroup
	defer passing.Wait()
	passing.Go(func() {
		<-o.hurry
		o.runPass(o.t.Context())
	})
	return request()
}

// pass makes one pass, after which the status must give this reason for a hold-up, or none if holdUp is empty.
func (o *office) pass(holdUp string) {
	o.t.Helper()
	o.runPass(o.t.Context())
	if got := o.status().GetHoldUp(); !strings.Contains(got, holdUp) || holdUp == "" && got != "" {
		o.t.Fatalf("the status is %q, want %q", got, holdUp)
	}
}

func (o *office) addressOf(holder ledger.Account) string {
	assign := &replicapb.AssignAddress{Holder: string(holder)}
	o.do(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: assign}})
	return view(o, func(tx *state.Tx) string { return tx.AddressOf(holder).GetText() })
}

func (o *office) deposit(amount uint64) {
	o.t.Helper()
	o.Send(monero.Destination{Address: o.addressOf(owner), Amount: amount})
	o.Blocks(10)
	o.pass("")
}

// earn runs a job that pays this amount to one worker for each address. A worker's id is the index of its address.
func (o *office) earn(pay uint64, addresses ...string) {
	id, segment := fmt.Sprint("job", o.index), &replicapb.Segment{EndRound: 1}
	spec, err := proto.Marshal(&assayv1.JobSpec{Length: &assayv1.JobSpec_Rounds{Rounds: 1}})
	jobtest.Check(o.t, err)
	submit := &replicapb.Submit{JobId: id, Spec: spec, Budget: pay * uint64(len(addresses))}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Submit{Submit: submit}})
	for i, address := range addresses {
		set := &replicapb.SetPayout{Peer: fmt.Sprint(i), Address: address}
		o.do(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: set}})
		segment.Shares = append(segment.Shares, &replicapb.Share{Peer: fmt.Sprint(i), Pay: pay})
	}
	outcome := &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_SUCCEEDED}
	seal := &replicapb.Seal{JobId: id, Segment: segment, Outcome: outcome}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Seal{Seal: seal}})
}

func (o *office) batches() (all []*replicapb.Batch) {
	return view(o, func(tx *state.Tx) []*replicapb.Batch {
		for number := range tx.Treasury().GetBatches() {
			all = append(all, tx.Batch(number+1))
		}
		return all
	})
}

func (o *office) wantBatches(states ...assayv1.PayoutState) {
	o.t.Helper()
	var got []assayv1.PayoutState
	for _, b := range o.batches() {
		got = append(got, b.GetState())
	}
	if !slices.Equal(got, states) {
		o.t.Fatalf("the batches are %v, want %v", got, states)
	}
}

// send commits the next batch, and sends it.
func (o *office) send() {
	o.t.Helper()
	o.pass("")
	o.pass("")
}

func (o *office) wantUnpaid(account ledger.Account, why string) {
	o.t.Helper()
	if got := view(o, func(tx *state.Tx) string { return o.WhyUnpaid(tx, account) }); !strings.Contains(got, why) {
		o.t.Errorf("%s is told %q, want %s", account, got, why)
	}
}

// wantEachPaidOnce audits the ledger, and checks that this many addresses have got one payment each.
func (o *office) wantEachPaidOnce(addresses int) {
	o.t.Helper()
	o.audit()
	received := o.payees.Received()
	if len(received) != addresses || len(slices.Concat(slices.Collect(maps.Values(received))...)) != addresses {
		o.t.Errorf("the payees have %v, want one payment to each of %d", received, addresses)
	}
}

// audit compares the ledger with the payees' own wallet, with each payout's proof, and with the cluster's wallet.
func (o *office) audit() {
	o.t.Helper()
	if h := o.last.holdings; h == nil || h.Held != h.Owed {
		o.t.Errorf("the holdings are %+v", h)
	}
	want := map[string][]uint64{}
	for _, b := range o.batches() {
		var shares uint64
		proved := map[string]bool{}
		for _, p := range state.PayoutsIn(b) {
			shares += p.GetFee()
			if b.GetState() == state.Void || p.GetAddress() == "" || proved[p.GetAddress()] {
				continue
			}
			proved[p.GetAddress()], want[p.GetAddress()] = true, append(want[p.GetAddress()], p.GetAddressAmount())
			if got := o.payees.Proved(p.GetTxid(), p.GetTxKey(), p.GetAddress()); got != p.GetAddressAmount() {
				o.t.Errorf("the proof of %v shows %d", p, got)
			}
		}
		if shares > b.GetFee()+b.GetFee()/20+maxPayments {
			o.t.Errorf("payees bore %d of a fee of %d", shares, b.GetFee())
		}
	}
	got := o.payees.Received()
	for _, amounts := range slices.Concat(slices.Collect(maps.Values(got)), slices.Collect(maps.Values(want))) {
		slices.Sort(amounts)
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		o.t.Errorf("the payees have\n%v\nand the books say\n%v", got, want)
	}
}
