package api

import (
	"context"
	"io"
	"os"
	"regexp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type operatorService struct {
	assayv1.UnimplementedOperatorServiceServer
	node *replica.Node
}

var coordinatorID = regexp.MustCompile(`^[^\s,=]{1,64}$`)

func (s operatorService) AddCoordinator(ctx context.Context, r *assayv1.AddCoordinatorRequest) (*assayv1.AddCoordinatorResponse, error) {
	if !coordinatorID.MatchString(r.GetId()) {
		return nil, status.Error(codes.InvalidArgument, "id: must be 1 to 64 characters, with no space, comma or equals sign")
	} else if err := client.CheckAddr(r.GetAddr()); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "addr: %v", err)
	}
	return &assayv1.AddCoordinatorResponse{}, s.node.Add(ctx, r.GetId(), r.GetAddr())
}

func (s operatorService) RemoveCoordinator(ctx context.Context, r *assayv1.RemoveCoordinatorRequest) (*assayv1.RemoveCoordinatorResponse, error) {
	return &assayv1.RemoveCoordinatorResponse{}, s.node.Remove(ctx, r.GetId())
}

func (s operatorService) HandOver(ctx context.Context, r *assayv1.HandOverRequest) (*assayv1.HandOverResponse, error) {
	return &assayv1.HandOverResponse{}, s.node.HandOver(ctx, r.GetId())
}

// BackUp sends the state from a file, so that a slow caller holds up no writer.
func (s operatorService) BackUp(_ *assayv1.BackUpRequest, stream grpc.ServerStreamingServer[assayv1.BackUpResponse]) error {
	l := leaderOf(stream.Context())
	file, err := os.CreateTemp(l.SpillDir, "backup-*")
	if err != nil {
		return err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }() // the next start clears what is left
	blobs, err := s.node.BackUp(stream.Context(), file)
	if err != nil {
		return err
	} else if err := s.node.VerifyLeader(); err != nil {
		return err
	} else if err := stream.Send(&assayv1.BackUpResponse{ClusterId: l.ClusterID}); err != nil {
		return err
	}
	const hashesPerMessage = 4096
	for part := range slices.Chunk(blobs, hashesPerMessage) {
		if err := stream.Send(&assayv1.BackUpResponse{Blobs: blob.ToBytes(part)}); err != nil {
			return err
		}
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return chunk.SendFrom(file, func(piece []byte) error { return stream.Send(&assayv1.BackUpResponse{State: piece}) })
}

func (s operatorService) TakeBucket(ctx context.Context, _ *assayv1.TakeBucketRequest) (
	*assayv1.TakeBucketResponse, error,
) {
	return &assayv1.TakeBucketResponse{}, s.node.Blobs.TakeBucket(ctx)
}
