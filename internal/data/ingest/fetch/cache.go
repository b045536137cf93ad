package fetch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/assay/assay/internal/sys/disk"
)

// keepFor is how long a download stays in the cache after it was last used.
const keepFor = 30 * 24 * time.Hour

// These are the endings of the files of one entry.
const (
	wholeEnding   = ".data"
	partialEnding = ".partial"
	stateEnding   = ".json"
	lockEnding    = ".lock"
)

// An entry is one URL's place in the cache. Its files are named by a hash, since a URL may hold a secret. Only the
// process that holds the entry's lock changes them.
type entry struct {
	path  string // the path of the entry's files, without their endings
	lock  *flock.Flock
	state struct {
		Whole   version `json:"whole"`
		Partial version `json:"partial"`
	}
}

// openEntry waits for the lock of a request's entry. A request with a checksum has the entry of that checksum, so that
// a signed URL finds its file again although its query changes.
func openEntry(ctx context.Context, r Request) (*entry, error) {
	if err := os.MkdirAll(r.Cache, 0o700); err != nil {
		return nil, err
	}
	key := sha256.Sum256([]byte(cmp.Or(r.Checksum, r.URL)))
	e := &entry{path: filepath.Join(r.Cache, hex.EncodeToString(key[:]))}
	e.lock = flock.New(e.path + lockEnding)
	if _, err := e.lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return nil, err
	}
	stored, _ := os.ReadFile(e.path + stateEnding) // Without a state, the file is downloaded again.
	_ = json.Unmarshal(stored, &e.state)
	e.pruneOthers()
	return e, nil
}

func (e *entry) close() { _ = e.lock.Close() } // The lock also ends with the process.

// pruneOthers removes the files of other entries that have not been used for a long time. It ignores failures, which
// only leave a file in place.
func (e *entry) pruneOthers() {
	folder := filepath.Dir(e.path)
	files, _ := os.ReadDir(folder)
	for _, f := range files {
		ending := filepath.Ext(f.Name())
		other := filepath.Join(folder, strings.TrimSuffix(f.Name(), ending))
		info, err := f.Info()
		if err != nil || other == e.path || ending != wholeEnding && ending != partialEnding ||
			time.Since(info.ModTime()) < keepFor {
			continue
		}
		lock := flock.New(other + lockEnding)
		if isFree, _ := lock.TryLock(); isFree {
			_ = os.Remove(other + ending)
		}
		_ = lock.Close()
	}
}

func (e *entry) partialPath() string { return e.path + partialEnding }

func (e *entry) hasWhole() bool {
	_, err := os.Stat(e.path + wholeEnding)
	return err == nil
}

// openWhole opens the downloaded file, and marks it as used.
func (e *entry) openWhole() (*os.File, error) {
	_ = os.Chtimes(e.path+wholeEnding, time.Time{}, time.Now()) // A failure only lets the file be pruned sooner.
	return os.Open(e.path + wholeEnding)
}

// hasChecksum reports whether the whole file is in the cache, and has the given SHA-256.
func (e *entry) hasChecksum(checksum string) bool {
	if checksum == "" {
		return false
	}
	file, err := os.Open(e.path + wholeEnding)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // The file was only read.
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == checksum
}

// resumableBytes returns the size of the partial file if a download can go on from it, and otherwise 0. Going on needs
// a version or a checksum, either of which shows if the file has changed meanwhile.
func (e *entry) resumableBytes(r Request) int64 {
	info, err := os.Stat(e.partialPath())
	if err != nil || e.state.Partial.forRange() == "" && r.Checksum == "" {
		return 0
	}
	return info.Size()
}

func (e *entry) saveState() error {
	text, err := json.Marshal(e.state)
	if err != nil {
		return err
	}
	return os.WriteFile(e.path+stateEnding, text, 0o600) // A state that is cut off reads as no state.
}

// startPartial empties the partial file, and then records the version that it will hold.
func (e *entry) startPartial(v version) error {
	if err := os.WriteFile(e.partialPath(), nil, 0o600); err != nil {
		return err
	}
	e.state.Partial = v
	return e.saveState()
}

func (e *entry) dropPartial() error {
	if err := os.Remove(e.partialPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// finishPartial makes the partial file the whole one. The old version is forgotten first, so that a crash never leaves
// a file under another file's version.
func (e *entry) finishPartial() error {
	e.state.Whole = version{}
	if err := e.saveState(); err != nil {
		return err
	} else if err := disk.Rename(e.partialPath(), e.path+wholeEnding); err != nil {
		return err
	}
	e.state.Whole, e.state.Partial = e.state.Partial, version{}
	return e.saveState()
}
