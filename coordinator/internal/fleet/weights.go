package fleet

import (
	"cmp"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
)

// LingeringWeights is how many earlier rounds' weights of one job the fleet holds for workers that are late.
const LingeringWeights = 4

var errBehind = status.Error(codes.DeadlineExceeded,
	"the job has gone on for many rounds while a tensor was sent; the link may be too slow for this job")

// Weights is the model's weights at the start of one round, with the model deltas that led to them. It never changes,
// is safe for concurrent use, and lives until its last reference is released.
type Weights struct {
	Hash   blob.Hash
	Values *tensors.Tensor

	deltaLog
	references atomic.Int64
}

// NewWeights takes over a reference to the weights after a number of rounds, and gives the caller one to the result.
// Unless change is nil, it is the model delta that turned last into these weights, and its reference is taken over too.
func NewWeights(hash blob.Hash, values *tensors.Tensor, round int, last *Weights, change *tensors.Tensor) *Weights {
	w := &Weights{Hash: hash, Values: values, deltaLog: deltaLog{round: round, rooted: round == 0}}
	w.references.Store(1)
	if change != nil {
		w.deltaLog = last.deltaLogAfter(change)
		for _, c := range w.changes {
			c.Retain()
		}
		change.Release()
	}
	return w
}

// Retain takes another reference to weights of which the caller knows that one is held.
func (w *Weights) Retain() { w.references.Add(1) }

// Release gives up one reference to the weights.
func (w *Weights) Release() {
	if w.references.Add(-1) == 0 {
		w.Values.Release()
		for _, c := range w.changes {
			c.Release()
		}
	}
}

// shed lets go of the weights that a job's unanswered assignments hold, apart from the current weights and the newest
// few of the others. Otherwise workers that never answer could fill the leader's disk. If the weights are on disk, a
// worker that is still being sent them, or is still uploading, is disconnected. The caller holds the fleet's lock.
func (f *Fleet) shed(j *Job, keep int, current *Weights) {
	type holder struct {
		*session
		*assignment
	}
	var holders []holder
	for _, s := range f.sessions {
		for _, a := range s.assignments {
			if a.task.Job == j && a.task.Weights != current && !a.shed && (a.question == nil || keep == 0) {
				holders = append(holders, holder{s, a})
			}
		}
		if a := s.answering; a != nil && a.task.Job == j && a.task.Weights != current && !a.shed && a.question == nil {
			holders = append(holders, holder{s, a})
		}
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.task.Weights.round, a.task.Weights.round) })
	var kept []*Weights
	for _, h := range holders {
		switch w := h.task.Weights; {
		case slices.Contains(kept, w):
		case len(kept) < keep:
			kept = append(kept, w)
		case h.model != nil && h.assignment != h.answering:
			h.letGo()
		case (keep > 0 || h.assignment == h.answering) && w.Values.Resident() == nil:
			h.end(errBehind)
		}
	}
}

// letGo releases the weights of an assignment, unless that has been done. The caller holds the fleet's lock.
func (a *assignment) letGo() {
	if !a.shed {
		a.shed = true
		a.task.Weights.Release()
	}
}
