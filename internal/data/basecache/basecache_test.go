package basecache

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A sample is a base of a little over 4 MiB, in three chunks: one of a small tensor, and two of a large one.
type sample struct {
	*pretrained.Manifest
	base  *graph.Base
	fetch dataset.Fetch
}

func newSample(t *testing.T, seed byte) sample {
	base, random := new(graph.Base), rand.NewChaCha8([32]byte{seed})
	var tensors []pretrained.Tensor
	for i, values := range []int{7, pretrained.ChunkBytes/2 + 5} {
		data := make([]byte, 2*values)
		_, _ = random.Read(data)
		tensors = append(tensors, pretrained.NewTensor(string(rune('a'+i)), codec.BF16, graph.Shape{values}, data))
		base.Tensors = append(base.Tensors, data)
	}
	m, err := pretrained.NewManifest([]byte(pretrained.Small["llama"]), tensors)
	jobtest.Check(t, err)
	return sample{m, base, m.Fetch(base)}
}

// load loads a sample, and checks its tensors and how many chunks were fetched.
func (s sample) load(t *testing.T, c *Cache, wantFetched int) *Lease {
	t.Helper()
	lease, err := c.Load(t.Context(), s.Manifest, s.fetch)
	jobtest.Check(t, err)
	t.Cleanup(func() { jobtest.Check(t, lease.Close()) })
	same := slices.EqualFunc(lease.Base.Tensors, s.base.Tensors, bytes.Equal)
	if !same || lease.Fetched != wantFetched {
		t.Errorf("the tensors are right: %v; %d chunks were fetched, want %d", same, lease.Fetched, wantFetched)
	}
	return lease
}

func open(t *testing.T, dir string, limitMiB int64) *Cache {
	c, err := Open(dir, limitMiB<<20)
	jobtest.Check(t, err)
	return c
}

func TestABaseIsFetchedOnceAndMended(t *testing.T) {
	dir, s := t.TempDir(), newSample(t, 1)
	jobtest.Check(t, s.load(t, open(t, dir, 5), 3).Close())
	c := open(t, dir, 5)
	first := s.load(t, c, 0)

	file, err := os.OpenFile(c.path(s.Hash()), os.O_WRONLY, 0)
	jobtest.Check(t, err)
	_, err = file.WriteAt([]byte("decay"), 1000)
	jobtest.Check(t, errors.Join(err, file.Close()))
	jobtest.Check(t, s.load(t, c, 1).Close())
	if !slices.EqualFunc(first.Base.Tensors, s.base.Tensors, bytes.Equal) {
		t.Error("the earlier lease does not see the mended chunk")
	}
}

func TestADownloadGoesOnWhereItStopped(t *testing.T) {
	c, s := open(t, t.TempDir(), 5), newSample(t, 1)
	var served atomic.Int32
	others, cut := make(chan struct{}), errors.New("the link is cut")
	_, err := c.Load(t.Context(), s.Manifest, func(hash blob.Hash) ([]byte, error) {
		if hash == s.Tensors[1].Chunks[1] {
			<-others
			return nil, cut
		} else if served.Add(1) == 2 {
			close(others)
		}
		return s.fetch(hash)
	})
	if !errors.Is(err, cut) || c.BytesInUse() != 0 {
		t.Fatalf("got %v, with %d bytes in use", err, c.BytesInUse())
	}
	s.load(t, c, 1)
}

func TestOnlyBasesThatAreNotInUseAreEvicted(t *testing.T) {
	c, first, second, third := open(t, t.TempDir(), 9), newSample(t, 1), newSample(t, 2), newSample(t, 3)
	first.load(t, c, 3)
	lease := second.load(t, c, 3)
	if _, err := c.Load(t.Context(), third.Manifest, third.fetch); !errors.Is(err, ErrNoRoom) {
		t.Fatalf("a third base got %v", err)
	}
	jobtest.Check(t, lease.Close())
	jobtest.Check(t, third.load(t, c, 3).Close())
	jobtest.Check(t, second.load(t, c, 3).Close())
	first.load(t, c, 0)

	jobtest.Check(t, c.Prune(func(blob.Hash) bool { return true }))
	if files, err := os.ReadDir(c.dir); err != nil || len(files) != 1 || files[0].Name() != first.Hash().String() {
		t.Errorf("pruning left %v, %v", files, err)
	}
}

func TestWrongBytesAreNeverMapped(t *testing.T) {
	s := newSample(t, 1)
	_, err := open(t, t.TempDir(), 5).Load(t.Context(), s.Manifest, func(hash blob.Hash) ([]byte, error) {
		data, err := s.fetch(hash)
		return make([]byte, len(data)), err
	})
	if err == nil {
		t.Error("a base of zeros was loaded")
	}
}
