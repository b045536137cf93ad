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
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
)

// A Holdings tracks the blobs of every account for one term of leadership. It is safe for concurrent use.
type Holdings struct {
	node       *replica.Node
	limitBytes func() int64
	tracker    *state.Tracker

	// mu guards the map only. It is never held together with the lock of a holder.
	mu       sync.Mutex
	accounts map[string]*holder
}

// New returns the holdings of all accounts, each of which may store as many bytes as limitBytes returns at the time.
func New(node *replica.Node, limitBytes func() int64) *Holdings {
	return &Holdings{node: node, limitBytes: limitBytes, tracker: node.State.Track(), accounts: map[string]*holder{}}
}

// withHolder brings an account's list of blobs up to date, and calls use on it with the holder's lock held.
func (h *Holdings) withHolder(ctx context.Context, account string, use func(a *holder)) error {
	h.mu.Lock()
	a := h.accounts[account]
	if a == nil {
		a = newHolder()
		h.accounts[account] = a
	}
	h.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := h.update(ctx, account, a); err != nil {
		return err
	}
	use(a)
	return nil
}

// holds reports whether a blob is on an account's own list.
func (h *Holdings) holds(ctx context.Context, account string, hash blob.Hash) (held bool, err error) {
	err = h.withHolder(ctx, account, func(a *holder) { held = a.blobs[hash].items > 0 })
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

// Renew reports whether the caller holds a blob and this coordinator has an undamaged copy of it. If so, the blob
// counts as uploaded again, unless it is public.
func (h *Holdings) Renew(ctx context.Context, c gate.Caller, hash blob.Hash) bool {
	if h.Check(ctx, c, hash) != nil {
		return false
	}
	if h.node.Blobs.Local.Check(hash) != nil || !h.node.Blobs.Local.Touch(hash) {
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
		a.noteUpload(hash, h.node.Blobs.Local.Size(hash))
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
