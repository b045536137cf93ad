package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
)

const (
	// parallelBlobs is how many blobs one call fetches or uploads at once.
	parallelBlobs = 4
	// maxArrivals is how many blobs all calls together fetch at once. Each may fill a stream's window with 8 MiB.
	maxArrivals = 8
)

// hold makes sure that this coordinator has a local copy of each blob, and fetches the missing blobs.
func (s *Store) hold(ctx context.Context, hashes []blob.Hash) error {
	return s.forMissing(hashes, func(hash blob.Hash) error {
		return s.copyHere(ctx, hash, fmt.Errorf("%w: %s", blob.ErrMissing, hash))
	})
}

// Supply makes sure that this coordinator has a local copy of each blob, and takes the missing blobs from source.
func (s *Store) Supply(ctx context.Context, hashes []blob.Hash, source dataset.Fetch) error {
	return s.forMissing(hashes, func(hash blob.Hash) error {
		return s.arrive(ctx, hash, func() error {
			data, err := source(hash)
			if err == nil {
				_, err = s.Local.Put(data)
			}
			return err
		})
	})
}

// forMissing marks the local copies of blobs as used, and calls get in parallel for the blobs that have no local copy.
func (s *Store) forMissing(hashes []blob.Hash, get func(blob.Hash) error) error {
	var fetches errgroup.Group
	fetches.SetLimit(parallelBlobs)
	for _, hash := range hashes {
		if !s.Local.Touch(hash) {
			fetches.Go(func() error { return get(hash) })
		}
	}
	return fetches.Wait()
}

// arrive calls store to make a local copy of a blob, unless another call has made one meanwhile. So a blob that many
// calls want at once is fetched once.
func (s *Store) arrive(ctx context.Context, hash blob.Hash, store func() error) error {
	mine := make(chan struct{})
	for {
		other, busy := s.arriving.LoadOrStore(hash, mine)
		if !busy {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer close(mine)
	defer s.arriving.Delete(hash)
	if s.Local.Touch(hash) {
		return nil
	} else if err := s.arrivals.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.arrivals.Release(1)
	return store()
}

// copyHere makes a local copy of a blob, from the S3 bucket or from another coordinator. missing is the error to return
// if nobody has the blob.
func (s *Store) copyHere(ctx context.Context, hash blob.Hash, missing error) error {
	return s.arrive(ctx, hash, func() error {
		if s.remote != nil {
			err := s.remote.download(ctx, hash)
			if err == nil {
				return nil
			} else if !errors.Is(err, blob.ErrMissing) {
				missing = err
			}
		}
		// The leader is the likeliest to have the blob, and to be alive. If it is replaced meanwhile, it is asked last.
		sources := s.group.Members()
		if leader, known := s.group.Leader(); known && !s.group.Is(leader) {
			if copied, err := s.copyFromLeader(ctx, leader, hash); copied || err != nil {
				return err
			}
			sources = slices.DeleteFunc(sources, func(m raftgroup.Member) bool { return m == leader })
			if current, _ := s.group.Leader(); current != leader {
				sources = append(sources, leader)
			}
		}
		for _, m := range slices.DeleteFunc(sources, s.group.Is) {
			if copied, err := s.copyFrom(ctx, m, hash); copied || err != nil {
				return err
			}
		}
		return errors.Join(missing, ctx.Err())
	})
}

// copyFromLeader is like copyFrom, but gives up once the leader has been replaced. A copy from a frozen leader would
// otherwise hold up the next leader, which computes the same checkpoint, until the connection timed out.
func (s *Store) copyFromLeader(ctx context.Context, leader raftgroup.Member, hash blob.Hash) (copied bool, err error) {
	const pollInterval = 250 * time.Millisecond
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() {
		for wait.For(ctx, pollInterval) == nil {
			if current, known := s.group.Leader(); known && current != leader {
				cancel()
			}
		}
	})
	return s.copyFrom(ctx, leader, hash)
}

// copyFrom streams a blob from another coordinator to the local disk. It reports false if that coordinator does not
// send the right bytes, and returns an error only if the disk fails.
func (s *Store) copyFrom(ctx context.Context, from raftgroup.Member, hash blob.Hash) (copied bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	service := replicapb.NewReplicaServiceClient(from.Conn)
	stream, streamErr := service.ReadBlob(ctx, &replicapb.ReadBlobRequest{Hash: hash.Bytes()})
	if streamErr != nil {
		return false, nil
	}
	err = s.Local.PutAs(hash, func(w io.Writer) error {
		_, err := io.Copy(w, &chunk.Reader{Next: func() ([]byte, error) {
			var m *replicapb.ReadBlobResponse
			m, streamErr = stream.Recv()
			return m.GetData(), streamErr
		}})
		return err
	})
	if streamErr != nil && !errors.Is(streamErr, io.EOF) || errors.Is(err, blobstore.ErrWrongHash) {
		return false, nil
	}
	return err == nil, err
}
