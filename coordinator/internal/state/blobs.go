package state

import (
	"math"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/jobspec"
)

// NamedBlobs returns the blobs that records name: the manifests of datasets, whose
// shards are needed too, and all others.
func (tx *Tx) NamedBlobs() (manifests, others map[blob.Hash]bool) {
	manifests, others = map[blob.Hash]bool{}, map[blob.Hash]bool{}
	parse := func(text string) blob.Hash {
		hash, err := blob.ParseHash(text)
		tx.check(err)
		return hash
	}
	add := func(raw []byte) {
		if hash, err := blob.HashFrom(raw); err == nil { // else the record names none
			others[hash] = true
		}
	}
	for _, d := range tx.Datasets() {
		manifests[parse(d.GetContentHash())] = true
	}
	for _, m := range tx.Models() {
		others[parse(m.GetHash())] = true
	}
	for job := range tx.JobsBefore(math.MaxUint64) {
		manifests[parse(job.GetStatus().GetSpec().GetDataset().GetHash())] = true
		for _, hash := range jobspec.ModelFiles(job.GetStatus().GetSpec()) {
			others[hash] = true
		}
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
