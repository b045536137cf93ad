package peer

import (
	"context"
	"sync"
	"time"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/outlook"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// marketLife is how long a worker shows the leader's last description of the market, and marketPatience is how long
	// it waits for a new one.
	marketLife, marketPatience = 5 * time.Second, time.Second
	// sampleMiB is the least limit on memory under which a worker times itself on a sample.
	sampleMiB = 256
)

// A marketWatch holds what a worker knows of the cluster's market. It is filled only when the owner looks.
type marketWatch struct {
	mu      sync.Mutex
	latest  *assayv1.GetMarketResponse
	askedAt time.Time
	// sampled is set once the worker has timed itself on a sample, or may no longer do so.
	sampled     bool
	sampleSpeed float64
	// computing is held for reading by each task, and for writing while the worker times itself.
	computing sync.RWMutex
}

// close waits for a measurement that is under way, and lets no other begin.
func (w *marketWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sampled = true
}

// outlook returns what a worker can expect to earn. It returns nil for a verifier, and while the leader gives no
// description of the market.
func (p *peer) outlook(ctx context.Context) *outlook.Outlook {
	state, standing := p.status.connection(), p.status.lastStanding()
	if p.role != assayv1.Role_ROLE_WORKER || !state.connected() || !standing.known {
		return nil
	}
	w := &p.market
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.askedAt) > marketLife {
		ctx, cancel := context.WithTimeout(ctx, marketPatience)
		defer cancel()
		var err error
		w.latest, err = assayv1.NewMarketServiceClient(state.route.Conn).GetMarket(ctx, new(assayv1.GetMarketRequest))
		w.askedAt = time.Now()
		if err != nil {
			p.log.Debug("cannot read the market", "error", err)
		}
	}
	if w.latest == nil {
		return nil
	}
	m := outlook.Machine{Invited: standing.invited, Joined: true}
	if stats := p.status.stats(); stats.computeTime > 0 {
		m.OperationsPerSecond, m.MeasuredOn = stats.operations/stats.computeTime.Seconds(), "its tasks so far"
	} else {
		m.OperationsPerSecond, m.MeasuredOn = p.sampleSpeed(ctx, state), outlook.Sample
	}
	m.OperationsPerSecond *= float64(len(p.machines))
	return new(outlook.New(w.latest, m))
}

// sampleSpeed returns the speed of the worker's first machine on a sample, which it measures once. It returns 0 if a
// task or one of the owner's limits is in the way. The caller holds the lock of the peer's marketWatch.
func (p *peer) sampleSpeed(ctx context.Context, state connectionState) float64 {
	w := &p.market
	limited := state.activity == assayv1.PeerActivity_PEER_ACTIVITY_PAUSED ||
		p.config.MemoryMiB > 0 && p.config.MemoryMiB < sampleMiB
	if w.sampled || limited || !w.computing.TryLock() {
		return w.sampleSpeed
	}
	defer w.computing.Unlock()
	speed, err := outlook.Speed(ctx, p.machines[0])
	if ctx.Err() != nil {
		return 0
	} else if err != nil {
		p.log.Warn("cannot measure this machine's speed", "error", err)
	}
	w.sampled, w.sampleSpeed = true, speed
	return speed
}

// timedCompute computes a task, and counts it toward the peer's speed.
func (p *peer) timedCompute(ctx context.Context, w *Work) (update training.Update, err error) {
	p.market.computing.RLock()
	defer p.market.computing.RUnlock()
	began := time.Now()
	update, err = p.compute(ctx, w)
	if err == nil {
		p.status.recordSpeed(w.Job.Operations(w.Task), time.Since(began))
	}
	return update, err
}

// recordSpeed counts the operations of a task that the peer has computed, and the time that they took.
func (t *statusTracker) recordSpeed(operations uint64, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tasks.operations += float64(operations)
	t.tasks.computeTime += took
}
