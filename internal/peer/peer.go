// Package peer is what a worker and a verifier share: a key and its registration, finding the
// leader and finding it again, the cache of shards, and running a task.
//
// A peer only dials out, and keeps no training state. It signs nothing before it has
// checked every input against a hash that came straight from a coordinator.
package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/gpu"
	"github.com/assay/assay/internal/identity/pow"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Work is one task, ready to compute.
type Work struct {
	Job     *jobspec.Brief
	Task    training.Task
	ID      blob.Hash // the task's
	Weights []float32
	Engine  *kernel.Engine
	Fetch   dataset.Fetch

	executor *training.Executor
	// The memory of the last two updates, and what the stream still holds of it.
	spare, older    training.Update
	loan, olderLoan *chunk.Loan
}

// A Compute returns the update that a peer will sign.
type Compute func(ctx context.Context, w *Work) (training.Update, error)

// Honest is the Compute that gives the right update.
func Honest(_ context.Context, w *Work) (training.Update, error) {
	return w.executor.Run(w.Weights, w.Task, w.spare)
}

type peer struct {
	*Link
	role     assayv1.Role
	compute  Compute
	machines []training.Machine
	hardware string
	shards   *cache
	log      *slog.Logger
	said     string // the last status logged
	governor gpu.Governor
}

// Run takes tasks until ctx ends. It then finishes or hands back what it holds, and returns nil.
// It returns an error if it is turned away for good, or a GPU breaks.
func Run(ctx context.Context, c Config, role assayv1.Role, compute Compute) (err error) {
	p := &peer{role: role, compute: compute}
	if p.Link, err = Open(c); err != nil {
		return err
	}
	defer p.Close()
	c, p.log = p.config, p.config.Logger
	if err := p.prepareMachines(); err != nil {
		return err
	}
	if p.shards, err = openCache(filepath.Join(c.DataDir, "shards"), int64(c.CacheMiB)<<20); err != nil {
		return err
	}
	p.log.Info("started", "id", p.ID(), "hardware", p.hardware)

	ended := make(chan error, 1)
	go func() { ended <- p.stayConnected(ctx) }()
	select {
	case err = <-ended:
	case <-ctx.Done():
		// A kernel cannot be interrupted. Once its task has been handed back, it is left to run out.
		select {
		case err = <-ended:
		case <-time.After(c.Grace + 2*farewellTime):
		}
	}
	return err
}

func (p *peer) prepareMachines() error {
	engine, err := kernel.Detect(p.config.Threads)
	if err != nil {
		return usage.Wrap(err)
	}
	p.machines, p.hardware = p.devices.Machines(training.CPU(engine)), fmt.Sprintf("%s %s x%d", runtime.GOARCH, engine.Path(), p.config.Threads)
	for _, r := range p.devices.Read() {
		p.hardware += ", " + r.Model
	}
	p.governor.Config = p.config.CUDA
	err = p.config.CUDA.Enforceable(p.devices.Read())
	for i := 0; i < len(p.machines) && err == nil; i++ {
		err = training.SelfTest(p.machines[i])
	}
	return err
}

func (p *peer) stayConnected(ctx context.Context) error {
	// The first retries are quick, since a failover holds up every job.
	const leastWait, mostWait, fullWait = 50 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second
	// An invitation is used even by a key that is registered, since it lifts limits.
	register := p.invited()
	for wait := leastWait; ; wait = min(wait+wait/8, mostWait) {
		route, err := p.Cluster.FindLeader(ctx)
		if err == nil && register {
			err = p.register(ctx)
			register = err != nil
		}
		if err == nil {
			p.remember(route.Coordinators)
			began := time.Now()
			if err = p.converse(ctx, route); time.Since(began) > mostWait {
				wait = leastWait
			}
		}
		switch s := status.Convert(err); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, gpu.ErrDevice):
			return fmt.Errorf("%w; start again, or leave that card out of --cuda.dev-id", err)
		case s.Code() == codes.PermissionDenied, s.Code() == codes.AlreadyExists, s.Code() == codes.FailedPrecondition:
			return errors.New(s.Message())
		case s.Code() == codes.Unauthenticated:
			register = true
		case s.Code() == codes.ResourceExhausted:
			wait = cmp.Or(client.RetryDelay(err), fullWait)
			fallthrough
		default:
			p.say("not connected, and trying again: " + s.Message())
		}
		_ = pause.For(ctx, wait/2+rand.N(wait)) // the next turn sees ctx end
	}
}

func (p *peer) register(ctx context.Context) error {
	p.say("registering the key")
	sometimes := rate.Sometimes{Interval: 5 * time.Second}
	done, err := p.Register(ctx, p.role, func(progress pow.Progress) { sometimes.Do(func() { p.log.Info(progress.String()) }) })
	if err == nil {
		p.log.Info("the key " + done.String())
	}
	return err
}

// say logs the peer's status when it changes.
func (p *peer) say(status string) {
	if status != p.said {
		p.said = status
		p.log.Info(status)
	}
}
