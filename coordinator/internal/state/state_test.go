package state

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A machine is a store with the log that it has applied.
type machine struct {
	*Store
	t   *testing.T
	log []*replicapb.Command
}

func newMachine(t *testing.T) *machine {
	store, err := Open(filepath.Join(t.TempDir(), "state.db"))
	jobtest.Check(t, err)
	store.db.NoSync = true
	t.Cleanup(func() { jobtest.Check(t, store.Close()) })
	return &machine{Store: store, t: t}
}

func (m *machine) try(c *replicapb.Command) error {
	m.log = append(m.log, c)
	_, err := m.Apply(uint64(len(m.log)), proto.CloneOf(c))
	return err
}

func (m *machine) do(c *replicapb.Command) {
	m.t.Helper()
	jobtest.Check(m.t, m.try(c))
}

func view[T any](m *machine, read func(tx *Tx) T) (value T) {
	jobtest.Check(m.t, m.View(func(tx *Tx) { value = read(tx) }))
	return value
}

func (m *machine) job(id string) *replicapb.Job {
	return view(m, func(tx *Tx) *replicapb.Job { return tx.Job(id) })
}

const budget = 1000

// submit adds a job whose segments will have 10 rounds each.
func (m *machine) submit(id string, rounds, window uint32) {
	spec, err := proto.Marshal(&assayv1.JobSpec{
		Length: &assayv1.JobSpec_Rounds{Rounds: rounds}, HealWindow: &window, AuditRate: new(0.1),
	})
	jobtest.Check(m.t, err)
	submit := &replicapb.Submit{JobId: id, Spec: spec, Budget: budget}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Submit{Submit: submit}})
}

// unchecked returns a share that pays for a task which nobody recomputed.
func unchecked(peer string, pay uint64) *replicapb.Share {
	return &replicapb.Share{Peer: peer, Pay: pay, Tasks: 1, Unaudited: 1}
}

// checked returns a share that pays for a task which a coordinator recomputed.
func checked(peer string, pay uint64) *replicapb.Share {
	return &replicapb.Share{Peer: peer, Pay: pay, Tasks: 1}
}

func (m *machine) nextSeal(id string, shares ...*replicapb.Share) *replicapb.Command {
	job := m.job(id)
	first := job.GetStatus().GetSealedRound()
	seal := &replicapb.Seal{JobId: id, After: job.GetSegments(), Segment: &replicapb.Segment{
		FirstRound: first, EndRound: first + 10, Rewinds: job.GetStatus().GetRewinds(),
		Shares: shares, Checkpoint: []byte("blob"),
	}}
	if first+10 == job.GetStatus().GetRounds() {
		seal.Outcome = &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_SUCCEEDED}
	}
	return &replicapb.Command{Kind: &replicapb.Command_Seal{Seal: seal}}
}

func (m *machine) seal(id string, shares ...*replicapb.Share) {
	m.t.Helper()
	m.do(m.nextSeal(id, shares...))
}

func (m *machine) convict(peer string, touched ...string) {
	m.do(&replicapb.Command{Kind: &replicapb.Command_Convict{Convict: &replicapb.Convict{
		Peer: peer, Evidence: &assayv1.Evidence{TrueHash: []byte("hash")}, TouchedJobs: touched,
	}}})
}

type balances map[string]uint64

func (m *machine) balances() balances {
	m.t.Helper()
	return view(m, func(tx *Tx) balances {
		if _, problems := tx.Book.Check(); problems != nil {
			m.t.Errorf("the books: %v", problems)
		}
		all := balances{}
		for account, amount := range tx.Book.Balances() {
			all[string(account)] = amount
		}
		delete(all, "outside")
		return all
	})
}

func (m *machine) wantBalances(want balances) {
	m.t.Helper()
	if got := m.balances(); !maps.Equal(got, want) {
		m.t.Errorf("balances\ngot  %v\nwant %v", got, want)
	}
}

func (m *machine) wantJob(id string, sealedRound, rewinds uint32, suspect uint64) {
	m.t.Helper()
	s := m.job(id).GetStatus()
	if s.GetSealedRound() != sealedRound || s.GetRewinds() != rewinds || s.GetSuspectTasks() != suspect {
		m.t.Errorf("job %s is at round %d with %d rewinds and %d suspect tasks, want %d, %d and %d",
			id, s.GetSealedRound(), s.GetRewinds(), s.GetSuspectTasks(), sealedRound, rewinds, suspect)
	}
}

func TestPayVestsBehindTheWindow(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 40, 15)
	for _, want := range []balances{
		{"escrow/j": 990, "pending/a/j": 10},
		{"escrow/j": 980, "pending/a/j": 20},
		{"escrow/j": 970, "pending/a/j": 20, "earned/a": 10},
		{"owner": 960, "earned/a": 40},
	} {
		m.seal("j", unchecked("a", 10))
		m.wantBalances(want)
	}
}

func TestAConvictionRewindsEveryJobToTheFirstUncheckedTask(t *testing.T) {
	m := newMachine(t)
	for _, id := range []string{"touched", "audited", "unsealed", "apart"} {
		m.submit(id, 100, 500)
		m.seal(id, unchecked("a", 1))
	}
	m.seal("touched", checked("cheat", 1))
	m.seal("touched", unchecked("cheat", 1))
	m.seal("touched", unchecked("a", 1))
	m.seal("audited", checked("cheat", 1))
	m.submit("ended", 10, 500)
	m.seal("ended", unchecked("cheat", 1))
	stale := m.nextSeal("unsealed", unchecked("a", 1))

	m.convict("cheat", "unsealed")
	m.convict("cheat", "unsealed") // as after a lost reply
	m.wantJob("touched", 20, 1, 0)
	m.wantJob("audited", 20, 0, 0)
	m.wantJob("unsealed", 10, 1, 0)
	m.wantJob("apart", 10, 0, 0)
	m.wantJob("ended", 10, 0, 1)

	before := m.balances()
	for _, late := range []*replicapb.Command{stale, m.nextSeal("apart", unchecked("cheat", 1)), m.nextSeal("ended")} {
		if err := m.try(late); !errors.Is(err, ErrStale) {
			t.Errorf("%v: got %v", late, err)
		}
	}
	m.wantBalances(before)
}

func TestARewindStopsAtTheHealWindow(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 100, 20)
	for range 5 {
		m.seal("j", unchecked("a", 1), unchecked("b", 1))
	}
	m.convict("a")
	m.wantJob("j", 30, 1, 3)
	// The window stands where the highest round ever sealed put it.
	m.convict("b", "j")
	m.wantJob("j", 30, 2, 6)
}

func TestAVerifiersWordSavesNoCheatsWork(t *testing.T) {
	for _, order := range [][2]string{{"cheat", "verifier"}, {"verifier", "cheat"}} {
		m := newMachine(t)
		for id, rounds := range map[string]uint32{"running": 100, "ended": 10} {
			m.submit(id, rounds, 500)
			vouched := &replicapb.Share{Peer: "cheat", Tasks: 2, Vouched: map[string]uint32{"verifier": 2}}
			m.seal(id, vouched, &replicapb.Share{Peer: "verifier", Verified: 2})
		}
		m.convict(order[0])
		if order[0] == "verifier" {
			m.wantJob("ended", 10, 0, 2)
			m.wantJob("running", 10, 0, 2)
		} else {
			m.wantJob("ended", 10, 0, 0)
			m.wantJob("running", 0, 1, 0)
		}
		m.convict(order[1])
		m.wantJob("running", 0, 1, 0)
		m.wantJob("ended", 10, 0, 2)
	}
}

func TestABondCompensatesProRataAndNeverBeyondTheLoss(t *testing.T) {
	for bond, want := range map[uint64]balances{
		8:   {"earned/a": 6 + 40, "earned/b": 2, "owner": 952},
		7:   {"earned/a": 5 + 40, "earned/b": 1, "owner": 953, "forfeited/cheat": 1},
		100: {"earned/a": 30 + 40, "earned/b": 10, "owner": 860, "forfeited/cheat": 60},
	} {
		m := newMachine(t)
		m.submit("j", 30, 500)
		m.seal("j", checked("cheat", bond))
		m.seal("j", unchecked("a", 30), unchecked("b", 10), unchecked("cheat", 5))
		m.convict("cheat")
		m.seal("j", unchecked("a", 20))
		m.seal("j", unchecked("a", 20))
		m.wantBalances(want)
	}
}

func TestASealBeyondTheBudgetChangesNothing(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 30, 500)
	if err := m.try(m.nextSeal("j", unchecked("a", 1), unchecked("b", budget))); !errors.Is(err, ErrLimit) {
		t.Errorf("got %v", err)
	}
	m.wantJob("j", 0, 0, 0)
	m.wantBalances(balances{"escrow/j": budget})
}

func TestCheckpointsAreThinnedBehindTheWindow(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 800, 25)
	for range 50 {
		m.seal("j")
	}
	kept := view(m, func(tx *Tx) (rounds []uint32) {
		for position := range uint32(50) {
			if s := tx.Segment(tx.Job("j"), position); s.GetCheckpoint() != nil {
				rounds = append(rounds, s.GetEndRound())
			}
		}
		return rounds
	})
	if got, want := fmt.Sprint(kept), "[100 200 300 400 470 480 490 500]"; got != want {
		t.Errorf("kept %s, want %s", got, want)
	}
}

func TestReplayingTheLogPaysNothingTwice(t *testing.T) {
	m := newMachine(t)
	m.submit("j", 30, 500)
	m.seal("j", unchecked("a", 10), unchecked("cheat", 10))
	snapshot, err := m.Snapshot()
	jobtest.Check(t, err)
	m.convict("cheat")
	m.seal("j", unchecked("a", 20))
	var saved bytes.Buffer
	jobtest.Check(t, snapshot.Save(&saved))
	snapshot.Release()

	// One replica restarts with its own state, and the other starts from the snapshot alone.
	want, job := m.balances(), m.job("j")
	for _, replica := range []*machine{m, newMachine(t)} {
		jobtest.Check(t, replica.Restore(bytes.NewReader(saved.Bytes())))
		for i, c := range m.log {
			_, err := replica.Apply(uint64(i+1), c)
			jobtest.Check(t, err)
		}
		replica.wantBalances(want)
		if !proto.Equal(replica.job("j"), job) {
			t.Errorf("got  %v\nwant %v", replica.job("j"), job)
		}
	}
}

func TestAnUnknownCommandIsNotSkipped(t *testing.T) {
	err := newMachine(t).try(&replicapb.Command{})
	if _, rejected := errors.AsType[*Rejection](err); err == nil || rejected {
		t.Errorf("got %v", err)
	}
}
