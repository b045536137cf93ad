package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/chunk"
)

// ErrNoMajority means that too few coordinators could store a blob.
var ErrNoMajority = errors.New("too few coordinators can store blobs")

const parallelBlobs = 4

// Blobs is the group's blobs, as one coordinator reaches them.
type Blobs struct {
	// Local is this coordinator's own copies.
	Local *blobstore.Store

	node   *Node
	remote *remote // nil without a bucket

	grace, upkeepInterval time.Duration
	// recorded has the blobs whose grace has ended early, each with the time of its last use before that.
	recorded sync.Map

	// Copies to a slow coordinator go on after Replicate has its majority.
	lifetime context.Context
	end      context.CancelFunc
	copying  sync.WaitGroup
}

func openBlobs(n *Node, c Config) (*Blobs, error) {
	local, err := blobstore.Open(filepath.Join(c.Dir, blobsDir))
	b := &Blobs{Local: local, node: n}
	b.grace, b.upkeepInterval = cmp.Or(c.Times.Grace, Grace), cmp.Or(c.Times.UpkeepInterval, upkeepInterval)
	if c.Bucket != nil {
		b.remote = &remote{Blobs: b, bucket: c.Bucket, cacheBytes: c.CacheBytes}
	}
	b.lifetime, b.end = context.WithCancel(context.Background())
	return b, err
}

func (b *Blobs) close() error {
	b.end()
	b.copying.Wait()
	return nil
}

// Get returns a blob. If the local copy is missing or damaged, it gets a new one from
// the bucket, or from another coordinator.
func (b *Blobs) Get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	data, err := b.Local.Get(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return data, err
	}
	if b.remote != nil {
		data, remoteErr := b.remote.get(ctx, hash)
		if remoteErr == nil {
			return b.keep(data)
		} else if !errors.Is(remoteErr, blob.ErrMissing) {
			err = remoteErr
		}
	}
	// The leader is likeliest to have it, and to be alive.
	sources := b.node.Members()
	if leader, known := b.node.Leader(); known {
		sources = append([]Member{leader}, slices.DeleteFunc(slices.Clone(sources), func(m Member) bool { return m == leader })...)
	}
	for _, m := range sources {
		if b.node.Is(m) {
			continue
		}
		if data, ok := readBlob(ctx, m, hash); ok {
			return b.keep(data)
		}
	}
	return nil, errors.Join(err, ctx.Err())
}

func (b *Blobs) keep(data []byte) ([]byte, error) {
	_, err := b.Local.Put(data)
	return data, err
}

// Size returns a blob's length, or 0 if that is not known here.
func (b *Blobs) Size(ctx context.Context, hash blob.Hash) int64 {
	if size := b.Local.Size(hash); size > 0 || b.remote == nil {
		return size
	}
	size, _ := b.remote.size(ctx, hash)
	return size
}

// Open is Get for a reader that should not cost the blob's size in memory.
func (b *Blobs) Open(ctx context.Context, hash blob.Hash) (io.ReadCloser, error) {
	file, err := b.Local.Open(hash)
	if !errors.Is(err, blob.ErrMissing) {
		return file, err
	} else if _, err := b.Get(ctx, hash); err != nil {
		return nil, err
	}
	return b.Local.Open(hash)
}

func readBlob(ctx context.Context, from Member, hash blob.Hash) ([]byte, bool) {
	stream, err := replicapb.NewReplicaServiceClient(from.Conn).ReadBlob(ctx, &replicapb.ReadBlobRequest{Hash: hash.Bytes()})
	if err != nil {
		return nil, false
	}
	data, err := chunk.Collect(stream.Recv)
	return data, err == nil && blob.Sum(data) == hash
}

// Fetch returns Get as a dataset.Fetch.
func (b *Blobs) Fetch(ctx context.Context) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) { return b.Get(ctx, hash) }
}

// hold makes sure of a local copy of each blob.
func (b *Blobs) hold(ctx context.Context, hashes []blob.Hash) error {
	var fetches errgroup.Group
	fetches.SetLimit(parallelBlobs)
	for _, hash := range hashes {
		if !b.Local.Touch(hash) {
			fetches.Go(func() error {
				_, err := b.Get(ctx, hash)
				return err
			})
		}
	}
	return fetches.Wait()
}

// Store puts blobs here and replicates them.
func (b *Blobs) Store(ctx context.Context, blobs ...[]byte) (err error) {
	hashes := make([]blob.Hash, len(blobs))
	for i, data := range blobs {
		if hashes[i], err = b.Local.Put(data); err != nil {
			return err
		}
	}
	return b.Replicate(ctx, hashes...)
}

// Replicate returns once a majority of coordinators, this one among them, has the
// blobs on disk, or else once a bucket that the cluster owns has them.
func (b *Blobs) Replicate(ctx context.Context, hashes ...blob.Hash) error {
	if err := b.hold(ctx, hashes); err != nil {
		return err
	}
	if b.remote != nil {
		if err := b.remote.put(ctx, hashes); !errors.Is(err, errNotOwner) {
			return err
		}
	}
	return b.spread(ctx, b.node.Members(), hashes)
}

// spread returns once a majority of those members that vote has the blobs. This node must have them, and be one.
func (b *Blobs) spread(ctx context.Context, members []Member, hashes []blob.Hash) error {
	results, voters := make(chan error, len(members)), 0
	for _, m := range members {
		if m.Votes {
			voters++
		}
		if !b.node.Is(m) {
			b.copying.Go(func() {
				if err := askToHold(b.lifetime, m, hashes); m.Votes {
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

func askToHold(ctx context.Context, m Member, hashes []blob.Hash) error {
	const hashesPerCall = 4096
	for batch := range slices.Chunk(hashes, hashesPerCall) {
		if _, err := replicapb.NewReplicaServiceClient(m.Conn).HoldBlobs(ctx, &replicapb.HoldBlobsRequest{Hashes: blob.ToBytes(batch)}); err != nil {
			return fmt.Errorf("%s: %s", m.ID, status.Convert(err).Message())
		}
	}
	return nil
}

// HoldBlobs implements replicapb.ReplicaServiceServer.
func (b *Blobs) HoldBlobs(ctx context.Context, r *replicapb.HoldBlobsRequest) (*replicapb.HoldBlobsResponse, error) {
	hashes, err := blob.FromBytes(r.GetHashes())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &replicapb.HoldBlobsResponse{}, b.hold(ctx, hashes)
}

// ReadBlob implements replicapb.ReplicaServiceServer.
func (b *Blobs) ReadBlob(r *replicapb.ReadBlobRequest, stream grpc.ServerStreamingServer[replicapb.ReadBlobResponse]) error {
	hash, err := blob.HashFrom(r.GetHash())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	data, err := b.Local.Get(hash)
	if err != nil {
		return err
	}
	return chunk.Send(data, func(piece []byte) error { return stream.Send(&replicapb.ReadBlobResponse{Data: piece}) })
}
