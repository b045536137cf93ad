package state

import (
	"math"

	"github.com/assay/assay/internal/blob"
)

// NamedBlobs returns the blobs that records name: the manifests of datasets, whose
// shards are needed too, and all others.
func (tx *Tx) NamedBlobs() (manifests, others map[blob.Hash]bool) {
	manifests, others = map[blob.Hash]bool{}, map[blob.Hash]bool{}
	addManifest := func(text string) {
		hash, err := blob.ParseHash(text)
		tx.check(err)
		manifests[hash] = true
	}
	add := func(raw []byte) {
		if hash, err := blob.HashFrom(raw); err == nil { // else the record names none
			others[hash] = true
		}
	}
	for _, d := range tx.Datasets() {
		addManifest(d.GetContentHash())
	}
	for job := range tx.JobsBefore(math.MaxUint64) {
		addManifest(job.GetStatus().GetSpec().GetDataset().GetHash())
		for position := range job.GetSegments() {
			segment := tx.Segment(job, position)
			add(segment.GetCheckpoint())
			add(segment.GetTranscript())
		}
	}
	for _, p := range tx.Peers() {
		add(p.GetEvidence().GetTask().GetModelHash())
	}
	return manifests, others
}
