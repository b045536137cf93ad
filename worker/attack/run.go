package attack

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker"
	"github.com/assay/assay/worker/attack/internal/forge"
)

// The kinds that are more than a way to forge an update.
const (
	slow    = "slow"
	lie     = "lie"
	guess   = "guess"
	collude = "collude"
	silent  = "silent"
)

var verifierKinds = []string{lie, guess, collude, silent}

// Run is worker.Run, or verifier.Run, for one that misbehaves.
func Run(ctx context.Context, c worker.Config, a Attack) error {
	if a.Kind == collude && a.Ring == "" {
		return usererr.Errorf("collude needs the ring=DIR that its accomplices have")
	}
	if c.CUDA.Enabled {
		return usererr.Errorf("a fire drill runs on the CPU; leave out --cuda")
	}
	const jobsAtOnce = 8
	forgers, err := lru.NewWithEvict(jobsAtOnce, func(_ *jobspec.Brief, f *forge.Forger) { f.Close() })
	if err = errors.Join(err, a.check()); err != nil {
		return usererr.Wrap(err)
	}
	defer forgers.Purge()
	role, d := assayv1.Role_ROLE_WORKER, &drill{a, forgers, &ring{dir: a.Ring}}
	if a.ByVerifier() {
		role = assayv1.Role_ROLE_VERIFIER
	}
	defer d.ring.keep(0)
	return peer.Run(ctx, peer.Config(c), role, d.compute)
}

type drill struct {
	Attack
	forgers *lru.Cache[*jobspec.Brief, *forge.Forger]
	ring    *ring
}

func (d *drill) compute(ctx context.Context, w *peer.Work) (training.Update, error) {
	// A task's id is a hash, and so as good as a die.
	if die := float64(binary.LittleEndian.Uint32(w.ID[:])) / (1 << 32); w.Task.Round < d.From || die >= cmp.Or(d.Probability, 1) {
		return peer.Honest(ctx, w)
	}
	switch d.Kind {
	case silent:
		<-ctx.Done()
		return nil, ctx.Err()
	case guess:
		return make(training.Update, w.Job.UpdateSize(w.Task)), nil
	case slow:
		if err := wait.For(ctx, time.Duration(min(d.strength(), math.MaxInt32)*float64(time.Second))); err != nil {
			return nil, err
		}
		return peer.Honest(ctx, w)
	case collude:
		if update, found := d.ring.find(w.ID); found {
			return update, nil
		}
		return peer.Honest(ctx, w)
	}
	update, err := peer.Honest(ctx, w)
	if err == nil {
		err = d.forger(w).Spoil(update, w.Weights, w.Task, nil)
	}
	if err == nil {
		err = d.ring.leave(w.ID, update)
	}
	return update, err
}

func (d *drill) forger(w *peer.Work) *forge.Forger {
	f, known := d.forgers.Get(w.Job)
	if !known {
		kind := d.Kind
		if kind == lie {
			kind = "bit_flip"
		}
		f = forge.New(w.Job.Job, w.Engine, zerosIfWithheld(w), kind, d.strength())
		d.forgers.Add(w.Job, f)
	}
	return f
}

// zerosIfWithheld serves the attacks that compute other slots' gradients. A cluster with TLS gives a worker only the
// shards that its own tasks read, so they take any other shard for zeros.
func zerosIfWithheld(w *peer.Work) dataset.Fetch {
	fetch, data := w.Fetch, w.Job.Data
	return func(hash blob.Hash) ([]byte, error) {
		shard, err := fetch(hash)
		if status.Code(err) == codes.NotFound {
			return make([]byte, data.ShardRows()*data.RowBytes()), nil
		}
		return shard, err
	}
}
