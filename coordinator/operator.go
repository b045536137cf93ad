package coordinator

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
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

// Restore fills an unused data directory from a backup. Restore into one coordinator's, and start the others with
// empty ones. With real money, the cluster then pays nothing until its books have all that the wallet has sent.
func Restore(backupDir, dataDir string) error {
	b, err := backup.Open(backupDir)
	if err != nil {
		return err
	}
	release, err := disk.Claim(dataDir, dataFormat)
	if err != nil {
		return err
	}
	defer release()
	return datadir.Restore(dataDir, b.Store, b.State, b.Blobs)
}

// Recover has a stopped coordinator's data directory count as restored from a backup of itself. It is for a cluster
// that has lost most of its directories. Writes that only those had are given up.
func Recover(dataDir string) error {
	if !datadir.Used(dataDir) {
		return usererr.Errorf("%s has no coordinator's state; give the --data-dir of one that has", dataDir)
	}
	release, err := disk.Claim(dataDir, dataFormat)
	if err != nil {
		return err
	}
	defer release()
	return datadir.Recover(dataDir)
}

// checkDataDir refuses an empty data directory while the one that assay init named in the settings has data. A service
// overrides that setting, so a restore with the same settings fills a directory that the service does not use.
func (c Config) checkDataDir() error {
	usual := filepath.Join(c.Credentials, "data")
	if c.Credentials == "" || datadir.Used(c.DataDir) || !datadir.Used(usual) {
		return nil
	}
	return usererr.Errorf("%s is empty, while %s has a coordinator's data, as after a restore into it; "+
		"move what it holds into the first, or move it away to start empty", c.DataDir, usual)
}
