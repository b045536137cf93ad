package api

import (
	"context"
	"math"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// fingerprints remembers the jobspec.Fingerprint of jobs by their ids, so that a quote need not read every job of its
// account. An entry stays true, since a job's settings never change and its id is never used again.
type fingerprints struct{ byID *lru.Cache[string, blob.Hash] }

func newFingerprints() fingerprints {
	const mostJobs = 100_000
	byID, _ := lru.New[string, blob.Hash](mostJobs) // It fails only for a size that is not positive.
	return fingerprints{byID}
}

// of returns the fingerprint of a job that exists.
func (f fingerprints) of(tx *state.Tx, id string) blob.Hash {
	fingerprint, known := f.byID.Get(id)
	if !known {
		fingerprint = jobspec.Fingerprint(tx.Job(id).GetStatus().GetSpec())
		f.byID.Add(id, fingerprint)
	}
	return fingerprint
}

// findSameJob returns the id of the caller's latest job that has succeeded with the very same settings, or "".
// quoted is the request's spec as a quote resolves it.
func (s jobService) findSameJob(ctx context.Context, r *assayv1.QuoteJobRequest, quoted *assayv1.JobSpec,
) (string, error) {
	isScalingGiven := r.GetExtension() != nil || r.GetSpec().GetDataset().GetNormalizeLabels() != nil
	if quoted.GetDataset().GetNormalizeLabels() == nil || isScalingGiven {
		return s.latestSuccess(ctx, quoted, false)
	}
	// A quote reads no shard, so it has only guessed how the labels are scaled. The cluster holds the shards if an
	// earlier job is the same in all else, and only then are they read.
	id, err := s.latestSuccess(ctx, quoted, true)
	if id == "" || err != nil {
		return "", err
	}
	p, err := s.plan(ctx, r, false)
	if err != nil {
		return "", err
	}
	return s.latestSuccess(ctx, p.spec, false)
}

// latestSuccess returns the id of the latest job of the caller's own account that has succeeded, has no suspect task,
// and is the same job as wanted. With anyScaling, the job may scale its labels in another way. It returns "" if there
// is no such job.
func (s jobService) latestSuccess(ctx context.Context, wanted *assayv1.JobSpec, anyScaling bool,
) (found string, err error) {
	wanted = proto.CloneOf(wanted)
	fingerprint := jobspec.Fingerprint(wanted)
	err = s.node.State.View(func(tx *state.Tx) {
		for id := range tx.JobIDsOf(gate.CallerOf(ctx).Account, math.MaxUint64) {
			if s.fingerprints.of(tx, id) != fingerprint {
				continue
			}
			job := tx.Job(id).GetStatus()
			isSound := job.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED && job.GetSuspectTasks() == 0
			if anyScaling {
				wanted.Dataset.NormalizeLabels = job.GetSpec().GetDataset().GetNormalizeLabels()
			}
			if isSound && jobspec.SameJob(wanted, job.GetSpec()) {
				found = id
				return
			}
		}
	})
	return found, err
}
