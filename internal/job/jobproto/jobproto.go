package jobproto

import (
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// TaskMessage returns a task as the API spells it.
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

// TaskFrom is the reverse of TaskMessage. The job may have no such task.
func TaskFrom(m *assayv1.Task) training.Task {
	return training.Task{
		Split:    dataset.Split(m.GetSplit() - assayv1.Split_SPLIT_TRAIN),
		Round:    int(m.GetRound()),
		Index:    int(m.GetIndex()),
		Exponent: int(m.GetExponent()),
	}
}

// TagMessage returns a tag as the API spells it, without a signature.
func TagMessage(t training.Tag) *assayv1.Tag {
	return &assayv1.Tag{Challenge: t.Challenge[:], Product: t.Product, TailHash: t.Tail.Bytes()}
}

// TagFrom returns the tag in a message, if this key has signed it for the task and its update's hash.
func TagFrom(m *assayv1.Tag, key identity.PublicKey, cluster string, task, update blob.Hash) (t training.Tag, signed bool) {
	if len(m.GetChallenge()) != len(t.Challenge) || len(m.GetTailHash()) != len(t.Tail) {
		return t, false
	}
	t = training.Tag{Challenge: codec.Challenge(m.GetChallenge()), Product: m.GetProduct(), Tail: blob.Hash(m.GetTailHash())}
	return t, key.Signed(identity.Tag(cluster, task, update, m.GetChallenge(), m.GetProduct(), m.GetTailHash()), m.GetSignature())
}

// Describe returns a dataset as the API spells it.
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
