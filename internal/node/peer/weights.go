package peer

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A weights holds one version of a job's weights, as the leader has announced it. If the values do not come whole and
// directly from the leader, a step of the session sets values or err before any task reads them.
type weights struct {
	hash   blob.Hash
	values []float32
	err    error        // why the peer could not get the values
	users  atomic.Int32 // counts the step that sets the values, and the tasks that have yet to read them
}

// receiveWeights reads the weights or model deltas that a Model message announces, and makes them the job's current
// weights. If the peer still has to fetch them from its relay or apply deltas, receiveWeights returns the step that
// does so.
func (s *session) receiveWeights(m *assayv1.WorkResponse_Model) (step, error) {
	const maxBytes = 1 << 31
	j := s.jobs[m.GetJobId()]
	hash, err := blob.HashFrom(m.GetHash())
	switch {
	case err != nil:
		return nil, fmt.Errorf("the leader sent weights for job %s with a bad hash: %w", m.GetJobId(), err)
	case j == nil:
		return nil, fmt.Errorf("the leader sent weights for job %s before that job's brief", m.GetJobId())
	case m.GetSize() > maxBytes:
		return nil, fmt.Errorf("the leader sent %d bytes of weights for job %s, and the limit is %d",
			m.GetSize(), m.GetJobId(), uint64(maxBytes))
	}
	previous, next := j.weights, &weights{hash: hash}
	j.weights = next

	whole, size := m.GetForm() == assayv1.ModelForm_MODEL_FORM_WHOLE, int(m.GetSize()/4)
	var payload []float32 // the whole weights, or the model deltas
	if whole && previous.users.Load() == 0 && len(previous.values) == size {
		payload = previous.values
	} else {
		payload = kernel.NewValues(size)
	}
	if m.GetPass() == nil {
		got, err := s.stream.ReceiveChunks(codec.Bytes(payload))
		if err == nil && whole && got != hash {
			err = fmt.Errorf("the weights %s of job %s arrived damaged", hash, m.GetJobId())
		}
		next.values = payload
		if err != nil || whole {
			return nil, err
		}
	}
	next.users.Add(1)
	return func(ctx context.Context) error {
		defer next.users.Add(-1)
		defer func() {
			if cause := recover(); cause != nil {
				next.err = j.blame(s.log, cause)
			}
		}()
		next.values = payload
		if m.GetPass() != nil {
			next.err = s.relay.getParcel(ctx, m.GetPass(), codec.Bytes(payload))
		}
		if next.err == nil && !whole {
			next.values, next.err = j.applyDeltas(s.machines[0].Engine, m, previous, payload)
		}
		if next.err == nil && training.Hash(next.values) != hash {
			next.err = fmt.Errorf("the weights of round %d do not have the hash that the leader gave", m.GetRound())
		}
		return nil
	}, nil
}

// applyDeltas returns the weights that result from applying model deltas to the previous weights, or to the job's
// initial weights if m says so. It reuses the memory of the previous weights, unless a task still needs them.
func (j *job) applyDeltas(
	e *kernel.Engine, m *assayv1.WorkResponse_Model, previous *weights, deltas []float32,
) (values []float32, err error) {
	brief, err := j.open()
	if err != nil {
		return nil, err
	}
	deltaSize := max(brief.ChangeSize(), 1)
	if len(deltas)%deltaSize != 0 || len(deltas) > 0 && brief.Encoding == nil {
		return nil, fmt.Errorf("the %d words sent for job %s are not a whole number of its model deltas",
			len(deltas), m.GetJobId())
	}
	switch {
	case m.GetForm() == assayv1.ModelForm_MODEL_FORM_CHANGES_TO_FIRST:
		initial, err := brief.Model.Start(brief.Seed, j.fetch)
		if err != nil {
			return nil, err
		}
		values = kernel.NewValues(len(initial))
		copy(values, initial)
	case previous.err != nil:
		return nil, previous.err
	case len(previous.values) != brief.Model.Size():
		return nil, fmt.Errorf("the peer has no earlier weights of job %s to apply model deltas to", m.GetJobId())
	case previous.users.Load() == 0:
		values = previous.values
	default:
		values = kernel.NewValues(len(previous.values))
		copy(values, previous.values)
	}
	round := int(m.GetRound()) - len(deltas)/deltaSize
	for delta := range slices.Chunk(deltas, deltaSize) {
		j.decodedDelta = brief.Apply(e, round, values, delta, j.decodedDelta)
		round++
	}
	return values, nil
}
