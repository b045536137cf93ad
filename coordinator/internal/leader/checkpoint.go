package leader

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
)

// A pendingCheckpoint is a copy of the training state that waits for its segment's audits. With Adam it has three times
// the size of the weights, so a large one waits in a file.
type pendingCheckpoint struct {
	data []byte // nil if the checkpoint is in a file

	path string
	hash blob.Hash // the hash of what was written to the file
	err  error     // why the file could not be written
}

// newPendingCheckpoint copies a state into memory, or into a file in spillDir. The caller must discard the result.
func newPendingCheckpoint(s *training.State, spillDir string) *pendingCheckpoint {
	pieces := s.CheckpointPieces()
	if 4*len(s.Weights) < fleet.SpillBytes {
		return &pendingCheckpoint{data: slices.Concat(pieces...)}
	}
	file, err := os.CreateTemp(spillDir, "checkpoint-*")
	if err != nil {
		return &pendingCheckpoint{err: err}
	}
	hasher := blob.NewHasher()
	for _, piece := range pieces {
		_, _ = hasher.Write(piece) // hashing cannot fail
		if err == nil {
			_, err = file.Write(piece)
		}
	}
	return &pendingCheckpoint{path: file.Name(), hash: hasher.Hash(), err: errors.Join(err, file.Close())}
}

// putIn stores the checkpoint as a blob, and returns its hash.
func (c *pendingCheckpoint) putIn(store *blobstore.Store) (blob.Hash, error) {
	if c.err != nil {
		return blob.Hash{}, fmt.Errorf("cannot write a checkpoint: %w", c.err)
	} else if c.data != nil {
		return store.Put(c.data)
	}
	file, err := os.Open(c.path)
	if err != nil {
		return blob.Hash{}, err
	}
	hash, err := store.PutFrom(file)
	if err == nil && hash != c.hash {
		err = fmt.Errorf("the checkpoint in %s is damaged: it does not have the hash %s", c.path, c.hash)
	}
	return hash, errors.Join(err, file.Close())
}

// discard deletes the checkpoint's file, if it has one. c may be nil.
func (c *pendingCheckpoint) discard() {
	if c != nil && c.path != "" {
		_ = os.Remove(c.path) // the folder is cleared when the coordinator starts
	}
}
