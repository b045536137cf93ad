package state

import (
	"math"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/jobinfo"
)

// Named is a set of blobs that stored records refer to. The manifests of datasets and the indexes of pretrained models
// are listed apart from all other blobs, because the blobs that they list are needed too.
type Named struct{ Manifests, Pretrained, Others map[blob.Hash]bool }

func newNamed() Named { return Named{map[blob.Hash]bool{}, map[blob.Hash]bool{}, map[blob.Hash]bool{}} }

// NamedBlobs returns all the blobs that the cluster must keep.
func (tx *Tx) NamedBlobs() Named {
	n := newNamed()
	tx.nameLibrary(n, FirstAdmin)
	tx.nameLibrary(n, Public)
	for _, account := range tx.Accounts() {
		tx.nameLibrary(n, account.GetName())
	}
	for job := range tx.JobsBefore(math.MaxUint64) {
		tx.nameInputs(n, job)
		for position := range job.GetSegments() {
			n.addSegment(tx.Segment(job, position))
		}
	}
	return n
}

func (n Named) add(raw []byte) {
	if hash, err := blob.HashFrom(raw); err == nil { // otherwise the record refers to no blob
		n.Others[hash] = true
	}
}

func (tx *Tx) parseHash(text string) blob.Hash {
	hash, err := blob.ParseHash(text)
	tx.check(err)
	return hash
}

func (tx *Tx) nameLibrary(n Named, account string) {
	for _, d := range tx.Datasets(account) {
		n.Manifests[tx.parseHash(d.GetContentHash())] = true
	}
	for _, m := range tx.Models(account) {
		if m.GetPretrained() {
			n.Pretrained[tx.parseHash(m.GetHash())] = true
		} else {
			n.Others[tx.parseHash(m.GetHash())] = true
		}
	}
}

func (n Named) addSegment(segment *replicapb.Segment) {
	n.add(segment.GetCheckpoint())
	n.add(segment.GetTranscript())
}

// nameInputs adds the blobs that a job's own record refers to: its data, its model's files, and the evidence against
// its cheats.
func (tx *Tx) nameInputs(n Named, job *replicapb.Job) {
	if job.GetRemoved() {
		return
	}
	spec := job.GetStatus().GetSpec()
	n.Manifests[tx.parseHash(spec.GetDataset().GetHash())] = true
	for _, hash := range jobinfo.ModelFiles(spec) {
		n.Others[hash] = true
	}
	if checkpoint, extends := jobinfo.ParentCheckpoint(spec); extends {
		n.Others[checkpoint] = true
	}
	if index, tuned := jobinfo.PretrainedIndex(spec); tuned {
		n.Pretrained[index] = true
	}
	for _, peer := range job.GetStatus().GetConvicted() {
		if task := tx.Peer(peer).GetEvidence().GetTask(); task.GetJobId() == job.GetStatus().GetId() {
			n.add(task.GetModelHash())
		}
	}
}
