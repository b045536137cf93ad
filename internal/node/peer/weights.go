package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A model is one that the leader has named. Unless it came whole and directly, a chore sets its values or
// its error, ahead of the tasks that read them.
type model struct {
	hash   blob.Hash
	values []float32
	err    error
	users  atomic.Int32 // that chore, and the tasks that have yet to read it
}

// readModel makes a model its job's current one, and returns any chore that it takes.
func (c *conversation) readModel(m *assayv1.WorkResponse_Model) (func(context.Context) error, error) {
	const maxBytes = 1 << 31
	j := c.jobs[m.GetJobId()]
	hash, err := blob.HashFrom(m.GetHash())
	if err != nil || j == nil || m.GetSize() > maxBytes {
		return nil, errors.New("the coordinator sent a model that fits no job")
	}
	last, next, whole := j.model, &model{hash: hash}, m.GetForm() == assayv1.ModelForm_MODEL_FORM_WHOLE
	var shipped []float32
	if j.model = next; whole && last.users.Load() == 0 && len(last.values) == int(m.GetSize()/4) {
		shipped = last.values
	} else {
		shipped = kernel.NewValues(int(m.GetSize() / 4))
	}
	if m.GetPass() == nil {
		got, err := c.ReceiveChunks(codec.Bytes(shipped))
		if err == nil && whole && got != hash {
			err = errors.New("a model arrived damaged")
		}
		if next.values = shipped; err != nil || whole {
			return nil, err
		}
	}
	next.users.Add(1)
	return func(ctx context.Context) error {
		defer next.users.Add(-1)
		if next.values = shipped; m.GetPass() != nil {
			next.err = c.relay.get(ctx, m.GetPass(), codec.Bytes(shipped))
		}
		if next.err == nil && !whole {
			next.values, next.err = j.applyChanges(c.machines[0].Engine, m, last, shipped)
		}
		if next.err == nil && training.Hash(next.values) != hash {
			next.err = errors.New("the model does not have the hash that the leader gave")
		}
		return nil
	}, nil
}

// applyChanges takes over the memory of the last model, unless a task still needs that.
func (j *job) applyChanges(e *kernel.Engine, m *assayv1.WorkResponse_Model, last *model, changes []float32) (weights []float32, err error) {
	brief, err := j.open()
	if err != nil {
		return nil, err
	}
	size := max(brief.ChangeSize(), 1)
	if len(changes)%size != 0 || len(changes) > 0 && brief.Encoding == nil {
		return nil, fmt.Errorf("%d words are no changes to this model", len(changes))
	}
	switch {
	case m.GetForm() == assayv1.ModelForm_MODEL_FORM_CHANGES_TO_FIRST:
		weights = kernel.NewValues(brief.Model.Size())
		copy(weights, brief.Model.Initial(brief.Seed))
	case last.err != nil || len(last.values) != brief.Model.Size():
		return nil, cmp.Or(last.err, errors.New("there is no model to change"))
	case last.users.Load() == 0:
		weights = last.values
	default:
		weights = kernel.NewValues(len(last.values))
		copy(weights, last.values)
	}
	round := int(m.GetRound()) - len(changes)/size
	for change := range slices.Chunk(changes, size) {
		j.decoded, round = brief.Apply(e, round, weights, change, j.decoded), round+1
	}
	return weights, nil
}
