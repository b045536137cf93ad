package state

import (
	"context"
	"encoding/binary"
	"io"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// longRecords maps each bucket whose records can span several bbolt pages to the type of those records. Overflow pages
// have no header, so only decoding the record shows that such a page is lost.
var longRecords = map[string]proto.Message{
	jobsBucket:     new(replicapb.Job),
	segmentsBucket: new(replicapb.Segment),
	curvesBucket:   new(replicapb.Curve),
	peersBucket:    new(replicapb.Peer),
	batchesBucket:  new(replicapb.Batch),
	datasetsBucket: new(assayv1.Dataset),
	modelsBucket:   new(assayv1.Model),
}

// checkRecord is the boltfile.RecordCheck of the state's file.
func checkRecord(bucket string, value []byte) error {
	kind, long := longRecords[bucket]
	if !long || bucket == batchesBucket && len(value) == 1 { // a single byte is the mark for a txid
		return nil
	}
	return proto.Unmarshal(value, kind.ProtoReflect().New().Interface())
}

// Sums returns a hash of each bucket that is not empty. Replicas that have applied the same commands have the same
// hashes.
func (s *Snapshot) Sums(ctx context.Context) (map[string][]byte, error) {
	sums := map[string][]byte{}
	err := s.tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		first, _ := bucket.Cursor().First()
		if first == nil && bucket.Sequence() == 0 {
			return nil
		}
		hasher := blob.NewHasher()
		err := writeBucket(ctx, hasher, bucket)
		sums[string(name)] = hasher.Hash().Bytes()
		return err
	})
	return sums, err
}

// writeBucket writes a bucket's contents in a form that does not depend on how they are laid out in pages.
func writeBucket(ctx context.Context, w io.Writer, bucket *bolt.Bucket) error {
	if err := binary.Write(w, binary.BigEndian, bucket.Sequence()); err != nil {
		return err
	}
	var record []byte
	return bucket.ForEach(func(key, value []byte) error {
		record = binary.AppendUvarint(record[:0], uint64(len(key)))
		record = binary.AppendUvarint(record, uint64(len(value)))
		record = append(append(record, key...), value...)
		if _, err := w.Write(record); err != nil {
			return err
		}
		if value == nil && bucket.Bucket(key) != nil {
			return writeBucket(ctx, w, bucket.Bucket(key))
		}
		return ctx.Err()
	})
}
