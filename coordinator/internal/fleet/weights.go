package fleet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
)

// spillBytes is the size from which a model that waits for an audit does so on disk.
const spillBytes = 4 << 20

// Weights is one round's model, which lives for as long as any order needs it. It
// never changes, and is safe for concurrent use.
type Weights struct {
	Hash blob.Hash

	trail
	size   int
	mu     sync.Mutex
	values []float32 // nil once spilled
	path   string
}

// NewWeights takes over those of a state. A change, unless nil, is what made them of the last ones.
func NewWeights(s *training.State, last *Weights, change training.Change) *Weights {
	w := &Weights{Hash: training.Hash(s.Weights), trail: trail{round: s.Round, rooted: s.Round == 0}, size: len(s.Weights), values: s.Weights}
	if change != nil {
		w.trail = last.trailAfter(change)
	}
	return w
}

// Values returns the weights, which the caller must not change.
func (w *Weights) Values() ([]float32, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.values != nil {
		return w.values, nil
	}
	file, err := os.Open(w.path)
	if err != nil {
		return nil, err
	}
	values := make([]float32, w.size)
	_, err = io.ReadFull(file, codec.Bytes(values))
	if err = errors.Join(err, file.Close()); err == nil && training.Hash(values) != w.Hash {
		err = fmt.Errorf("%s is damaged", w.path) // a referee that used it would convict the honest
	}
	return values, err
}

// Spill moves large weights to a file in dir, which is deleted once nothing refers to w.
func (w *Weights) Spill(dir string) error {
	if 4*w.size < spillBytes {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.values == nil {
		return nil
	}
	file, err := os.CreateTemp(dir, "model-*")
	if err != nil {
		return err
	}
	runtime.AddCleanup(w, func(path string) { _ = os.Remove(path) }, file.Name())
	_, err = file.Write(codec.Bytes(w.values))
	if err = errors.Join(err, file.Close()); err == nil {
		w.values, w.path = nil, file.Name()
	}
	return err
}
