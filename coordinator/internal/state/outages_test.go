package state

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

const tenYears = 10 * 366 * 24 * time.Hour

// A calendar gives the commands of a machine their times.
type calendar struct {
	*machine
	now time.Time
}

func newCalendar(m *machine) *calendar {
	c := &calendar{machine: m, now: time.Unix(1e9, 0)}
	raise := &replicapb.RaiseVersion{Version: Version}
	c.commit(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	return c
}

func (c *calendar) commit(command *replicapb.Command) {
	c.t.Helper()
	command.Time = timestamppb.New(c.now)
	c.do(command)
}

// serve lets time pass under a leader.
func (c *calendar) serve(length time.Duration) {
	for range length / TickInterval {
		c.now = c.now.Add(TickInterval)
		c.commit(&replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}})
	}
}

// stayDown lets time pass with no leader, until a new one takes over.
func (c *calendar) stayDown(length time.Duration) {
	c.now = c.now.Add(length)
	c.commit(&replicapb.Command{Kind: &replicapb.Command_Found{Found: &replicapb.Found{ClusterId: "test"}}})
}

func (c *calendar) wantServed(since time.Time, want time.Duration) {
	c.t.Helper()
	got := view(c.machine, func(tx *Tx) time.Duration { return tx.Served(since, c.now) })
	if got != want {
		c.t.Errorf("the cluster has served for %v, want %v", got, want)
	}
}

func TestDeadlinesCountOnlyTheTimeInWhichTheClusterServed(t *testing.T) {
	c := newCalendar(newMachine(t))
	c.serve(10 * time.Minute)
	paused := c.now
	c.serve(20 * time.Minute)
	c.stayDown(tenYears)
	c.wantServed(paused, 20*time.Minute)

	c.serve(5 * time.Minute)
	c.stayDown(30 * time.Second)
	afterFailover := c.now
	c.serve(5 * time.Minute)
	c.wantServed(paused, 30*time.Minute)
	c.wantServed(afterFailover, 5*time.Minute)

	// A leader whose machine was suspended reads its deadlines before it has committed anything.
	c.now = c.now.Add(48 * time.Hour)
	c.wantServed(paused, 30*time.Minute)
}

func TestTheTimeBeforeAnUpgradeCountsTowardNoDeadline(t *testing.T) {
	m, paused := newMachine(t), time.Unix(1, 0)
	if served := view(m, func(tx *Tx) time.Duration { return tx.Served(paused, paused.Add(tenYears)) }); served != 0 {
		t.Errorf("a cluster of version 1 has served for %v", served)
	}
	c := newCalendar(m)
	c.serve(3 * time.Minute)
	c.wantServed(paused, 3*time.Minute)
}

func TestAnOutageProlongsUnbonding(t *testing.T) {
	m := newBank(t, 2)
	jobtest.Check(t, m.deposit(Stake("w"), 50))
	c := newCalendar(m)
	unstake := &replicapb.Unstake{Peer: "w", UnbondTime: timestamppb.New(c.now.Add(10 * time.Minute))}
	c.commit(&replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: unstake}})
	unbonded := func() bool { return view(m, func(tx *Tx) bool { return len(tx.Unbonded(c.now)) > 0 }) }

	c.serve(4 * time.Minute)
	c.stayDown(tenYears)
	c.serve(5 * time.Minute)
	if unbonded() {
		t.Error("the stake is free after 9 of its 10 minutes")
	}
	c.serve(time.Minute)
	if !unbonded() {
		t.Error("the stake is not free after its 10 minutes")
	}
}

func TestDeadlinesGoOnOnceAWrongClockIsSetRight(t *testing.T) {
	for _, wrongBy := range []time.Duration{8 * time.Hour, tenYears, -tenYears} {
		m := newBank(t, 2)
		jobtest.Check(t, m.deposit(Stake("w"), 50))
		c := newCalendar(m)
		paused := c.now
		unstake := &replicapb.Unstake{Peer: "w", UnbondTime: timestamppb.New(c.now.Add(10 * time.Minute))}
		c.commit(&replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: unstake}})
		unbonded := func() bool { return view(m, func(tx *Tx) bool { return len(tx.Unbonded(c.now)) > 0 }) }

		c.stayDown(wrongBy)
		c.serve(4 * time.Minute)
		c.stayDown(-wrongBy)
		c.serve(5 * time.Minute)
		c.wantServed(paused, 5*time.Minute)
		if unbonded() {
			t.Errorf("with a clock that was off by %v, the stake is free after 9 of its 10 minutes", wrongBy)
		}
		c.serve(time.Minute)
		if !unbonded() {
			t.Errorf("with a clock that was off by %v, the stake is not free after its 10 minutes", wrongBy)
		}
	}
}

func TestARequestCanBeRetriedAfterALongOutage(t *testing.T) {
	c := newCalendar(newMachine(t))
	request := func(id, content string) error {
		return c.try(&replicapb.Command{
			Time: timestamppb.New(c.now), RequestId: id, RequestDigest: []byte(content),
			Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)},
		})
	}
	jobtest.Check(t, request("first", "content"))
	c.stayDown(tenYears)
	jobtest.Check(t, request("second", "content")) // a new answer makes the state forget old ones
	if err := request("first", "other content"); !errors.Is(err, ErrConflict) {
		t.Errorf("the first request was forgotten: %v", err)
	}
}
