package api

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type jobService struct {
	assayv1.UnimplementedJobServiceServer
	*router
	gate *gate.Gate
}

// read returns the record of a job that the caller may see, and calls more in the same transaction.
func (s jobService) read(ctx context.Context, id string, more ...func(*state.Tx, *replicapb.Job)) (record *replicapb.Job, err error) {
	err = s.node.State.View(func(tx *state.Tx) {
		record = tx.Job(id)
		for _, read := range more {
			read(tx, record)
		}
	})
	if err == nil && (record.GetRemoved() || !gate.CallerOf(ctx).Sees(record)) {
		err = status.Errorf(codes.NotFound, "there is no job %.64q; assay job list shows them", id)
	}
	return record, err
}

func (s jobService) status(ctx context.Context, id string) (*assayv1.Job, error) {
	record, err := s.read(ctx, id)
	if err != nil {
		return nil, err
	}
	return leaderOf(ctx).Status(record), nil
}

func (s jobService) SubmitJob(ctx context.Context, r *assayv1.SubmitJobRequest) (*assayv1.SubmitJobResponse, error) {
	id, err := leaderOf(ctx).Submit(ctx, r)
	if err != nil {
		return nil, err
	}
	job, err := s.status(ctx, id)
	return &assayv1.SubmitJobResponse{Job: job}, err
}

func (jobService) QuoteJob(ctx context.Context, r *assayv1.QuoteJobRequest) (*assayv1.QuoteJobResponse, error) {
	return leaderOf(ctx).Quote(ctx, r.GetSpec())
}

func (s jobService) TopUpJob(ctx context.Context, r *assayv1.TopUpJobRequest) (*assayv1.TopUpJobResponse, error) {
	if record, err := s.read(ctx, r.GetId()); err != nil {
		return nil, err
	} else if state.Owner(record) != gate.CallerOf(ctx).Account {
		return nil, status.Error(codes.PermissionDenied, "a top-up spends the money of the job's owner, so only that account may make one")
	} else if record.GetStatus().GetPrice() == 0 {
		return nil, status.Error(codes.FailedPrecondition, "the job costs nothing, so it takes no money")
	}
	if err := leaderOf(ctx).TopUp(ctx, r); err != nil {
		return nil, err
	}
	job, err := s.status(ctx, r.GetId())
	return &assayv1.TopUpJobResponse{Job: job}, err
}

func (s jobService) GetJob(ctx context.Context, r *assayv1.GetJobRequest) (*assayv1.GetJobResponse, error) {
	job, err := s.status(ctx, r.GetId())
	return &assayv1.GetJobResponse{Job: job}, err
}

func (s jobService) GetJobHistory(ctx context.Context, r *assayv1.GetJobHistoryRequest) (*assayv1.GetJobHistoryResponse, error) {
	if _, err := s.read(ctx, r.GetId()); err != nil {
		return nil, err
	}
	return leaderOf(ctx).History(r.GetId())
}

func (s jobService) ListRounds(ctx context.Context, r *assayv1.ListRoundsRequest) (*assayv1.ListRoundsResponse, error) {
	if _, err := s.read(ctx, r.GetId()); err != nil {
		return nil, err
	}
	return leaderOf(ctx).Rounds(ctx, r)
}

func (s jobService) CancelJob(ctx context.Context, r *assayv1.CancelJobRequest) (*assayv1.CancelJobResponse, error) {
	if _, err := s.read(ctx, r.GetId()); err != nil {
		return nil, err
	}
	if err := leaderOf(ctx).Cancel(ctx, r); err != nil {
		return nil, err
	}
	job, err := s.status(ctx, r.GetId())
	return &assayv1.CancelJobResponse{Job: job}, err
}

func (s jobService) RemoveJob(ctx context.Context, r *assayv1.RemoveJobRequest) (*assayv1.RemoveJobResponse, error) {
	// A retry finds the job removed.
	if record, err := s.read(ctx, r.GetId()); err != nil && !gate.CallerOf(ctx).Sees(record) {
		return nil, err
	}
	return &assayv1.RemoveJobResponse{}, leaderOf(ctx).RemoveJob(ctx, r)
}

const maxPageSize = 1000

// pageStart returns the number below which a page of a list starts.
func pageStart(token string) (uint64, error) {
	if token == "" {
		return math.MaxUint64, nil
	}
	before, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return 0, status.Error(codes.InvalidArgument, "page_token: is not from an earlier page")
	}
	return before, nil
}

func (s jobService) ListJobs(ctx context.Context, r *assayv1.ListJobsRequest) (*assayv1.ListJobsResponse, error) {
	const maxPageBytes = 2 << 20
	size := int(r.GetPageSize())
	if size == 0 || size > maxPageSize {
		size = maxPageSize
	}
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	var (
		records []*replicapb.Job
		page    assayv1.ListJobsResponse
		bytes   int
	)
	err = s.node.State.View(func(tx *state.Tx) {
		jobs := tx.JobsBefore(before)
		if caller := gate.CallerOf(ctx); !caller.Admin {
			jobs = tx.JobsOf(caller.Account, before)
		}
		for record := range jobs {
			if record.GetRemoved() {
				continue
			} else if len(records) == size || bytes > maxPageBytes {
				page.NextPageToken = strconv.FormatUint(record.GetNumber()+1, 10)
				break
			}
			records, bytes = append(records, record), bytes+proto.Size(record.GetStatus())
		}
	})
	for _, record := range records {
		page.Jobs = append(page.Jobs, leaderOf(ctx).Status(record))
	}
	return &page, err
}

// WatchJob runs on the coordinator that was called, and reads the job from whichever
// leads at the time. That is how it outlasts a leader. Each read is authorized there anew.
func (s jobService) WatchJob(r *assayv1.WatchJobRequest, stream grpc.ServerStreamingServer[assayv1.WatchJobResponse]) error {
	const interval = 100 * time.Millisecond
	ctx, get := stream.Context(), &assayv1.GetJobRequest{Id: r.GetId()}
	for last := new(assayv1.Job); ; {
		reply, err := s.call(ctx, assayv1.JobService_GetJob_FullMethodName, get, new(assayv1.GetJobResponse),
			func(ctx context.Context, _ any) (any, error) {
				ctx, err := s.gate.Authorize(ctx)
				if err != nil {
					return nil, err
				}
				return s.GetJob(ctx, get)
			})
		if err != nil {
			return err
		}
		job := reply.(*assayv1.GetJobResponse).GetJob()
		if !proto.Equal(job, last) {
			if err := stream.Send(&assayv1.WatchJobResponse{Job: job}); err != nil || jobinfo.Ended(job) {
				return err
			}
		}
		if last, err = job, wait.For(ctx, interval); err != nil {
			return err
		}
	}
}

func (s jobService) DownloadModel(r *assayv1.DownloadModelRequest, stream grpc.ServerStreamingServer[assayv1.DownloadModelResponse]) error {
	var pieces, checkpoints [][]byte
	record, err := s.read(stream.Context(), r.GetId(), func(tx *state.Tx, job *replicapb.Job) {
		for position := range job.GetSegments() {
			segment := tx.Segment(job, position)
			if pieces = append(pieces, segment.GetTranscript()); segment.GetCheckpoint() != nil {
				checkpoints = append(checkpoints, segment.GetCheckpoint())
			}
		}
	})
	if err != nil {
		return err
	} else if checkpoints == nil {
		return status.Errorf(codes.FailedPrecondition, "job %s has sealed no round, so it has no model", r.GetId())
	}
	file, err := leaderOf(stream.Context()).Safetensors(stream.Context(), record, checkpoints[len(checkpoints)-1])
	if err != nil {
		return err
	}
	const hashesPerMessage = 4096
	messages := []*assayv1.DownloadModelResponse{{Job: record.GetStatus()}}
	for hashes := range slices.Chunk(pieces, hashesPerMessage) {
		messages = append(messages, &assayv1.DownloadModelResponse{Transcript: hashes})
	}
	for hashes := range slices.Chunk(checkpoints, hashesPerMessage) {
		messages = append(messages, &assayv1.DownloadModelResponse{Checkpoints: hashes})
	}
	for _, m := range messages {
		if err := stream.Send(m); err != nil {
			return err
		}
	}
	return chunk.Send(file, func(piece []byte) error {
		return stream.Send(&assayv1.DownloadModelResponse{Data: piece})
	})
}

// Cancel returns once the job has ended.
func (l leading) Cancel(ctx context.Context, r *assayv1.CancelJobRequest) error {
	if _, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: &replicapb.Cancel{JobId: r.GetId()}}}); err != nil {
		return err
	}
	return l.AwaitEnd(ctx, r.GetId())
}

// RemoveJob forgets a job that has ended.
func (l leading) RemoveJob(ctx context.Context, r *assayv1.RemoveJobRequest) error {
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveJob{RemoveJob: &replicapb.RemoveJob{JobId: r.GetId()}}})
	return err
}

// TopUp adds to a job's escrow.
func (l leading) TopUp(ctx context.Context, r *assayv1.TopUpJobRequest) error {
	if r.GetAmount() == 0 {
		return invalid("amount", "must be above 0")
	}
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_TopUp{TopUp: &replicapb.TopUp{JobId: r.GetId(), Amount: r.GetAmount()}}})
	return err
}
