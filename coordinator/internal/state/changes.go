package state

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
)

// A Record identifies one of an account's records that can refer to blobs: a job, a segment, or the account's datasets
// and models together. The zero Record stands for the last of these.
type Record struct{ bucket, key string }

// A Tracker tells which of each account's records have changed, so that a count of an account's blobs can be kept up to
// date without reading them all again. It lives in memory, and has no effect on the state. It is safe for concurrent
// use.
type Tracker struct {
	mu sync.Mutex
	// changed has an entry for each account that Take has been called for.
	changed map[string]map[Record]bool
}

// Track returns a new Tracker. Any earlier Tracker of this store learns of no more changes.
func (s *Store) Track() *Tracker {
	t := &Tracker{changed: map[string]map[Record]bool{}}
	s.tracker.Store(t)
	return t
}

// Take returns the records of an account that have changed since the last call for that account. It reports all, and
// returns no record, if any of them may have changed, as on the first call. A view that begins after Take shows the
// changes.
func (t *Tracker) Take(account string) (records []Record, all bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	changed, followed := t.changed[account]
	t.changed[account] = map[Record]bool{}
	return slices.Collect(maps.Keys(changed)), !followed
}

// note adds the records that a committed transaction has written, by account. It does nothing on a nil Tracker.
func (t *Tracker) note(written map[string][]Record) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if written[Public] != nil { // whether a model is public decides whether it counts for the accounts that use it
		clear(t.changed)
	}
	for account, records := range written {
		for _, r := range records {
			if changed := t.changed[account]; changed != nil {
				changed[r] = true
			}
		}
	}
}

// noteWrite remembers that the transaction has changed a key, if its record can refer to blobs.
func (tx *Tx) noteWrite(bucket, key string) {
	switch bucket {
	case jobsBucket, segmentsBucket, datasetsBucket, modelsBucket:
		tx.written = append(tx.written, Record{bucket, key})
	}
}

// writtenByAccount returns the records that the transaction has written, by the accounts that own them.
func (tx *Tx) writtenByAccount() map[string][]Record {
	written, owners := map[string][]Record{}, map[string]string{}
	for _, r := range tx.written {
		first, _, nested := strings.Cut(r.key, "/")
		switch {
		case r.bucket == jobsBucket || r.bucket == segmentsBucket:
			if owners[first] == "" {
				owners[first] = Owner(tx.Job(first))
			}
			written[owners[first]] = append(written[owners[first]], r)
		case nested:
			written[first] = append(written[first], Record{})
		default:
			written[FirstAdmin] = append(written[FirstAdmin], Record{})
		}
	}
	return written
}

// RecordsOf returns all of an account's records that can refer to blobs.
func (tx *Tx) RecordsOf(account string) []Record {
	records := []Record{{}}
	for job := range tx.JobsOf(account, math.MaxUint64) {
		records = append(records, Record{jobsBucket, job.GetStatus().GetId()})
		for position := range job.GetSegments() {
			records = append(records, Record{segmentsBucket, segmentKey(job, position)})
		}
	}
	return records
}

// BlobsIn returns the blobs that one of an account's records refers to, which are none if the record is gone. It leaves
// out a public model that the account uses, which is among the blobs of Public.
func (tx *Tx) BlobsIn(account string, r Record) Named {
	n := newNamed()
	switch r.bucket {
	case jobsBucket:
		tx.nameInputs(n, tx.Job(r.key))
	case segmentsBucket:
		n.addSegment(decode[replicapb.Segment](tx, tx.getRaw(segmentsBucket, r.key)))
	default:
		tx.nameLibrary(n, account)
	}
	if account != Public {
		maps.DeleteFunc(n.Pretrained, func(index blob.Hash, _ bool) bool { return tx.IsPublic(index.String()) })
	}
	return n
}
