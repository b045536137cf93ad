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

// SpillBytes is the size from which weights that wait for an audit are kept on disk rather than in memory.
const SpillBytes = 4 << 20

// Weights is the model's weights at the start of one round. It lives for as long as any task needs it, never changes,
// and is safe for concurrent use.
type Weights struct {
	Hash blob.Hash

	deltaLog
	size   int
	mu     sync.Mutex
	values []float32 // nil once spilled
	path   string
}

// NewWeights takes ownership of the weights in a training state. Unless change is nil, it is the model delta that
// turned last into these weights.
func NewWeights(s *training.State, last *Weights, change training.Change) *Weights {
	w := &Weights{
		Hash: training.Hash(s.Weights), deltaLog: deltaLog{round: s.Round, rooted: s.Round == 0},
		size: len(s.Weights), values: s.Weights,
	}
	if change != nil {
		w.deltaLog = last.deltaLogAfter(change)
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
	err = errors.Join(err, file.Close())
	if err == nil && training.Hash(values) != w.Hash {
		// A referee that used damaged weights would convict honest workers.
		err = fmt.Errorf("the weights in %s are damaged: they do not have the hash %s", w.path, w.Hash)
	}
	return values, err
}

// Spill moves large weights to a file in dir, which is deleted once nothing refers to w.
func (w *Weights) Spill(dir string) error {
	if 4*w.size < SpillBytes {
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
	err = errors.Join(err, file.Close())
	if err == nil {
		w.values, w.path = nil, file.Name()
	}
	return err
}
