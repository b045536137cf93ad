// Package peer has the code that workers and verifiers share: the peer's key and its registration, reconnecting to the
// leader, the caches of shards and bases, and running tasks. A relay shares the key and the reconnecting.
//
// A peer only dials out, and keeps no training state. It signs nothing before it has checked every input against a hash
// that came straight from a coordinator.
package peer

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Work is one task together with all the inputs that are needed to compute it. A machine reuses one Work for all of a
// job's tasks.
type Work struct {
	Job     *jobspec.Brief
	Task    training.Task
	ID      blob.Hash // the id of Task
	Weights []float32
	Engine  *kernel.Engine
	Fetch   dataset.Fetch
	// Base returns the base of the job's pretrained model.
	Base func() (*graph.Base, error)

	executor    *training.Executor
	weightsHash blob.Hash
	// latest and older are the buffers of the machine's last two updates for the job.
	latest, older updateBuffer
}

// An updateBuffer is the memory of an update, which the next task may overwrite once the update has been sent.
type updateBuffer struct {
	update training.Update
	loan   *chunk.Loan // nil if the update was never given to the stream
}

// inFlight reports whether the stream may still be reading the buffer.
func (b updateBuffer) inFlight() bool { return b.loan != nil && !b.loan.Returned() }

// A Compute returns the update that a peer will sign for a task. Tests and fire drills pass dishonest ones to Run.
type Compute func(ctx context.Context, w *Work) (training.Update, error)

// Honest is the Compute that returns a task's correct update.
func Honest(ctx context.Context, w *Work) (training.Update, error) {
	w.executor.Interrupt = ctx.Err
	return w.executor.RunNamed(w.weightsHash, w.Weights, w.Task, w.latest.update)
}

// A peer is the state of a worker or a verifier that outlasts its sessions with the leader.
type peer struct {
	*Link
	role     assayv1.Role
	compute  Compute
	machines []training.Machine
	hardware string // describes the machines for people
	shards   *shardCache
	bases    *basecache.Cache
	log      *slog.Logger
	relay    relayClient
	governor gpu.Governor
	market   marketWatch
}

// Run runs a worker or a verifier until ctx ends. The peer then finishes or hands back its assignments, and Run returns
// nil. Run returns an error if the cluster turns the peer away for good, or a GPU breaks.
func Run(ctx context.Context, c Config, role assayv1.Role, compute Compute) error {
	link, err := Open(c)
	if err != nil {
		return err
	}
	defer link.Close()
	c = link.config // with the defaults filled in
	p := &peer{Link: link, role: role, compute: compute, log: c.Logger}
	if err := p.prepareMachines(); err != nil {
		return err
	}
	p.shards, err = openShardCache(filepath.Join(c.DataDir, "shards"), int64(c.CacheMiB)<<20)
	if err != nil {
		return err
	}
	p.bases, err = basecache.Open(filepath.Join(c.DataDir, "bases"), int64(c.BaseCacheMiB)<<20)
	if err != nil {
		return err
	}
	p.relay.udp = c.RelayUDP
	if err := p.relay.dial(ctx, c.Relay, p.log); err != nil {
		return err
	}
	defer p.relay.close()
	stopPage, err := p.servePage()
	if err != nil {
		return err
	}
	defer p.market.close()
	defer stopPage()
	stopMetrics, err := p.ServeMetrics()
	if err != nil {
		return err
	}
	defer stopMetrics()
	p.log.Info("started", "id", p.ID(), "hardware", p.hardware)
	watchCtx, stopWatching := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { p.watchStanding(watchCtx) })
	defer watching.Wait()
	defer stopWatching()

	ended := make(chan error, 1)
	go func() { ended <- p.StayConnected(ctx, role, p.runSession) }()
	select {
	case err = <-ended:
		if err != nil {
			p.showStop(ctx, err)
		}
	case <-ctx.Done():
		// A kernel cannot be interrupted. Once its task has been handed back, Run returns without waiting for it.
		select {
		case err = <-ended:
		case <-time.After(c.Grace + 2*goodbyeTimeout):
		}
	}
	return err
}

// prepareMachines sets up one machine for each of the peer's GPUs, or one for its CPU. It returns an error if the
// owner's limits cannot be enforced, or a machine fails its self-test.
func (p *peer) prepareMachines() error {
	engine, err := kernel.Detect(p.config.Threads)
	if err != nil {
		return usererr.Wrap(err)
	}
	p.machines = p.devices.Machines(training.CPU(engine))
	p.hardware = fmt.Sprintf("%s %s x%d", runtime.GOARCH, engine.Path(), p.config.Threads)
	for _, r := range p.devices.Read() {
		p.hardware += ", " + r.Model
	}
	p.governor.Config = p.config.CUDA
	if err := gpu.Enforceable(p.config.CUDA, p.devices.Read()); err != nil {
		return err
	}
	for _, m := range p.machines {
		if err := training.SelfTest(m); err != nil {
			return err
		}
	}
	return nil
}
