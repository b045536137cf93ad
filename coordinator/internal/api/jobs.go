package api

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// jobService serves the RPCs on jobs.
type jobService struct {
	assayv1.UnimplementedJobServiceServer
	node *replica.Node
	// WatchJob uses the router and the gate to route and authorize each of its reads.
	router *router
	gate   *gate.Gate
	// secrets is the source of random bytes for job ids and audit keys.
	secrets      io.Reader
	fingerprints fingerprints
}

// checkVisible returns NotFound for a job that does not exist, has been removed, or is hidden from the caller.
func checkVisible(ctx context.Context, id string, record *replicapb.Job) error {
	if record.GetRemoved() || !gate.CallerOf(ctx).Sees(record) {
		return status.Errorf(codes.NotFound, "there is no job %.64q; assay job list shows them", id)
	}
	return nil
}

// readJob returns the stored record of a job. If checkVisible refuses the job, any record comes with that error.
func (s jobService) readJob(ctx context.Context, id string) (record *replicapb.Job, err error) {
	if err := s.node.State.View(func(tx *state.Tx) { record = tx.Job(id) }); err != nil {
		return nil, err
	}
	return record, checkVisible(ctx, id, record)
}

// jobStatus returns the present status of a job that the caller may see.
func (s jobService) jobStatus(ctx context.Context, id string) (*assayv1.Job, error) {
	record, err := s.readJob(ctx, id)
	if err != nil {
		return nil, err
	}
	return leaderOf(ctx).Status(record), nil
}

// GetJob returns a job's present status.
func (s jobService) GetJob(ctx context.Context, r *assayv1.GetJobRequest) (*assayv1.GetJobResponse, error) {
	job, err := s.jobStatus(ctx, r.GetId())
	return &assayv1.GetJobResponse{Job: job}, err
}

// GetJobHistory returns a job's loss curves and incidents.
func (s jobService) GetJobHistory(
	ctx context.Context, r *assayv1.GetJobHistoryRequest,
) (*assayv1.GetJobHistoryResponse, error) {
	if _, err := s.readJob(ctx, r.GetId()); err != nil {
		return nil, err
	}
	return leaderOf(ctx).History(r.GetId())
}

// ListRounds returns one page of a job's rounds, with the worker of each slot.
func (s jobService) ListRounds(ctx context.Context, r *assayv1.ListRoundsRequest) (*assayv1.ListRoundsResponse, error) {
	if _, err := s.readJob(ctx, r.GetId()); err != nil {
		return nil, err
	}
	return leaderOf(ctx).Rounds(ctx, r)
}

// TopUpJob moves money from the owner's balance into a job's escrow.
func (s jobService) TopUpJob(ctx context.Context, r *assayv1.TopUpJobRequest) (*assayv1.TopUpJobResponse, error) {
	record, err := s.readJob(ctx, r.GetId())
	switch {
	case err != nil:
		return nil, err
	case state.Owner(record) != gate.CallerOf(ctx).Account:
		return nil, status.Error(codes.PermissionDenied,
			"a top-up spends the money of the job's owner, so only that account may make one")
	case record.GetStatus().GetPrice() == 0:
		return nil, status.Error(codes.FailedPrecondition, "the job costs nothing, so it takes no money")
	case r.GetAmount() == 0:
		return nil, invalid("amount", "must be above 0")
	}
	topUp := &replicapb.TopUp{JobId: r.GetId(), Amount: r.GetAmount()}
	if _, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_TopUp{TopUp: topUp}}); err != nil {
		return nil, err
	}
	job, err := s.jobStatus(ctx, r.GetId())
	return &assayv1.TopUpJobResponse{Job: job}, err
}

// CancelJob asks for a job's end, and returns the job's status once it has ended.
func (s jobService) CancelJob(ctx context.Context, r *assayv1.CancelJobRequest) (*assayv1.CancelJobResponse, error) {
	if _, err := s.readJob(ctx, r.GetId()); err != nil {
		return nil, err
	}
	cancel := &replicapb.Cancel{JobId: r.GetId()}
	if _, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: cancel}}); err != nil {
		return nil, err
	}
	if err := leaderOf(ctx).AwaitEnd(ctx, r.GetId()); err != nil {
		return nil, err
	}
	job, err := s.jobStatus(ctx, r.GetId())
	return &assayv1.CancelJobResponse{Job: job}, err
}

// RemoveJob forgets a job that has ended.
func (s jobService) RemoveJob(ctx context.Context, r *assayv1.RemoveJobRequest) (*assayv1.RemoveJobResponse, error) {
	// A retry finds the job removed already, and must still get the first answer.
	if record, err := s.readJob(ctx, r.GetId()); err != nil && !gate.CallerOf(ctx).Sees(record) {
		return nil, err
	}
	remove := &replicapb.RemoveJob{JobId: r.GetId()}
	_, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveJob{RemoveJob: remove}})
	return &assayv1.RemoveJobResponse{}, err
}

// WatchJob sends a job's status each time that it changes, until the job has ended. The stream outlasts a leader,
// because it runs on the coordinator that was called and polls whichever coordinator leads at the time. The leader
// authorizes each poll anew.
func (s jobService) WatchJob(
	r *assayv1.WatchJobRequest, stream grpc.ServerStreamingServer[assayv1.WatchJobResponse],
) error {
	const interval, method = 100 * time.Millisecond, assayv1.JobService_GetJob_FullMethodName
	ctx, get := stream.Context(), &assayv1.GetJobRequest{Id: r.GetId()}
	getHere := func(ctx context.Context, _ any) (any, error) {
		ctx, err := s.gate.Authorize(ctx)
		if err != nil {
			return nil, err
		}
		return s.GetJob(ctx, get)
	}
	last := new(assayv1.Job)
	for {
		reply, err := s.router.call(ctx, method, get, new(assayv1.GetJobResponse), getHere)
		if err != nil {
			return err
		}
		job := reply.(*assayv1.GetJobResponse).GetJob()
		if !proto.Equal(job, last) {
			if err := stream.Send(&assayv1.WatchJobResponse{Job: job}); err != nil || jobinfo.Ended(job) {
				return err
			}
		}
		last = job
		if err := wait.For(ctx, interval); err != nil {
			return err
		}
	}
}
