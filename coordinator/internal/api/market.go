package api

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// marketLife is how long one description of the market is served. Anyone may ask for it, so the leader's cost must not
// grow with the number of callers.
const marketLife = 2 * time.Second

// marketService serves the RPC that tells a machine's owner what the cluster pays.
type marketService struct {
	assayv1.UnimplementedMarketServiceServer

	mu     sync.Mutex
	latest *assayv1.GetMarketResponse // never changed once it is set, since callers share it
	madeAt time.Time
}

// GetMarket returns the cluster's price and the sums of its waiting work.
func (s *marketService) GetMarket(
	ctx context.Context, _ *assayv1.GetMarketRequest,
) (*assayv1.GetMarketResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.madeAt) > marketLife {
		market, err := describeMarket(leaderOf(ctx))
		if err != nil {
			return nil, err
		}
		s.latest, s.madeAt = market, time.Now()
	}
	return s.latest, nil
}

// describeMarket reads the cluster's terms, and sums up its connected workers and its waiting work.
func describeMarket(l *leader.Leader) (*assayv1.GetMarketResponse, error) {
	inForce := l.Terms()
	m := &assayv1.GetMarketResponse{
		Price: inForce.GetPrice(), ForAnyone: new(assayv1.WaitingWork), ForInvited: new(assayv1.WaitingWork),
	}
	if l.Secured {
		m.InviteOnly, m.ProbationTasks = inForce.GetInviteOnly(), auditdraw.NewKeyTasks
	}
	for _, p := range l.Fleet.Peers(nil) {
		if p.GetRole() == assayv1.Role_ROLE_WORKER {
			m.Workers++
		}
	}
	err := l.Node.State.View(func(tx *state.Tx) {
		m.PlayMoney = tx.Treasury() == nil
		if !m.GetPlayMoney() {
			m.MinStake = inForce.GetMinStake()
		}
		for _, job := range tx.ActiveJobs() {
			spec, sum := job.GetStatus().GetSpec(), m.GetForAnyone()
			tasks, pay := pricing.WorkLeft(job, tx.Escrow(job))
			operations := float64(tasks) * float64(job.GetEffort().GetTrainingTask())
			if operations == 0 || job.GetCancelling() || job.GetStatus().GetPauseTime() != nil {
				continue
			} else if spec.GetWorkers() == jobspec.Invited {
				sum = m.GetForInvited()
			}
			sum.Jobs++
			sum.Slots += uint64(spec.GetSlots())
			sum.Operations += operations
			sum.Pay += min(pay, math.MaxUint64-sum.GetPay())
		}
	})
	blur(m.GetForAnyone())
	blur(m.GetForInvited())
	return m, err
}

// blur rounds the sums of some waiting work down to two significant digits.
func blur(w *assayv1.WaitingWork) {
	w.Pay = xmr.RoundDown(w.GetPay(), 2)
	unit := 1.0
	for w.GetOperations()/unit >= 100 {
		unit *= 10
	}
	w.Operations = math.Floor(w.GetOperations()/unit) * unit
}
