// Package blobs replicates blobs, such as shards and checkpoints, which are too large for the Raft log. It keeps them
// on a majority of the coordinators or in an S3 bucket, repairs lost copies, and deletes the blobs that no record
// refers to.
package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/chunk"
)

// ErrNoMajority means that too few coordinators could store a blob.
var ErrNoMajority = errors.New("too few coordinators can store blobs")

const parallelBlobs = 4

// Store is the group's blobs, as one coordinator reaches them.
type Store struct {
	// Local is this coordinator's own copies.
	Local *blobstore.Store

	group  raftgroup.View
	state  *state.Store
	log    *slog.Logger
	remote *remote // nil without a bucket

	grace, upkeepInterval time.Duration
	// recorded has the blobs whose grace has ended early, each with the time of its last use before that.
	recorded sync.Map

	// Copies to a slow coordinator go on after Replicate has its majority.
	lifetime context.Context
	end      context.CancelFunc
	copying  sync.WaitGroup
}

// Config describes a Store.
type Config struct {
	// Dir is the folder of the local copies.
	Dir string
	// Group reaches the other coordinators, and State holds the records that refer to blobs.
	Group raftgroup.View
	State *state.Store
	// Bucket, unless nil, is the S3 bucket that holds the blobs. CacheBytes then bounds the size of the local copies.
	Bucket     *s3.Bucket
	CacheBytes int64
	// Grace and UpkeepInterval replace the default durations in tests. Zero stands for the default.
	Grace, UpkeepInterval time.Duration
	Log                   *slog.Logger
}

// Open opens the folder of local copies, or creates it.
func Open(c Config) (*Store, error) {
	local, err := blobstore.Open(c.Dir)
	s := &Store{Local: local, group: c.Group, state: c.State, log: c.Log}
	s.grace, s.upkeepInterval = cmp.Or(c.Grace, Grace), cmp.Or(c.UpkeepInterval, upkeepInterval)
	if c.Bucket != nil {
		s.remote = &remote{Store: s, bucket: c.Bucket, cacheBytes: c.CacheBytes}
	}
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s, err
}

// Close cancels the copies to other coordinators that are still under way, and waits for them to stop.
func (s *Store) Close() error {
	s.end()
	s.copying.Wait()
	return nil
}

// Get returns a blob. If the local copy is missing or damaged, it gets a new one from
// the bucket, or from another coordinator.
func (s *Store) Get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	data, err := s.Local.Get(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return data, err
	}
	if s.remote != nil {
		data, remoteErr := s.remote.get(ctx, hash)
		if remoteErr == nil {
			return s.keep(data)
		} else if !errors.Is(remoteErr, blob.ErrMissing) {
			err = remoteErr
		}
	}
	// The leader is likeliest to have it, and to be alive.
	sources := s.group.Members()
	if leader, known := s.group.Leader(); known {
		sources = append([]raftgroup.Member{leader}, slices.DeleteFunc(slices.Clone(sources), func(m raftgroup.Member) bool { return m == leader })...)
	}
	for _, m := range sources {
		if s.group.Is(m) {
			continue
		}
		if data, ok := readBlob(ctx, m, hash); ok {
			return s.keep(data)
		}
	}
	return nil, errors.Join(err, ctx.Err())
}

func (s *Store) keep(data []byte) ([]byte, error) {
	_, err := s.Local.Put(data)
	return data, err
}

// Size returns a blob's length, or 0 if that is not known here.
func (s *Store) Size(ctx context.Context, hash blob.Hash) int64 {
	if size := s.Local.Size(hash); size > 0 || s.remote == nil {
		return size
	}
	size, _ := s.remote.size(ctx, hash)
	return size
}

// Open is Get for a reader that should not cost the blob's size in memory.
func (s *Store) Open(ctx context.Context, hash blob.Hash) (io.ReadCloser, error) {
	file, err := s.Local.Open(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return file, err
	} else if _, err := s.Get(ctx, hash); err != nil {
		return nil, err
	}
	return s.Local.Open(hash)
}

func readBlob(ctx context.Context, from raftgroup.Member, hash blob.Hash) ([]byte, bool) {
	stream, err := replicapb.NewReplicaServiceClient(from.Conn).ReadBlob(ctx, &replicapb.ReadBlobRequest{Hash: hash.Bytes()})
	if err != nil {
		return nil, false
	}
	data, err := chunk.Collect(stream.Recv)
	return data, err == nil && blob.Sum(data) == hash
}

// Fetch returns Get as a dataset.Fetch.
func (s *Store) Fetch(ctx context.Context) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) { return s.Get(ctx, hash) }
}

// hold makes sure of a local copy of each blob.
func (s *Store) hold(ctx context.Context, hashes []blob.Hash) error {
	var fetches errgroup.Group
	fetches.SetLimit(parallelBlobs)
	for _, hash := range hashes {
		if !s.Local.Touch(hash) {
			fetches.Go(func() error {
				_, err := s.Get(ctx, hash)
				return err
			})
		}
	}
	return fetches.Wait()
}

// Put puts blobs here and replicates them.
func (s *Store) Put(ctx context.Context, blobs ...[]byte) (err error) {
	hashes := make([]blob.Hash, len(blobs))
	for i, data := range blobs {
		if hashes[i], err = s.Local.Put(data); err != nil {
			return err
		}
	}
	return s.Replicate(ctx, hashes...)
}

// Replicate returns once a majority of coordinators, this one among them, has the
// blobs on disk, or else once a bucket that the cluster owns has them.
func (s *Store) Replicate(ctx context.Context, hashes ...blob.Hash) error {
	if err := s.hold(ctx, hashes); err != nil {
		return err
	}
	if s.remote != nil {
		if err := s.remote.put(ctx, hashes); !errors.Is(err, errNotOwner) {
			return err
		}
	}
	return s.spread(ctx, s.group.Members(), hashes)
}

// ReplicateAll returns once a majority of these members has every blob that the state refers to. It does nothing if
// the blobs are in an S3 bucket that the cluster owns.
func (s *Store) ReplicateAll(ctx context.Context, members []raftgroup.Member) error {
	if s.remote != nil && s.BucketTrouble() == "" {
		return nil
	}
	named, err := s.Referenced(ctx, s.state.View)
	if err != nil {
		return err
	}
	hashes := slices.Collect(maps.Keys(named))
	if err := s.hold(ctx, hashes); err != nil {
		return err
	}
	return s.spread(ctx, members, hashes)
}

// spread returns once a majority of those members that vote has the blobs. This node must have them, and be one.
func (s *Store) spread(ctx context.Context, members []raftgroup.Member, hashes []blob.Hash) error {
	results, voters := make(chan error, len(members)), 0
	for _, m := range members {
		if m.Votes {
			voters++
		}
		if !s.group.Is(m) {
			s.copying.Go(func() {
				if err := askToHold(s.lifetime, m, hashes); m.Votes {
					results <- err
				}
			})
		}
	}
	var failures []error
	for holders := 1; 2*holders <= voters; {
		if holders+len(failures) == voters {
			return fmt.Errorf("%w: %w", ErrNoMajority, errors.Join(failures...))
		}
		select {
		case err := <-results:
			if err == nil {
				holders++
			} else {
				failures = append(failures, err)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func askToHold(ctx context.Context, m raftgroup.Member, hashes []blob.Hash) error {
	const hashesPerCall = 4096
	for batch := range slices.Chunk(hashes, hashesPerCall) {
		if _, err := replicapb.NewReplicaServiceClient(m.Conn).HoldBlobs(ctx, &replicapb.HoldBlobsRequest{Hashes: blob.ToBytes(batch)}); err != nil {
			return fmt.Errorf("%s: %s", m.ID, status.Convert(err).Message())
		}
	}
	return nil
}

// HoldBlobs implements replicapb.ReplicaServiceServer.
func (s *Store) HoldBlobs(ctx context.Context, r *replicapb.HoldBlobsRequest) (*replicapb.HoldBlobsResponse, error) {
	hashes, err := blob.FromBytes(r.GetHashes())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &replicapb.HoldBlobsResponse{}, s.hold(ctx, hashes)
}

// ReadBlob implements replicapb.ReplicaServiceServer.
func (s *Store) ReadBlob(r *replicapb.ReadBlobRequest, stream grpc.ServerStreamingServer[replicapb.ReadBlobResponse]) error {
	hash, err := blob.HashFrom(r.GetHash())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	data, err := s.Local.Get(hash)
	if err != nil {
		return err
	}
	return chunk.Send(data, func(piece []byte) error { return stream.Send(&replicapb.ReadBlobResponse{Data: piece}) })
}
