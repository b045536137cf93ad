package modelfolder

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/sys/disk"
)

// A cache keeps small records about the models on this machine. A record only saves work, so the cache ignores every
// failure to write one, and treats a damaged record as missing.
type cache struct {
	dir string // "" if the user has no folder for caches
	// leastBytes is the size of the smallest file whose hashes are kept.
	leastBytes int64
	// leastAge is how long a file must have been unchanged for its hashes to be kept. A second change within one tick
	// of the file system's clock would leave the file's times as they are.
	leastAge time.Duration
}

func userCache() cache {
	dir, err := os.UserCacheDir()
	if err != nil {
		return cache{}
	}
	return cache{dir: filepath.Join(dir, "assay", "models"), leastBytes: 64 << 20, leastAge: 2 * time.Second}
}

func (c cache) path(key string) string { return filepath.Join(c.dir, blob.Sum([]byte(key)).String()) }

// load decodes the record that has this key, and reports whether there is an intact one.
func (c cache) load(key string, into any) bool {
	if c.dir == "" {
		return false
	}
	record, _ := os.ReadFile(c.path(key)) // A missing record fails the check of its sum.
	sum, body, _ := bytes.Cut(record, []byte("\n"))
	return string(sum) == blob.Sum(body).String() && json.Unmarshal(body, into) == nil
}

func (c cache) store(key string, value any) {
	if body, err := json.Marshal(value); err == nil && c.dir != "" && os.MkdirAll(c.dir, 0o700) == nil {
		_ = disk.WriteVolatile(c.path(key), fmt.Appendf(nil, "%s\n%s", blob.Sum(body), body), 0o600)
	}
}

// hashTensors returns some of a file's tensors with the hashes of their chunks. It reuses the hashes of an earlier call
// if the file system shows that the file has not changed since. progress may be nil.
func (c cache) hashTensors(ctx context.Context, file *tensorfile.File, tensors []tensorfile.Tensor,
	progress func(what string, done, total int64),
) (hashed []pretrained.Tensor, _ error) {
	identity, changed := identify(file.Info)
	isKept := identity != "" && file.Info.Size() >= c.leastBytes && time.Since(changed) >= c.leastAge
	key := fmt.Sprint("chunks of ", pretrained.ChunkBytes, " in ", file.Path, " as ", identity)
	for _, t := range tensors {
		key += fmt.Sprint(t.Entry)
	}
	if isKept && c.load(key, &hashed) {
		return hashed, nil
	}
	hashed = nil
	var done int64
	for _, t := range tensors {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		hashed = append(hashed, pretrained.NewTensor(t.Name, t.Element, t.Shape, t.Data))
		done += int64(len(t.Data))
		if progress != nil {
			progress("bytes of "+filepath.Base(file.Path)+" hashed", done, file.Info.Size())
		}
	}
	if isKept {
		c.store(key, hashed)
	}
	return hashed, nil
}

// rememberFolder records where the base with this hash was last seen. A cluster never learns that path, so an adapter
// that is downloaded from a cluster finds its base by this record.
func rememberFolder(base blob.Hash, folder string) {
	userCache().store("folder of "+base.String(), folder)
}

// LastFolder returns the folder in which this user last opened the base that has this hash, or "".
func LastFolder(base blob.Hash) (folder string) {
	userCache().load("folder of "+base.String(), &folder)
	return folder
}
