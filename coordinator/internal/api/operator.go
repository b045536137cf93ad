package api

import (
	"context"
	"io"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var coordinatorID = regexp.MustCompile(`^[^\s,=]{1,64}$`)

// operatorService serves the RPCs by which an admin changes the group of coordinators, and backs the cluster up.
type operatorService struct {
	assayv1.UnimplementedOperatorServiceServer
	node *replica.Node
}

// AddCoordinator brings a running coordinator into the Raft group.
func (s operatorService) AddCoordinator(
	ctx context.Context, r *assayv1.AddCoordinatorRequest,
) (*assayv1.AddCoordinatorResponse, error) {
	if !coordinatorID.MatchString(r.GetId()) {
		return nil, invalid("id", "must be 1 to 64 characters, with no space, comma or equals sign")
	}
	if err := client.CheckAddr(r.GetAddr()); err != nil {
		return nil, invalid("addr", "%v", err)
	}
	return &assayv1.AddCoordinatorResponse{}, s.node.Add(ctx, r.GetId(), r.GetAddr())
}

// RemoveCoordinator takes a coordinator out of the Raft group.
func (s operatorService) RemoveCoordinator(
	ctx context.Context, r *assayv1.RemoveCoordinatorRequest,
) (*assayv1.RemoveCoordinatorResponse, error) {
	return &assayv1.RemoveCoordinatorResponse{}, s.node.Remove(ctx, r.GetId())
}

// HandOver passes the leadership to another coordinator.
func (s operatorService) HandOver(ctx context.Context, r *assayv1.HandOverRequest) (*assayv1.HandOverResponse, error) {
	return &assayv1.HandOverResponse{}, s.node.HandOver(ctx, r.GetId())
}

// BackUp sends the cluster's id, the hashes of the blobs that the state refers to, and a snapshot of the state. The
// snapshot is written to a file first, so that a slow caller does not hold up writes to the state.
func (s operatorService) BackUp(
	_ *assayv1.BackUpRequest, stream grpc.ServerStreamingServer[assayv1.BackUpResponse],
) error {
	l := leaderOf(stream.Context())
	var hashes []blob.Hash
	file, err := spill(stream.Context(), func(w io.Writer) (err error) {
		hashes, err = s.node.BackUp(stream.Context(), w)
		return err
	})
	if err != nil {
		return err
	}
	defer discard(file)
	if err := s.node.VerifyLeader(); err != nil {
		return err
	}
	if err := stream.Send(&assayv1.BackUpResponse{ClusterId: l.ClusterID}); err != nil {
		return err
	}
	for part := range slices.Chunk(hashes, hashesPerMessage) {
		if err := stream.Send(&assayv1.BackUpResponse{Blobs: blob.ToBytes(part)}); err != nil {
			return err
		}
	}
	return chunk.SendFrom(file, func(piece []byte) error { return stream.Send(&assayv1.BackUpResponse{State: piece}) })
}

// NoteBackup records that a backup is complete.
func (s operatorService) NoteBackup(
	ctx context.Context, r *assayv1.NoteBackupRequest,
) (*assayv1.NoteBackupResponse, error) {
	if r.GetAge().AsDuration() < 0 {
		return nil, invalid("age", "must not be negative")
	} else if err := leaderOf(ctx).RequireUpgrade("recording a backup"); err != nil {
		return nil, err
	}
	note := &replicapb.NoteBackup{Time: timestamppb.New(time.Now().Add(-r.GetAge().AsDuration()))}
	_, err := s.node.Apply(&replicapb.Command{Kind: &replicapb.Command_NoteBackup{NoteBackup: note}})
	return &assayv1.NoteBackupResponse{}, err
}

// TakeBucket makes this cluster the owner of its folder in the S3 bucket.
func (s operatorService) TakeBucket(
	ctx context.Context, _ *assayv1.TakeBucketRequest,
) (*assayv1.TakeBucketResponse, error) {
	return &assayv1.TakeBucketResponse{}, s.node.Blobs.TakeBucket(ctx)
}
