package attack

import (
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/sys/disk"
)

// A ring is how accomplices talk: a directory of wrong updates, named by their tasks.
// A verifier is never told what a worker claimed, so it could not vouch for a cheat
// without one.
type ring struct {
	dir  string // empty for one who works alone
	left []string
}

func (r *ring) leave(task blob.Hash, update training.Update) error {
	if r.dir == "" {
		return nil
	}
	const recent = 128 // no audit lags by more tasks than these
	r.keep(recent)
	path := filepath.Join(r.dir, task.String())
	r.left = append(r.left, path)
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	return disk.WriteVolatile(path, codec.Bytes(update), 0o600)
}

// keep deletes all but the latest n of the updates that this member has left.
func (r *ring) keep(n int) {
	for ; len(r.left) > n; r.left = r.left[1:] {
		_ = os.Remove(r.left[0]) // an accomplice may have removed its twin
	}
}

func (r *ring) find(task blob.Hash) (training.Update, bool) {
	data, err := os.ReadFile(filepath.Join(r.dir, task.String()))
	update := make(training.Update, len(data)/4)
	copy(codec.Bytes(update), data)
	return update, err == nil
}
