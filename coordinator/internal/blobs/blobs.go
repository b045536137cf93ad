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

	"golang.org/x/sync/semaphore"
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

// A Store is one coordinator's access to the cluster's blobs. It is safe for concurrent use.
type Store struct {
	// Local holds this coordinator's own copies of blobs.
	Local *blobstore.Store

	group  raftgroup.View
	state  *state.Store
	log    *slog.Logger
	remote *s3Remote // nil without an S3 bucket

	grace, upkeepInterval time.Duration
	// recorded has the blobs for which EndGrace was called. It maps each hash to the time of the blob's last use before
	// that call.
	recorded sync.Map
	// arriving maps each blob that is being fetched to a channel, which is closed at the end of that attempt. arrivals
	// bounds the number of such blobs.
	arriving sync.Map
	arrivals *semaphore.Weighted

	// lifetime bounds the copies to slow coordinators, which go on after Replicate has its majority.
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
	s := &Store{Local: local, group: c.Group, state: c.State, log: c.Log, arrivals: semaphore.NewWeighted(maxArrivals)}
	s.grace, s.upkeepInterval = cmp.Or(c.Grace, Grace), cmp.Or(c.UpkeepInterval, upkeepInterval)
	if c.Bucket != nil {
		s.remote = &s3Remote{Store: s, bucket: c.Bucket, cacheBytes: c.CacheBytes}
		s.remote.uploads = semaphore.NewWeighted(parallelBlobs)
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

// Get returns a blob that is known to be small. If the local copy is missing or damaged, Get fetches a new copy from
// the S3 bucket or from another coordinator.
func (s *Store) Get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	data, err := s.Local.Get(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return data, err
	} else if err := s.copyHere(ctx, hash, err); err != nil {
		return nil, err
	}
	return s.Local.Get(hash)
}

// GetIf is like Get, but first calls admit with the blob's size. If admit returns an error, the blob is not read.
func (s *Store) GetIf(ctx context.Context, hash blob.Hash, admit func(size int64) error) ([]byte, error) {
	file, err := s.Open(ctx, hash)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the file was only read
	if err := admit(file.Size()); err != nil {
		return nil, err
	}
	data := make([]byte, file.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

// Size returns a blob's length in bytes, or 0 if neither the local disk nor the S3 bucket has the blob.
func (s *Store) Size(ctx context.Context, hash blob.Hash) int64 {
	if size := s.Local.Size(hash); size > 0 || s.remote == nil {
		return size
	}
	size, _ := s.remote.size(ctx, hash)
	return size
}

// Open is like Get, but returns a reader, so that a blob on the local disk need not be loaded into memory.
func (s *Store) Open(ctx context.Context, hash blob.Hash) (*blobstore.File, error) {
	file, err := s.Local.Open(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return file, err
	} else if err := s.copyHere(ctx, hash, err); err != nil {
		return nil, err
	}
	return s.Local.Open(hash)
}

// Fetch returns Get as a dataset.Fetch.
func (s *Store) Fetch(ctx context.Context) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) { return s.Get(ctx, hash) }
}

// Put stores blobs on the local disk, and then replicates them.
func (s *Store) Put(ctx context.Context, blobs ...[]byte) (err error) {
	hashes := make([]blob.Hash, len(blobs))
	for i, data := range blobs {
		hashes[i], err = s.Local.Put(data)
		if err != nil {
			return err
		}
	}
	return s.Replicate(ctx, hashes...)
}

// Replicate makes blobs durable. It returns once they are in an S3 bucket that the cluster owns or, without such a
// bucket, on the disks of a majority of coordinators that includes this coordinator.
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
	referenced, err := s.Referenced(ctx, s.state.View)
	if err != nil {
		return err
	}
	hashes := slices.Collect(maps.Keys(referenced))
	if err := s.hold(ctx, hashes); err != nil {
		return err
	}
	return s.spread(ctx, members, hashes)
}

// spread asks the members to hold the blobs, and returns once a majority of the voting members has them. This
// coordinator must be one of the voters, and must have the blobs.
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

// askToHold has another coordinator fetch the blobs that it lacks, and waits until it has them.
func askToHold(ctx context.Context, m raftgroup.Member, hashes []blob.Hash) error {
	const hashesPerCall = 4096
	for batch := range slices.Chunk(hashes, hashesPerCall) {
		request := &replicapb.HoldBlobsRequest{Hashes: blob.ToBytes(batch)}
		if _, err := replicapb.NewReplicaServiceClient(m.Conn).HoldBlobs(ctx, request); err != nil {
			return fmt.Errorf("coordinator %s did not take the blobs: %s", m.ID, status.Convert(err).Message())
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
func (s *Store) ReadBlob(
	r *replicapb.ReadBlobRequest, stream grpc.ServerStreamingServer[replicapb.ReadBlobResponse],
) error {
	hash, err := blob.HashFrom(r.GetHash())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	file, err := s.Local.Open(hash)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // the file was only read
	return chunk.SendFrom(file, func(piece []byte) error {
		return stream.Send(&replicapb.ReadBlobResponse{Data: piece})
	})
}
