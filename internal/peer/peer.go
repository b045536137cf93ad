// Package peer is what a worker and a verifier share: a key, finding the leader and
// finding it again, the cache of shards, and running a task.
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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// KeyFile is the name of the key within a peer's data directory.
	KeyFile = "key.pem"
	// cacheBytes is what the cache of shards is cut back to whenever a job ends.
	cacheBytes = 8 << 30
)

// Config has the fields of worker.Config and verifier.Config, which explain them.
type Config struct {
	Coordinators []string
	DataDir      string
	Threads      int
	Logger       *slog.Logger
}

// Work is one task, ready to compute.
type Work struct {
	Job     *jobspec.Brief
	Task    training.Task
	ID      blob.Hash // the task's
	Weights []float32
	Engine  *kernel.Engine
	Fetch   dataset.Fetch

	executor *training.Executor
	spare    training.Update
}

// A Compute returns the update that a peer will sign.
type Compute func(ctx context.Context, w *Work) (training.Update, error)

// Honest is the Compute that gives the right update.
func Honest(_ context.Context, w *Work) (training.Update, error) {
	return w.executor.Run(w.Weights, w.Task, w.spare)
}

type peer struct {
	role     assayv1.Role
	compute  Compute
	key      *identity.Key
	engine   *kernel.Engine
	hardware string
	shards   *blob.Store
	cluster  *client.Cluster
	log      *slog.Logger
	said     string // the last status logged
}

// Run takes tasks until ctx ends, and then returns nil. It returns an error if it is
// turned away for good.
func Run(ctx context.Context, c Config, role assayv1.Role, compute Compute) (err error) {
	p := &peer{role: role, compute: compute, log: cmp.Or(c.Logger, slog.Default())}
	threads := cmp.Or(c.Threads, runtime.GOMAXPROCS(0))
	if p.engine, err = kernel.Detect(threads); err != nil {
		return usage.Wrap(err)
	}
	if err := training.SelfTest(p.engine); err != nil {
		return err
	}
	p.hardware = fmt.Sprintf("%s %s x%d", runtime.GOARCH, p.engine.Path(), threads)
	if p.cluster, err = client.New(c.Coordinators); err != nil {
		return usage.Wrap(err)
	}
	defer p.cluster.Close()
	release, err := disk.Claim(c.DataDir, "peer 1")
	if err != nil {
		return err
	}
	defer release()
	if p.key, err = identity.LoadKey(filepath.Join(c.DataDir, KeyFile)); err != nil {
		return err
	}
	if p.shards, err = blob.OpenCache(filepath.Join(c.DataDir, "shards")); err != nil {
		return err
	}
	p.log.Info("started", "id", p.key.Public().ID(), "hardware", p.hardware)
	return p.stayConnected(ctx)
}

func (p *peer) stayConnected(ctx context.Context) error {
	// The first retries are quick, since a failover holds up every job.
	const leastWait, mostWait = 50 * time.Millisecond, 500 * time.Millisecond
	for wait := leastWait; ; wait = min(wait+wait/8, mostWait) {
		route, err := p.cluster.FindLeader(ctx)
		if err == nil {
			began := time.Now()
			if err = p.converse(ctx, route); time.Since(began) > mostWait {
				wait = leastWait
			}
		}
		s := status.Convert(err)
		switch {
		case ctx.Err() != nil:
			return nil
		case s.Code() == codes.PermissionDenied, s.Code() == codes.AlreadyExists, s.Code() == codes.FailedPrecondition:
			return errors.New(s.Message())
		}
		p.say("not connected, and trying again: " + s.Message())
		_ = pause.For(ctx, wait/2+rand.N(wait)) // the next turn sees ctx end
	}
}

// say logs the peer's status when it changes.
func (p *peer) say(status string) {
	if status != p.said {
		p.said = status
		p.log.Info(status)
	}
}
