// Package outlook estimates what a machine would earn as a worker, from the machine's speed and a cluster's market.
// The estimate is only shown to the machine's owner, and decides nobody's pay.
package outlook

import (
	"fmt"
	"math"
	"time"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	day = 24 * time.Hour
	// pricedOperations is the number of operations that a price is for.
	pricedOperations = 1e12
)

// A Machine describes the machine whose earnings are estimated.
type Machine struct {
	// OperationsPerSecond is the machine's speed, or 0 if that has not been measured.
	OperationsPerSecond float64
	// MeasuredOn names what the speed was measured on, such as "its own tasks".
	MeasuredOn string
	// Invited is set if the machine may take the jobs that are only for invited workers.
	Invited bool
	// Joined is set if the machine is among the cluster's connected workers already.
	Joined bool
}

// Work sums up the training tasks that some jobs have left. The comments of assayv1.WaitingWork explain the fields.
type Work struct {
	Jobs       uint32  `json:"jobs"`
	Slots      uint64  `json:"slots"`
	Operations float64 `json:"operations"`
	Pay        uint64  `json:"pay,string"`
}

func (w *Work) add(more *assayv1.WaitingWork) {
	w.Jobs += more.GetJobs()
	w.Slots += more.GetSlots()
	w.Operations += more.GetOperations()
	w.Pay += min(more.GetPay(), math.MaxUint64-w.Pay)
}

// An Outlook is a cluster's market as one machine meets it. All amounts are piconero.
type Outlook struct {
	// Price is what new jobs pay for 10^12 operations.
	Price     uint64 `json:"price,string"`
	PlayMoney bool   `json:"play_money"`
	MinStake  uint64 `json:"min_stake,string"`
	// NeedsInvitation is set if the cluster would not admit the machine.
	NeedsInvitation bool `json:"needs_invitation"`
	// ProbationTasks is the length of the probation that the machine would begin by joining.
	ProbationTasks uint32 `json:"probation_tasks"`
	// Workers counts the connected workers.
	Workers uint32 `json:"workers"`
	// Open is the waiting work that the machine may take, and Closed is the rest.
	Open   Work `json:"open_work"`
	Closed Work `json:"closed_work"`
	// Estimate is nil if the machine's speed has not been measured.
	Estimate *Estimate `json:"estimate"`
}

// An Estimate says what a machine would earn.
type Estimate struct {
	OperationsPerSecond float64 `json:"operations_per_second"`
	// BusyDay is the pay for a day in which the machine never waits.
	BusyDay uint64 `json:"busy_day,string"`
	// NextDay is the machine's share of the open work, as far as the machine can compute that in a day.
	NextDay uint64 `json:"next_day,string"`
	// Assumptions says in whole sentences what the amounts rest on.
	Assumptions []string `json:"assumptions"`
}

// New returns the outlook of a machine on a cluster with the given market.
func New(market *assayv1.GetMarketResponse, m Machine) Outlook {
	o := Outlook{
		Price: market.GetPrice(), PlayMoney: market.GetPlayMoney(), MinStake: market.GetMinStake(),
		Workers: market.GetWorkers(), NeedsInvitation: market.GetInviteOnly() && !m.Invited && !m.Joined,
	}
	switch {
	case m.Invited:
		o.Open.add(market.GetForAnyone())
		o.Open.add(market.GetForInvited())
	case o.NeedsInvitation:
		o.Closed.add(market.GetForAnyone())
		o.Closed.add(market.GetForInvited())
	default:
		o.Open.add(market.GetForAnyone())
		o.Closed.add(market.GetForInvited())
		if !m.Joined {
			o.ProbationTasks = market.GetProbationTasks()
		}
	}
	if m.OperationsPerSecond > 0 {
		o.Estimate = o.estimate(m)
	}
	return o
}

// estimate works out a machine's earnings from the rest of its outlook.
func (o Outlook) estimate(m Machine) *Estimate {
	sharers := uint64(o.Workers)
	if !m.Joined || sharers == 0 {
		sharers++
	}
	operations, share := m.OperationsPerSecond*day.Seconds(), o.Open.Pay/sharers
	if shareOperations := o.Open.Operations / float64(sharers); shareOperations > operations {
		share = uint64(float64(share) * operations / shareOperations)
	}
	return &Estimate{
		OperationsPerSecond: m.OperationsPerSecond,
		BusyDay:             uint64(min(operations/pricedOperations*float64(o.Price), math.MaxInt64)),
		NextDay:             share,
		Assumptions: []string{
			fmt.Sprintf("The machine is as fast on every job as on %s, and takes every open job.", m.MeasuredOn),
			"Small tasks earn far less in a day than large ones, since each task has a fixed cost.",
			"A busy day is paid at the price for new jobs, with no wait for tasks, other workers or the network.",
			"In the next day no job is added, and the machine shares the open work evenly with the connected workers.",
			"Electricity and the fees of payouts are not taken off.",
		},
	}
}
