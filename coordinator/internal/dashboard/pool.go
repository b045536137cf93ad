package dashboard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/limit"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// mostModels is how many models are loaded at once, and an account may be running modelsPerAccount of them. That is
	// enough for a result beside its base, and leaves a model to others.
	mostModels, modelsPerAccount = 3, 2
	// idleTime is how long a model stays loaded after its last request.
	idleTime = time.Minute
	// hourlyTime is how long an account, other than an admin's, may load and run models in an hour.
	hourlyTime = 15 * time.Minute
)

// An allowance holds, for each account that has run models lately, the time at which it has its whole hourlyTime again.
type allowance map[string]time.Time

// wait returns how long an account must wait before it may run a model, which is 0 or less if it need not wait.
func (a allowance) wait(account string, now time.Time) time.Duration {
	return a[account].Sub(now.Add(time.Hour))
}

// charge counts the time for which an account has just run a model.
func (a allowance) charge(account string, used time.Duration, now time.Time) {
	maps.DeleteFunc(a, func(_ string, whole time.Time) bool { return whole.Before(now) })
	whole, known := a[account]
	if !known {
		whole = now
	}
	a[account] = whole.Add(used * (time.Hour / hourlyTime))
}

// A modelPool gives accounts turns at running models, and keeps the models that were used last loaded. It is safe for
// concurrent use.
type modelPool struct {
	turns     *semaphore.Weighted
	byAccount limit.Count

	mu      sync.Mutex
	idle    []*idleModel // the longest idle first
	running int
	spent   allowance
	closed  bool
}

// An idleModel is one spell in which a model is loaded and unused.
type idleModel struct{ *loadedModel }

// newModelPool returns a pool that keeps no idle model once ctx has ended.
func newModelPool(ctx context.Context) *modelPool {
	p := &modelPool{turns: semaphore.NewWeighted(mostModels), spent: allowance{}}
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.closeIdle()
	})
	return p
}

// take waits for an account's turn, and returns the model with this key if it is loaded and idle, or else nil. The
// caller must pass the model that it has then used, or nil, to endTurn.
func (p *modelPool) take(ctx context.Context, account *assayv1.Account, key modelKey,
) (_ *loadedModel, endTurn func(*loadedModel), _ error) {
	release, err := p.awaitTurn(ctx, account.GetName())
	if err != nil {
		return nil, nil, err
	}
	began := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if left := p.spent.wait(account.GetName(), began); left > 0 {
		release()
		return nil, nil, status.Errorf(codes.ResourceExhausted, "an account may run models here for %.0f minutes an "+
			"hour; try again in %v, or use assay predict on your own machine",
			hourlyTime.Minutes(), left.Truncate(time.Second)+time.Second)
	}
	p.running++
	endTurn = func(used *loadedModel) {
		defer release()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.running--
		if !account.GetAdmin() {
			p.spent.charge(account.GetName(), time.Since(began), time.Now())
		}
		p.keep(used)
	}
	if i := slices.IndexFunc(p.idle, func(m *idleModel) bool { return m.key == key }); i >= 0 {
		return p.remove(i), endTurn, nil
	} else if len(p.idle)+p.running > mostModels {
		p.remove(0).close()
	}
	return nil, endTurn, nil
}

// awaitTurn waits until both the account and the pool may run one more model.
func (p *modelPool) awaitTurn(ctx context.Context, account string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, loadingTimeout)
	defer cancel()
	for err == nil {
		releaseOwn, ok := p.byAccount.Take(account, modelsPerAccount)
		if !ok {
			err = wait.For(ctx, 20*time.Millisecond)
		} else if err = p.turns.Acquire(ctx, 1); err != nil {
			releaseOwn()
		} else {
			return func() { p.turns.Release(1); releaseOwn() }, nil
		}
	}
	return nil, status.Error(codes.ResourceExhausted,
		"the coordinator is busy with other models; try again in a moment")
}

// keep leaves a model, which may be nil, loaded for idleTime if it can still run. The caller holds the lock.
func (p *modelPool) keep(model *loadedModel) {
	if model == nil {
		return
	} else if p.closed || model.child.Broken() {
		model.close()
		return
	}
	spell := &idleModel{model}
	p.idle = append(p.idle, spell)
	time.AfterFunc(idleTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, spell); i >= 0 {
			p.remove(i).close()
		}
	})
}

// remove takes an idle model out of the pool, and returns it. The caller holds the lock.
func (p *modelPool) remove(i int) *loadedModel {
	model := p.idle[i].loadedModel
	p.idle = slices.Delete(p.idle, i, i+1)
	return model
}

// closeIdle unloads all the idle models.
func (p *modelPool) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		p.remove(0).close()
	}
}
