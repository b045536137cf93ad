package tensors

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// filled returns a tensor of n distinct values, which it writes in uneven pieces, and those values.
func filled(shelf *Shelf, n int) (*Tensor, []float32) {
	t, values := shelf.Create(n), make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	for piece := range slices.Chunk(codec.Bytes(values), 9_999) {
		_, _ = t.Write(piece)
	}
	return t, values
}

func TestAnyRangeReadsBackFromMemoryAndFromAFile(t *testing.T) {
	const n = 50_001
	store, dice := Open(t.TempDir(), 1<<20), rand.New(rand.NewPCG(1, 1))
	defer store.Close()
	shelf := store.NewShelf(4 * n)
	for _, inMemory := range []bool{true, false} {
		tensor, values := filled(shelf, n)
		all, err := io.ReadAll(tensor.Reader())
		if err != nil || !bytes.Equal(all, codec.Bytes(values)) || (tensor.Resident() != nil) != inMemory {
			t.Fatalf("in memory: %v, with the error %v", tensor.Resident() != nil, err)
		}
		for range 200 {
			from := dice.IntN(n)
			got := make([]float32, dice.IntN(n-from+1))
			if err := tensor.Read(from, got); err != nil || !slices.Equal(got, values[from:][:len(got)]) {
				t.Fatalf("%d values from %d are wrong: %v", len(got), from, err)
			}
		}
	}
}

func TestTheLastReleaseFreesTheDiskAndTheMemory(t *testing.T) {
	const n = 10_000
	dir := t.TempDir()
	store := Open(dir, 4*n)
	shelf := store.NewShelf(4 * n)
	resident, spilled := shelf.Create(n), shelf.Create(n)
	if tooMany, _ := filled(shelf, n); !errors.Is(tooMany.Err(), ErrDisk) || spilled.Err() != nil {
		t.Errorf("past the bound the error is %v, and within it %v", tooMany.Err(), spilled.Err())
	}
	memory := &resident.Resident()[0]
	spilled.Retain()
	spilled.Release()
	if store.Used() != 4*n {
		t.Errorf("%d bytes are used while a reference is left", store.Used())
	}
	spilled.Release()
	resident.Release()
	if again := shelf.Create(n); &again.Resident()[0] != memory || store.Used() != 0 {
		t.Errorf("the memory is not used again, or %d bytes of disk are left", store.Used())
	}
	shelf.Create(n)
	store.Close()
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("the directory still holds %v, %v", left, err)
	}
}

func TestADamagedFileIsNeverRead(t *testing.T) {
	store := Open(t.TempDir(), 1<<20)
	defer store.Close()
	tensor, values := filled(store.NewShelf(0), 20_000)
	_, err := tensor.file.WriteAt([]byte{0xff}, 4*9_000)
	jobtest.Check(t, err)
	jobtest.Check(t, tensor.Read(0, values[:8_000]))
	for _, part := range [][]float32{values[:1], values[:10_000]} {
		if err := tensor.Read(8_999, part); !errors.Is(err, ErrDisk) {
			t.Errorf("reading %d values gives the error %v", len(part), err)
		}
	}
}
