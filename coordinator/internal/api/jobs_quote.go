package api

import (
	"context"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/estimate"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// QuoteJob returns what a job would cost, about how long it would take, and the caller's balance. The shards of the
// dataset and the chunks of a base need not be uploaded yet.
func (s jobService) QuoteJob(ctx context.Context, r *assayv1.QuoteJobRequest) (*assayv1.QuoteJobResponse, error) {
	p, err := s.plan(ctx, r, true)
	if err != nil {
		return nil, err
	}
	q := p.quote
	for _, peer := range leaderOf(ctx).Fleet.Peers(nil) {
		if peer.GetRole() == assayv1.Role_ROLE_WORKER {
			q.Workers = min(q.GetWorkers()+1, p.spec.GetSlots())
		}
	}
	err = s.node.State.View(func(tx *state.Tx) {
		q.Balance = tx.Book.Balance(state.Funds(gate.CallerOf(ctx).Account))
		q.PlayMoney = tx.Treasury() == nil
		earlier := tx.JobsBefore(math.MaxUint64)
		q.Seconds, q.SecondsMeasured = estimate.Duration(p.spec, p.effort, q.GetWorkers(), earlier)
	})
	if err != nil {
		return nil, err
	}
	q.Spec = quotedSpec(r, p.spec)
	q.SameJobId, err = s.findSameJob(ctx, r, p.spec)
	return q, err
}

// quotedSpec returns the spec that a quote shows. It has the default of workers, which submission would fill in, and
// lacks the scaling of labels that the quote has only guessed.
func quotedSpec(r *assayv1.QuoteJobRequest, resolved *assayv1.JobSpec) *assayv1.JobSpec {
	spec := proto.CloneOf(resolved)
	if spec.Workers == nil {
		spec.Workers = new(jobspec.DefaultWorkers(spec))
	}
	if r.GetExtension() == nil {
		spec.Dataset.NormalizeLabels = r.GetSpec().GetDataset().GetNormalizeLabels()
	}
	return spec
}
