// Package jobproto converts tasks, tags and dataset manifests to and from the protobuf messages of the API.
package jobproto

import (
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// TaskMessage converts a task of the given job to its API message. weights is the hash of the task's input weights.
func TaskMessage(jobID string, t training.Task, weights blob.Hash) *assayv1.Task {
	return &assayv1.Task{
		JobId:     jobID,
		Split:     assayv1.Split_SPLIT_TRAIN + assayv1.Split(t.Split),
		Round:     uint32(t.Round),
		Index:     uint32(t.Index),
		ModelHash: weights.Bytes(),
		Exponent:  int32(t.Exponent),
	}
}

// TaskFrom converts an API message back to a task. TaskFrom does not check that the job has such a task.
func TaskFrom(m *assayv1.Task) training.Task {
	return training.Task{
		Split:    dataset.Split(m.GetSplit() - assayv1.Split_SPLIT_TRAIN),
		Round:    int(m.GetRound()),
		Index:    int(m.GetIndex()),
		Exponent: int(m.GetExponent()),
	}
}

// TagMessage converts the tag of an update, with which a relay's sum is checked, to its API message. The caller adds
// the signature.
func TagMessage(t training.Tag) *assayv1.Tag {
	return &assayv1.Tag{Challenge: t.Challenge[:], Product: t.Product, TailHash: t.Tail.Bytes()}
}

// TagFrom converts an API message back to a tag. signed reports whether the message is well formed and carries key's
// signature for this cluster, task id and update hash.
func TagFrom(m *assayv1.Tag, key identity.PublicKey, cluster string, task, update blob.Hash,
) (t training.Tag, signed bool) {
	if len(m.GetChallenge()) != len(t.Challenge) || len(m.GetTailHash()) != len(t.Tail) {
		return t, false
	}
	t = training.Tag{
		Challenge: codec.Challenge(m.GetChallenge()),
		Product:   m.GetProduct(),
		Tail:      blob.Hash(m.GetTailHash()),
	}
	statement := identity.Tag(cluster, task, update, m.GetChallenge(), m.GetProduct(), m.GetTailHash())
	return t, key.Signed(statement, m.GetSignature())
}

// DatasetMessage summarises a dataset's manifest as an API message with the given name.
func DatasetMessage(name string, m *dataset.Manifest) *assayv1.Dataset {
	d := &assayv1.Dataset{
		Name:           name,
		ContentHash:    m.Hash().String(),
		TrainRows:      uint32(m.Train.Rows),
		ValidationRows: uint32(m.Validation.Rows),
		TestRows:       uint32(m.Test.Rows),
		Classes:        uint32(m.ClassCount()),
	}
	for _, n := range m.Shape {
		d.Shape = append(d.Shape, uint32(n))
	}
	return d
}
