package dashboard

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// accountKey is the context key under which a heavy route finds its visitor's account.
type accountKey struct{}

func visitorOf(ctx context.Context) *assayv1.Account {
	return ctx.Value(accountKey{}).(*assayv1.Account)
}

// holdMemory runs work under a lease for the visitor's account, as memory.Budget.Hold does. Of the gRPC calls, work may
// make only GetBlob. Others may wait for a lease from this same budget, which would then never be free.
func (s *server) holdMemory(ctx context.Context, work func(*memory.Meter) error) (*memory.Lease, error) {
	lease, err := s.Memory.Hold(ctx, visitorOf(ctx).GetName(), work)
	if tooLarge, ok := errors.AsType[*memory.TooLargeError](err); ok {
		return nil, status.Errorf(codes.FailedPrecondition, "this takes %d MiB, which is more than the coordinator's "+
			"--memory has room for; the command line does the same on your own machine", tooLarge.Bytes>>20)
	}
	return lease, err
}

// withMemory is like holdMemory, but releases the lease.
func (s *server) withMemory(ctx context.Context, work func(*memory.Meter) error) error {
	lease, err := s.holdMemory(ctx, work)
	lease.Release()
	return err
}

// fetch returns a function that gets a blob from the cluster as the visitor in ctx. It is for small blobs of a job that
// the cluster has accepted, such as shards.
func (s *server) fetch(ctx context.Context) dataset.Fetch {
	return withBuiltIn(func(hash blob.Hash) (data []byte, err error) {
		err = client.Patiently(ctx, func() (err error) {
			data, err = client.GetBlob(ctx, s.Conn, hash, "")
			return err
		})
		return data, err
	})
}

// meteredFetch is like fetch, but for blobs of any size, which it reports to a meter. modelFiles are the blobs that
// stay in memory as part of a model.
func (s *server) meteredFetch(ctx context.Context, meter *memory.Meter, modelFiles ...blob.Hash) dataset.Fetch {
	return withBuiltIn(func(hash blob.Hash) ([]byte, error) {
		var first start
		err := client.Patiently(ctx, func() error { return client.CopyBlob(ctx, s.Conn, hash, "", &first) })
		if err == nil {
			err = meter.Blob(first.total, slices.Contains(modelFiles, hash))
		}
		switch {
		case err != nil:
			return nil, err
		case first.total > int64(len(first.data)):
			return s.fetch(ctx)(hash)
		case blob.Sum(first.data) != hash:
			return nil, status.Errorf(codes.DataLoss, "blob %s arrived damaged", hash)
		}
		return first.data, nil
	})
}

// A start is a writer that keeps the first MiB of a blob, and only counts the rest.
type start struct {
	data  []byte
	total int64
}

func (s *start) Write(piece []byte) (int, error) {
	const keptBytes = 1 << 20
	s.data, s.total = append(s.data, piece[:min(len(piece), keptBytes-len(s.data))]...), s.total+int64(len(piece))
	return len(piece), nil
}

// withBuiltIn returns a function that takes the blobs of the built-in dataset from the program, and any other blob from
// fetch. The cluster serves the built-in blobs to an account only once that account has a job on them.
func withBuiltIn(fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		digits, err := ingest.SharedBuiltIn()
		if err != nil {
			return nil, err
		} else if data, err := digits.Fetch(hash); err == nil {
			return data, nil
		}
		return fetch(hash)
	}
}
