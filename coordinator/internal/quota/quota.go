// Package quota knows which blobs are each account's, and keeps their size within its limit.
//
// An account holds what its records name, and what it has put within the hour. Two accounts may
// hold one blob, but neither must be able to tell: a blob that an account does not hold is
// missing to it. An admin holds all. Holdings last one term of leadership.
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
	// leastBytes is what a small blob counts for, which bounds their number too.
	leastBytes = 16 << 10
	// recountTime is how long an upload may be counted after it has lapsed.
	recountTime = time.Minute
)

// Holdings are all accounts'. They are safe for concurrent use.
type Holdings struct {
	node       *replica.Node
	limitBytes func() int64

	mu       sync.Mutex
	accounts map[string]*holder
}

// New returns holdings of at most limitBytes an account.
func New(node *replica.Node, limitBytes func() int64) *Holdings {
	return &Holdings{node: node, limitBytes: limitBytes, accounts: map[string]*holder{}}
}

type holder struct {
	sync.Mutex
	uploads   map[blob.Hash]upload
	manifests map[blob.Hash]*dataset.Manifest
	arriving  int64 // the bytes of unfinished uploads

	// All that it holds, as of one state.
	sizes     map[blob.Hash]int64
	bytes     int64
	applied   uint64
	countedAt time.Time
}

type upload struct {
	size int64
	when time.Time
}

func (a *holder) add(hash blob.Hash, size int64) {
	size = max(size, leastBytes)
	a.bytes, a.sizes[hash] = a.bytes+size-a.sizes[hash], size
}

// with calls use on what an account holds now.
func (h *Holdings) with(ctx context.Context, account string, use func(a *holder)) error {
	h.mu.Lock()
	a := h.accounts[account]
	if a == nil {
		a = &holder{uploads: map[blob.Hash]upload{}}
		h.accounts[account] = a
	}
	h.mu.Unlock()
	a.Lock()
	defer a.Unlock()
	var (
		named   *state.Named
		applied uint64
	)
	if err := h.node.State.View(func(tx *state.Tx) {
		if applied = tx.Applied(); applied != a.applied || time.Since(a.countedAt) > recountTime {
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
		if named.Others[hash] = true; m == nil {
			var err error
			if m, err = dataset.Load(hash, h.node.Blobs.Fetch(ctx)); err != nil {
				continue // the account must still be able to put it again, or remove it
			}
		}
		a.manifests[hash] = m
		for split := range dataset.Test + 1 {
			for i, shard := range m.Part(split).Shards {
				a.add(shard, int64(m.RowBytes()*min(m.ShardRows(), m.Part(split).Rows-i*m.ShardRows())))
			}
		}
	}
	for hash := range named.Others {
		a.add(hash, h.node.Blobs.Size(ctx, hash))
	}
}

// Check returns blob.ErrMissing unless the caller holds the blob.
func (h *Holdings) Check(ctx context.Context, c gate.Caller, hash blob.Hash) error {
	held := c.Admin
	if !held {
		if err := h.with(ctx, c.Account, func(a *holder) { held = a.sizes[hash] > 0 }); err != nil {
			return err
		}
	}
	if !held {
		return fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
	return nil
}

// Fetch returns the blobs that the caller holds.
func (h *Holdings) Fetch(ctx context.Context, c gate.Caller) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		if err := h.Check(ctx, c, hash); err != nil {
			return nil, err
		}
		return h.node.Blobs.Get(ctx, hash)
	}
}

// Keep reports whether the caller holds a blob of which this coordinator has a sound copy. If so,
// that counts as putting it again.
func (h *Holdings) Keep(ctx context.Context, c gate.Caller, hash blob.Hash) bool {
	if h.Check(ctx, c, hash) != nil {
		return false
	}
	file, err := h.node.Blobs.Local.Open(hash)
	return err == nil && file.Close() == nil && h.node.Blobs.Local.Touch(hash) && h.note(ctx, c, hash) == nil
}

func (h *Holdings) note(ctx context.Context, c gate.Caller, hash blob.Hash) error {
	if c.Admin {
		return nil
	}
	return h.with(context.WithoutCancel(ctx), c.Account, func(a *holder) {
		a.uploads[hash] = upload{h.node.Blobs.Local.Size(hash), time.Now()}
		a.add(hash, a.uploads[hash].size)
	})
}

// Used returns the bytes that the caller holds, and the most that it may. An admin has neither.
func (h *Holdings) Used(ctx context.Context, c gate.Caller) (usedBytes, limitBytes int64, err error) {
	if c.Admin {
		return 0, 0, nil
	}
	err = h.with(ctx, c.Account, func(a *holder) { usedBytes = a.bytes })
	return usedBytes, h.limitBytes(), err
}

// CheckRoom refuses a caller whose jobs have taken it past its limit.
func (h *Holdings) CheckRoom(ctx context.Context, c gate.Caller) error {
	used, limit, err := h.Used(ctx, c)
	if err == nil && used > limit {
		return h.full()
	}
	return err
}

func (h *Holdings) full() error {
	return status.Errorf(codes.ResourceExhausted, "the account is at its storage limit of %d MiB; remove a job, a dataset or a model "+
		"(what has been uploaded counts for an hour in any case)", h.limitBytes()>>20)
}

// Put stores a blob as the caller's. It stops reading where the caller has no more room.
func (h *Holdings) Put(ctx context.Context, c gate.Caller, r io.Reader) (blob.Hash, error) {
	m := &meter{Reader: r, reserve: func(int64) error { return nil }}
	if !c.Admin {
		var a *holder
		if err := h.with(ctx, c.Account, func(held *holder) { a = held }); err != nil {
			return blob.Hash{}, err
		}
		m.reserve = func(n int64) error {
			a.Lock()
			defer a.Unlock()
			if a.arriving += n; a.bytes+a.arriving > h.limitBytes() {
				return h.full()
			}
			return nil
		}
	}
	defer func() { _ = m.reserve(-m.bytes) }() // giving back cannot fail
	hash, err := h.node.Blobs.Local.PutFrom(m)
	if err != nil {
		return hash, cmp.Or(m.err, err)
	}
	return hash, h.note(ctx, c, hash)
}

// A meter reserves room for what is read through it.
type meter struct {
	io.Reader
	reserve func(bytes int64) error
	bytes   int64
	err     error // why it has stopped, in the words that the caller should get
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.bytes += int64(n)
	if m.err = m.reserve(int64(n)); m.bytes > onnx.MaxBytes {
		m.err = status.Errorf(codes.ResourceExhausted, "a blob can have at most %d bytes", onnx.MaxBytes)
	} else if !errors.Is(err, io.EOF) {
		m.err = cmp.Or(m.err, err)
	}
	return n, cmp.Or(m.err, err)
}
