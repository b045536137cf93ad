package jobspec

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Brief is a submitted job that is ready to be computed. The leader, the peers and a replay each build the same Brief
// from the job's id and spec, which the leader sends to a peer in a WorkResponse.Brief message.
type Brief struct {
	*training.Job
	ID   string    // the id that the cluster gave the job
	Spec []byte    // the resolved JobSpec, serialized once, at submission
	Key  blob.Hash // the hash of ID and Spec, from which the task ids are derived
}

// Open builds the Brief of a submitted job from its id and its serialized spec. fetch supplies the dataset's manifest
// and the model's files.
func Open(id string, spec []byte, fetch dataset.Fetch) (*Brief, error) {
	var s assayv1.JobSpec
	if err := proto.Unmarshal(spec, &s); err != nil {
		return nil, fmt.Errorf("decoding the spec of job %s: %w", id, err)
	}
	hash, err := blob.ParseHash(s.GetDataset().GetHash())
	if err != nil {
		return nil, fmt.Errorf("the dataset hash in the spec of job %s: %w", id, err)
	}
	data, err := dataset.Load(hash, fetch)
	if err != nil {
		return nil, err
	}
	job, err := Reopen(&s, data, fetch)
	key := blob.Sum(slices.Concat([]byte("assay/v1/job\x00"+id+"\x00"), spec))
	return &Brief{Job: job, ID: id, Spec: spec, Key: key}, err
}
