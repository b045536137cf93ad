package outlook

import (
	"testing"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAnOutlookCountsOnlyTheWorkThatIsOpenToTheMachine(t *testing.T) {
	const speed = 1e12 / 86400 * 100 // a hundred priced units a day
	for _, c := range []struct {
		name                     string
		inviteOnly               bool
		machine                  Machine
		open, closed, busy, next uint64
		probation                uint32
	}{
		{"a stranger", false, Machine{}, 400, 8600, 700, 100, 500},
		{"a stranger that has joined", false, Machine{Joined: true}, 400, 8600, 700, 133, 0},
		{"an invited machine", true, Machine{Invited: true}, 9000, 0, 700, 1000, 0},
		{"a stranger that cannot join", true, Machine{}, 0, 9000, 700, 0, 0},
	} {
		c.machine.OperationsPerSecond = speed * (1 + 1e-9)
		o := New(&assayv1.GetMarketResponse{
			Price: 7, Workers: 3, ProbationTasks: 500, InviteOnly: c.inviteOnly,
			ForAnyone:  &assayv1.WaitingWork{Jobs: 1, Operations: 20e12, Pay: 400},
			ForInvited: &assayv1.WaitingWork{Jobs: 2, Operations: 880e12, Pay: 8600},
		}, c.machine)
		if o.Open.Pay != c.open || o.Closed.Pay != c.closed || o.ProbationTasks != c.probation ||
			o.Estimate.BusyDay != c.busy || o.Estimate.NextDay != c.next {
			t.Errorf("%s: %+v with %+v", c.name, o, o.Estimate)
		}
	}
}

func TestAnUnmeasuredMachineHasNoEstimate(t *testing.T) {
	if o := New(&assayv1.GetMarketResponse{Price: 7}, Machine{}); o.Estimate != nil {
		t.Errorf("%+v", o.Estimate)
	}
}
