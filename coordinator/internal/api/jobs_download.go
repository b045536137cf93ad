package api

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxUncountedBytes is how much of a model's file a download may keep in memory without a lease.
const maxUncountedBytes = 2 * chunk.Size

// DownloadModel sends a job's status, then the hashes of its transcript's pieces and of its checkpoints, and then its
// last sealed model as a safetensors file.
func (s jobService) DownloadModel(
	r *assayv1.DownloadModelRequest, stream grpc.ServerStreamingServer[assayv1.DownloadModelResponse],
) error {
	var (
		record              *replicapb.Job
		pieces, checkpoints [][]byte
	)
	ctx := stream.Context()
	err := s.node.State.View(func(tx *state.Tx) {
		record = tx.Job(r.GetId())
		for position := range record.GetSegments() {
			segment := tx.Segment(record, position)
			pieces = append(pieces, segment.GetTranscript())
			if segment.GetCheckpoint() != nil {
				checkpoints = append(checkpoints, segment.GetCheckpoint())
			}
		}
	})
	if err != nil {
		return err
	}
	if err := checkVisible(ctx, r.GetId(), record); err != nil {
		return err
	}
	if checkpoints == nil {
		return status.Errorf(codes.FailedPrecondition, "job %s has sealed no round, so it has no model", r.GetId())
	}
	quality.Assess(record.GetStatus())
	messages := []*assayv1.DownloadModelResponse{{Job: record.GetStatus()}}
	for hashes := range slices.Chunk(pieces, hashesPerMessage) {
		messages = append(messages, &assayv1.DownloadModelResponse{Transcript: hashes})
	}
	for hashes := range slices.Chunk(checkpoints, hashesPerMessage) {
		messages = append(messages, &assayv1.DownloadModelResponse{Checkpoints: hashes})
	}
	return s.withSafetensors(ctx, record, checkpoints[len(checkpoints)-1], func(file io.Reader) error {
		for _, m := range messages {
			if err := stream.Send(m); err != nil {
				return err
			}
		}
		return chunk.SendFrom(file, func(piece []byte) error {
			return stream.Send(&assayv1.DownloadModelResponse{Data: piece})
		})
	})
}

// withSafetensors calls use with the model in a job's last checkpoint, as a safetensors file. The weights are read
// from the disk as use asks for them. No lease is held by then, so a slow caller keeps no memory from others.
func (s jobService) withSafetensors(
	ctx context.Context, job *replicapb.Job, checkpointHash []byte, use func(file io.Reader) error,
) error {
	checkpoint, err := s.node.Blobs.Open(ctx, blob.Hash(checkpointHash))
	if err != nil {
		return err
	}
	defer func() { _ = checkpoint.Close() }() // the file was only read
	var (
		file    io.Reader
		spilled *os.File
	)
	defer func() { discard(spilled) }()
	err = withMemory(ctx, func(meter *memory.Meter) error {
		fetch := meteredBlobs(ctx, meter, jobinfo.ModelFiles(job.GetStatus().GetSpec())...)
		brief, err := jobspec.Open(job.GetStatus().GetId(), job.GetSpec(), fetch)
		if err != nil {
			return err
		}
		weights, err := brief.CheckpointWeights(checkpoint.SectionReader, int(job.GetStatus().GetKeptRound()))
		held := brief.Model.SafetensorsMemory()
		if err = errors.Join(err, meter.Keep(held)); err != nil {
			return err
		}
		file, err = brief.Model.SafetensorsFrom(weights)
		if err == nil && held > maxUncountedBytes {
			spilled, err = spill(ctx, func(w io.Writer) error { _, err := io.Copy(w, file); return err })
			file = spilled
		}
		return err
	})
	if err != nil {
		return err
	}
	return use(file)
}

// spill returns a temporary file with what write has written, ready to be read. The caller must discard the file.
func spill(ctx context.Context, write func(io.Writer) error) (*os.File, error) {
	file, err := os.CreateTemp(leaderOf(ctx).SpillDir, "call-*")
	if err != nil {
		return nil, err
	}
	if err = write(file); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		discard(file)
		return nil, err
	}
	return file, nil
}

// discard closes and deletes a temporary file, unless it is nil. The next start removes a file that is left.
func discard(file *os.File) {
	if file != nil {
		_, _ = file.Close(), os.Remove(file.Name())
	}
}
