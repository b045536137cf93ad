// Package peer is what a worker and a verifier share: a key and its registration, finding the
// leader and finding it again, the cache of shards, and running a task. A relay shares the
// first two.
//
// A peer only dials out, and keeps no training state. It signs nothing before it has
// checked every input against a hash that came straight from a coordinator.
package peer

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/chunk"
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
func Honest(ctx context.Context, w *Work) (training.Update, error) {
	w.executor.Interrupt = ctx.Err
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
	relay    relay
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
	if err := p.relay.dial(ctx, c.Relay, p.log); err != nil {
		return err
	}
	defer p.relay.close()
	for _, serve := range []func() (func(), error){p.showPage, func() (func(), error) { return p.Monitor() }} {
		stop, err := serve()
		if err != nil {
			return err
		}
		defer stop()
	}
	p.log.Info("started", "id", p.ID(), "hardware", p.hardware)

	ended := make(chan error, 1)
	go func() { ended <- p.Attend(ctx, role, p.converse) }()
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
		return usererr.Wrap(err)
	}
	p.machines, p.hardware = p.devices.Machines(training.CPU(engine)), fmt.Sprintf("%s %s x%d", runtime.GOARCH, engine.Path(), p.config.Threads)
	for _, r := range p.devices.Read() {
		p.hardware += ", " + r.Model
	}
	p.governor.Config = p.config.CUDA
	err = gpu.Enforceable(p.config.CUDA, p.devices.Read())
	for i := 0; i < len(p.machines) && err == nil; i++ {
		err = training.SelfTest(p.machines[i])
	}
	return err
}
