package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A jobRequest describes a new job, either by its spec or as the extension of an earlier job.
type jobRequest interface {
	GetSpec() *assayv1.JobSpec
	GetExtension() *assayv1.Extension
}

// specOf returns the spec of the job that a request describes. The spec shares nothing with the request, which a retry
// must see as it came.
func (s jobService) specOf(ctx context.Context, r jobRequest) (*assayv1.JobSpec, error) {
	e := r.GetExtension()
	if e == nil {
		spec := new(assayv1.JobSpec)
		proto.Merge(spec, r.GetSpec())
		// Nobody can vouch for a checkpoint that a caller names, and training from round 0 leads to the same model.
		spec.Extends = nil
		return spec, nil
	} else if r.GetSpec() != nil {
		return nil, invalid("extension", "cannot stand beside spec, since an extension has the spec of its parent")
	}
	var (
		record *replicapb.Job
		last   *replicapb.Segment
	)
	err := s.node.State.View(func(tx *state.Tx) {
		record = tx.Job(e.GetId())
		last = tx.LastSegment(record)
	})
	if err != nil {
		return nil, err
	} else if err := checkVisible(ctx, e.GetId(), record); err != nil {
		return nil, err
	} else if state.Owner(record) != gate.CallerOf(ctx).Account {
		return nil, status.Error(codes.PermissionDenied, "only the account that owns a job may extend it")
	} else if err := checkExtensible(record.GetStatus(), last, e); err != nil {
		return nil, err
	}
	parent := &assayv1.Parent{
		Job: e.GetId(), Round: last.GetEndRound(), Checkpoint: blob.Hash(last.GetCheckpoint()).String(),
	}
	spec, err := jobspec.Extended(record.GetStatus().GetSpec(), parent, e.GetRounds())
	if err == nil {
		spec.Budget = e.Budget
	}
	return spec, err
}

// checkExtensible returns an error unless a job has ended with a checkpoint that is worth going on from.
func checkExtensible(job *assayv1.Job, last *replicapb.Segment, e *assayv1.Extension) error {
	refuse := func(problem string) error {
		return status.Errorf(codes.FailedPrecondition, "job %s %s", job.GetId(), problem)
	}
	switch {
	case !jobinfo.Ended(job):
		return refuse("has not ended; wait for it, or cancel it first")
	case job.GetState() == assayv1.JobState_JOB_STATE_FAILED:
		return refuse("has failed, and a longer job would fail too; submit it again with other settings")
	case last.GetCheckpoint() == nil:
		return refuse("has sealed no round, so there is nothing to go on from")
	case job.GetSuspectTasks() > 0 && !e.GetAcceptSuspectTasks():
		return refuse("rests on unchecked work of a convicted peer; assay replay tells whether any of that is wrong, " +
			"and --accept-suspect-tasks extends the job as it is")
	}
	return nil
}

// checkParent refuses an extension whose parent has run out of patience, since it would not train another round.
func checkParent(ctx context.Context, job *training.Job) error {
	if job.First == 0 {
		return nil
	}
	checkpoint, err := leaderOf(ctx).Node.Blobs.Open(ctx, job.Parent)
	if err != nil {
		return err
	}
	defer func() { _ = checkpoint.Close() }() // the file was only read
	out, err := job.CheckpointIsOutOfPatience(checkpoint.SectionReader)
	if out {
		return status.Error(codes.FailedPrecondition, "the job has run out of patience, so a longer job would end in "+
			"the same round; submit it with more patience, or start a new job from its weights with init")
	}
	return err
}
