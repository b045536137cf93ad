package quota

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

const (
	// leastBytes is the smallest size that a blob is counted as, which also bounds the number of blobs.
	leastBytes = 16 << 10
	// reviewTime is how often an account's uploads are checked for their age. An upload may count for this long after
	// its hour has passed.
	reviewTime = time.Minute
)

// An item is a blob that a record or an upload refers to. Some kinds of item bring along the blobs that they list.
type item struct {
	kind itemKind
	hash blob.Hash
}

type itemKind int

const (
	plainBlob itemKind = iota
	datasetManifest
	pretrainedIndex
)

// A holding is what an account holds by one item.
type holding struct {
	references int
	blobs      []blob.Hash
}

// A heldBlob is a blob that an account holds by one item or more.
type heldBlob struct {
	items int
	size  int64
}

// A holder is the list of blobs that one account holds. It counts references, so that a change to one record costs only
// the work on that record.
type holder struct {
	mu       sync.Mutex
	records  map[state.Record][]item
	uploads  map[blob.Hash]time.Time // when each recent upload came
	items    map[item]*holding
	blobs    map[blob.Hash]heldBlob
	bytes    int64 // the sum of the sizes in blobs
	arriving int64 // the bytes of unfinished uploads

	// unread has the items whose blobs have yet to be counted, and unreadable has those for which that has failed. The
	// account must still be able to upload such an item again, or to remove it.
	unread, unreadable map[item]bool
	reviewedAt         time.Time
	// stale is set if a change to the records may have been missed.
	stale bool
}

func newHolder() *holder {
	return &holder{
		records: map[state.Record][]item{}, uploads: map[blob.Hash]time.Time{}, items: map[item]*holding{},
		blobs: map[blob.Hash]heldBlob{}, unread: map[item]bool{}, unreadable: map[item]bool{},
	}
}

// refer adds a reference to an item.
func (a *holder) refer(i item) {
	if a.items[i] == nil {
		a.items[i], a.unread[i] = new(holding), true
	}
	a.items[i].references++
}

// forget drops a reference to an item, and the item with its last reference.
func (a *holder) forget(i item) {
	a.items[i].references--
	if a.items[i].references == 0 {
		a.count(i, nil)
		delete(a.items, i)
		delete(a.unread, i)
		delete(a.unreadable, i)
	}
}

// count replaces the blobs that the account holds by an item.
func (a *holder) count(i item, sizes map[blob.Hash]int64) {
	h := a.items[i]
	for _, hash := range h.blobs {
		b := a.blobs[hash]
		b.items--
		a.blobs[hash] = b
		if b.items == 0 {
			a.bytes -= b.size
			delete(a.blobs, hash)
		}
	}
	h.blobs = nil
	for hash, size := range sizes {
		b := a.blobs[hash]
		size = max(size, b.size, leastBytes)
		a.blobs[hash], a.bytes = heldBlob{items: b.items + 1, size: size}, a.bytes+size-b.size
		h.blobs = append(h.blobs, hash)
	}
}

// setRecord replaces the items that one record refers to.
func (a *holder) setRecord(r state.Record, named state.Named) {
	before := a.records[r]
	delete(a.records, r)
	for kind, hashes := range []map[blob.Hash]bool{
		plainBlob: named.Others, datasetManifest: named.Manifests, pretrainedIndex: named.Pretrained,
	} {
		for hash := range hashes {
			i := item{itemKind(kind), hash}
			a.refer(i)
			a.records[r] = append(a.records[r], i)
		}
	}
	for _, i := range before {
		a.forget(i)
	}
}

// noteUpload records that the account has just uploaded a blob of this size.
func (a *holder) noteUpload(hash blob.Hash, size int64) {
	i := item{plainBlob, hash}
	if _, again := a.uploads[hash]; !again {
		a.refer(i)
	}
	a.uploads[hash] = time.Now()
	a.count(i, map[blob.Hash]int64{hash: size})
	delete(a.unread, i)
}

// update brings an account's holder up to date with the records that have changed. The caller holds the holder's lock.
func (h *Holdings) update(ctx context.Context, account string, a *holder) error {
	changed, all := h.tracker.Take(account)
	if all = all || a.stale; all || len(changed) > 0 {
		err := h.node.State.View(func(tx *state.Tx) {
			if all {
				changed = slices.AppendSeq(tx.RecordsOf(account), maps.Keys(a.records))
			}
			for _, r := range changed {
				a.setRecord(r, tx.BlobsIn(account, r))
			}
		})
		a.stale = err != nil
		if err != nil {
			return err
		}
		maps.Copy(a.unread, a.unreadable)
	}
	if time.Since(a.reviewedAt) > reviewTime {
		a.reviewedAt = time.Now()
		maps.Copy(a.unread, a.unreadable)
		for hash, when := range a.uploads {
			if time.Since(when) > blobs.Grace {
				delete(a.uploads, hash)
				a.forget(item{plainBlob, hash})
			}
		}
	}
	for i := range a.unread {
		sizes, complete := h.sizesOf(ctx, i)
		if err := ctx.Err(); err != nil {
			return err
		}
		a.count(i, sizes)
		delete(a.unread, i)
		delete(a.unreadable, i)
		if !complete {
			a.unreadable[i] = true
		}
	}
	return nil
}

// sizesOf returns the sizes of an item's blobs, and reports whether it could find them all.
func (h *Holdings) sizesOf(ctx context.Context, i item) (sizes map[blob.Hash]int64, complete bool) {
	store := h.node.Blobs
	sizes = map[blob.Hash]int64{}
	switch i.kind {
	case datasetManifest:
		m, err := dataset.Load(i.hash, store.Fetch(ctx))
		if err != nil {
			return map[blob.Hash]int64{i.hash: 0}, false
		}
		for split := range dataset.Test + 1 {
			for n, shard := range m.Part(split).Shards {
				sizes[shard] = int64(m.RowBytes() * min(m.ShardRows(), m.Part(split).Rows-n*m.ShardRows()))
			}
		}
	case pretrainedIndex:
		model, err := blobs.LoadPretrained(i.hash, store.Fetch(ctx))
		if err != nil {
			return nil, false
		}
		for _, hash := range model.Index.Blobs() {
			sizes[hash] = store.Size(ctx, hash)
		}
		for hash, size := range model.Base.Sizes() {
			sizes[hash] = int64(size)
		}
	case plainBlob:
	}
	sizes[i.hash] = store.Size(ctx, i.hash)
	return sizes, sizes[i.hash] > 0
}
