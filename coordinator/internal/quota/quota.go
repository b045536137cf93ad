// Package quota tracks which blobs each account holds, and keeps their total size within the account's storage limit.
//
// An account holds the blobs that its jobs, datasets and models refer to, and those that it has uploaded within the
// last hour. Two accounts may hold the same blob, but neither may be able to find that out. So to an account, every
// blob that it does not hold is missing. An admin holds every blob. Every account may read the blobs of the public
// models, which count toward no limit.
package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/onnx"
)

const (
	// leastBytes is the smallest size that a blob is counted as, which also bounds the number of blobs.
	leastBytes = 16 << 10
	// recountTime is how often an account's blobs are counted again while the state does not change. An upload may
	// count for this long after its hour has passed.
	recountTime = time.Minute
)

// A Holdings tracks the blobs of every account for one term of leadership. It is safe for concurrent use.
type Holdings struct {
	node       *replica.Node
	limitBytes func() int64

	// mu guards the map only. It is never held together with the lock of a holder.
	mu       sync.Mutex
	accounts map[string]*holder
}

// New returns the holdings of all accounts, each of which may store as many bytes as limitBytes returns at the time.
func New(node *replica.Node, limitBytes func() int64) *Holdings {
	return &Holdings{node: node, limitBytes: limitBytes, accounts: map[string]*holder{}}
}

// A holder is the list of blobs that one account holds.
type holder struct {
	mu        sync.Mutex
	uploads   map[blob.Hash]upload              // the blobs that were uploaded recently
	manifests map[blob.Hash]*dataset.Manifest   // a cache of the manifests of the account's datasets
	models    map[blob.Hash]map[blob.Hash]int64 // a cache of the sizes of each pretrained model's blobs, by its index
	arriving  int64                             // the bytes of unfinished uploads

	// These fields describe every blob that the account held when the Raft entry with the index applied was the last.
	sizes     map[blob.Hash]int64
	bytes     int64
	applied   uint64
	countedAt time.Time
}

type upload struct {
	size int64
	when time.Time
}

// add counts a blob among the account's blobs, in place of any earlier count of the same blob.
func (a *holder) add(hash blob.Hash, size int64) {
	size = max(size, leastBytes)
	a.bytes, a.sizes[hash] = a.bytes+size-a.sizes[hash], size
}

// withHolder brings an account's list of blobs up to date, and calls use on it with the holder's lock held.
func (h *Holdings) withHolder(ctx context.Context, account string, use func(a *holder)) error {
	h.mu.Lock()
	a := h.accounts[account]
	if a == nil {
		a = &holder{uploads: map[blob.Hash]upload{}}
		h.accounts[account] = a
	}
	h.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	var (
		named   *state.Named
		applied uint64
	)
	if err := h.node.State.View(func(tx *state.Tx) {
		applied = tx.Applied()
		if applied != a.applied || time.Since(a.countedAt) > recountTime {
			named = new(tx.BlobsOf(account))
		}
	}); err != nil {
		return err
	}
	if named != nil {
		h.recount(ctx, a, *named)
		if err := ctx.Err(); err != nil { // the count may lack a manifest
			a.countedAt = time.Time{}
			return err
		}
		a.applied, a.countedAt = applied, time.Now()
	}
	use(a)
	return nil
}

// recount rebuilds an account's list of blobs from its recent uploads and from the blobs that its records refer to.
func (h *Holdings) recount(ctx context.Context, a *holder, named state.Named) {
	a.sizes, a.bytes = map[blob.Hash]int64{}, 0
	maps.DeleteFunc(a.uploads, func(_ blob.Hash, u upload) bool { return time.Since(u.when) > blobs.Grace })
	for hash, u := range a.uploads {
		a.add(hash, u.size)
	}
	known := a.manifests
	a.manifests = map[blob.Hash]*dataset.Manifest{}
	for hash := range named.Manifests {
		m := known[hash]
		named.Others[hash] = true
		if m == nil {
			var err error
			m, err = dataset.Load(hash, h.node.Blobs.Fetch(ctx))
			if err != nil {
				continue // the account must still be able to upload the dataset again, or to remove it
			}
		}
		a.manifests[hash] = m
		for split := range dataset.Test + 1 {
			for i, shard := range m.Part(split).Shards {
				a.add(shard, int64(m.RowBytes()*min(m.ShardRows(), m.Part(split).Rows-i*m.ShardRows())))
			}
		}
	}
	h.countModels(ctx, a, named)
	for hash := range named.Others {
		a.add(hash, h.node.Blobs.Size(ctx, hash))
	}
}

// countModels adds the blobs of an account's pretrained models to the account's list.
func (h *Holdings) countModels(ctx context.Context, a *holder, named state.Named) {
	known := a.models
	a.models = map[blob.Hash]map[blob.Hash]int64{}
	for index := range named.Pretrained {
		sizes := known[index]
		if sizes == nil {
			model, err := blobs.LoadPretrained(index, h.node.Blobs.Fetch(ctx))
			if err != nil {
				continue // the account must still be able to upload the model again, or to remove it
			}
			sizes = map[blob.Hash]int64{}
			for _, hash := range model.Index.Blobs() {
				sizes[hash] = h.node.Blobs.Size(ctx, hash)
			}
			for hash, size := range model.Base.Sizes() {
				sizes[hash] = int64(size)
			}
		}
		a.models[index] = sizes
		for hash, size := range sizes {
			a.add(hash, size)
		}
	}
}

// holds reports whether a blob is on an account's own list.
func (h *Holdings) holds(ctx context.Context, account string, hash blob.Hash) (held bool, err error) {
	err = h.withHolder(ctx, account, func(a *holder) { held = a.sizes[hash] > 0 })
	return held, err
}

// Check returns blob.ErrMissing unless the caller holds the blob, or the blob is public.
func (h *Holdings) Check(ctx context.Context, c gate.Caller, hash blob.Hash) error {
	if c.Admin {
		return nil
	}
	for _, account := range []string{c.Account, state.Public} {
		if held, err := h.holds(ctx, account, hash); held || err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: %s", blob.ErrMissing, hash)
}

// Fetch returns a function that reads the blobs which the caller holds, and reports any other blob as missing.
func (h *Holdings) Fetch(ctx context.Context, c gate.Caller) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		if err := h.Check(ctx, c, hash); err != nil {
			return nil, err
		}
		return h.node.Blobs.Get(ctx, hash)
	}
}

// Renew reports whether the caller holds a blob and this coordinator has an undamaged copy of it. If so, the blob
// counts as uploaded again, unless it is public.
func (h *Holdings) Renew(ctx context.Context, c gate.Caller, hash blob.Hash) bool {
	if h.Check(ctx, c, hash) != nil {
		return false
	}
	file, err := h.node.Blobs.Local.Open(hash)
	if err != nil || file.Close() != nil || !h.node.Blobs.Local.Touch(hash) {
		return false
	}
	public, err := h.holds(ctx, state.Public, hash)
	return err == nil && (public || h.noteUpload(ctx, c, hash) == nil)
}

// noteUpload records that the caller has just uploaded a blob.
func (h *Holdings) noteUpload(ctx context.Context, c gate.Caller, hash blob.Hash) error {
	if c.Admin {
		return nil
	}
	return h.withHolder(context.WithoutCancel(ctx), c.Account, func(a *holder) {
		a.uploads[hash] = upload{size: h.node.Blobs.Local.Size(hash), when: time.Now()}
		a.add(hash, a.uploads[hash].size)
	})
}

// Used returns the bytes that the caller's account holds, and its storage limit. Both are 0 for an admin.
func (h *Holdings) Used(ctx context.Context, c gate.Caller) (usedBytes, limitBytes int64, err error) {
	if c.Admin {
		return 0, 0, nil
	}
	err = h.withHolder(ctx, c.Account, func(a *holder) { usedBytes = a.bytes })
	return usedBytes, h.limitBytes(), err
}

// CheckRoom returns an error if the caller's account is over its storage limit, as the checkpoints of its jobs can make
// it.
func (h *Holdings) CheckRoom(ctx context.Context, c gate.Caller) error {
	used, limit, err := h.Used(ctx, c)
	if err == nil && used > limit {
		return h.errFull()
	}
	return err
}

func (h *Holdings) errFull() error {
	return status.Errorf(codes.ResourceExhausted, "the account is at its storage limit of %d MiB; "+
		"remove a job, a dataset or a model (what has been uploaded counts for an hour in any case)",
		h.limitBytes()>>20)
}

// Put stores a blob for the caller's account. It stops reading, and fails, as soon as the account has no more room.
func (h *Holdings) Put(ctx context.Context, c gate.Caller, r io.Reader) (blob.Hash, error) {
	m := &meter{Reader: r, reserve: func(int64) error { return nil }}
	if !c.Admin {
		var a *holder
		if err := h.withHolder(ctx, c.Account, func(held *holder) { a = held }); err != nil {
			return blob.Hash{}, err
		}
		m.reserve = func(n int64) error {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.arriving += n
			if a.bytes+a.arriving > h.limitBytes() {
				return h.errFull()
			}
			return nil
		}
	}
	defer func() { _ = m.reserve(-m.bytes) }() // the room is given back even if this reports an error
	hash, err := h.node.Blobs.Local.PutFrom(m)
	if err != nil {
		return hash, cmp.Or(m.err, err)
	}
	return hash, h.noteUpload(ctx, c, hash)
}

// A meter is a reader that reserves room in an account's storage for the bytes that pass through it.
type meter struct {
	io.Reader
	reserve func(bytes int64) error
	bytes   int64
	err     error // why reading has stopped, in the words that the uploader should get
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.bytes += int64(n)
	m.err = m.reserve(int64(n))
	if m.bytes > onnx.MaxBytes {
		m.err = status.Errorf(codes.ResourceExhausted, "a blob can have at most %d bytes", onnx.MaxBytes)
	} else if !errors.Is(err, io.EOF) {
		m.err = cmp.Or(m.err, err)
	}
	return n, cmp.Or(m.err, err)
}
