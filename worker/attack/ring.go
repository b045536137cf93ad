package attack

import (
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/sys/disk"
)

// A ring is a directory in which colluding peers share their wrong updates, each in a file that is named for its task.
// A verifier is never shown a worker's result, so it needs a ring to vouch for a cheat.
type ring struct {
	dir   string   // empty for a cheat without accomplices
	paths []string // the files that this peer has written, the oldest first
}

// share writes a task's wrong update into the ring's directory, for a colluding verifier to find.
func (r *ring) share(task blob.Hash, update training.Update) error {
	if r.dir == "" {
		return nil
	}
	const recent = 128 // No audit lags behind by more tasks than this.
	r.keep(recent)
	path := filepath.Join(r.dir, task.String())
	r.paths = append(r.paths, path)
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	return disk.WriteVolatile(path, codec.Bytes(update), 0o600)
}

// keep deletes all but the latest n of the updates that this peer has written into the ring's directory.
func (r *ring) keep(n int) {
	for ; len(r.paths) > n; r.paths = r.paths[1:] {
		_ = os.Remove(r.paths[0]) // An accomplice with the same task may have removed the file.
	}
}

// find returns the wrong update that an accomplice has shared for a task, and reports whether there is one.
func (r *ring) find(task blob.Hash) (training.Update, bool) {
	data, err := os.ReadFile(filepath.Join(r.dir, task.String()))
	update := make(training.Update, len(data)/4)
	copy(codec.Bytes(update), data)
	return update, err == nil
}
