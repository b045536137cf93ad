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

// These are the kinds of attack that this package carries out itself. Package forge has the other kinds.
const (
	slow    = "slow"
	lie     = "lie"
	guess   = "guess"
	collude = "collude"
	silent  = "silent"
)

var verifierKinds = []string{lie, guess, collude, silent}

// Run runs a worker or a verifier that carries out an attack, until ctx ends. The attack's kind decides the role.
func Run(ctx context.Context, c worker.Config, a Attack) error {
	if a.Kind == collude && a.Ring == "" {
		return usererr.Errorf("collude needs the ring=DIR that its accomplices have")
	}
	if c.CUDA.Enabled {
		return usererr.Errorf("a fire drill runs on the CPU; leave out --cuda")
	}
	const jobsAtOnce = 8
	forgers, err := lru.NewWithEvict(jobsAtOnce, func(_ *jobspec.Brief, f *forge.Forger) { f.Close() })
	if err := errors.Join(err, a.check()); err != nil {
		return usererr.Wrap(err)
	}
	defer forgers.Purge()
	role, d := assayv1.Role_ROLE_WORKER, &drill{Attack: a, forgers: forgers, ring: &ring{dir: a.Ring}}
	if a.ByVerifier() {
		role = assayv1.Role_ROLE_VERIFIER
	}
	defer d.ring.keep(0)
	return peer.Run(ctx, c, role, d.compute)
}

// A drill is the state of a peer that carries out an attack.
type drill struct {
	Attack
	forgers *lru.Cache[*jobspec.Brief, *forge.Forger]
	ring    *ring
}

// compute is the peer.Compute of a fire drill. It misbehaves in the tasks that the attack picks, and is honest in the
// rest.
func (d *drill) compute(ctx context.Context, w *peer.Work) (training.Update, error) {
	// A task's id is a hash, so its first bytes serve as a uniform random number.
	draw := float64(binary.LittleEndian.Uint32(w.ID[:])) / (1 << 32)
	if w.Task.Round < d.From || draw >= cmp.Or(d.Probability, 1) {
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
		err = d.ring.share(w.ID, update)
	}
	return update, err
}

// forger returns the forger for a task's job, which it makes on first use.
func (d *drill) forger(w *peer.Work) *forge.Forger {
	f, known := d.forgers.Get(w.Job)
	if !known {
		kind := d.Kind
		if kind == lie {
			kind = "bit_flip"
		}
		f = forge.New(w.Job.Job, w.Engine, zerosIfWithheld(w), kind, d.strength())
		f.SetBase(w.Base)
		d.forgers.Add(w.Job, f)
	}
	return f
}

// zerosIfWithheld returns a function that fetches shards, and gives zeros for a shard that the cluster withholds. Some
// attacks compute other slots' gradients, but a cluster with TLS gives a worker only the shards of its own tasks.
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
