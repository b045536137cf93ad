package jobspec

import (
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// FirstDifference compares two resolved specs, and returns the name of the first setting that would make their rounds
// give different weights. If it returns "", either job can resume from a checkpoint of the other.
func FirstDifference(a, b *assayv1.JobSpec) string {
	keepsBest := a.GetKeep() == keepBest
	for _, c := range []struct {
		field string
		same  bool
	}{
		{"dataset", proto.Equal(withoutOrigin(a.GetDataset()), withoutOrigin(b.GetDataset()))},
		{"loss", proto.Equal(a.GetLoss(), b.GetLoss())},
		{"clip_norm", a.GetClipNorm() == b.GetClipNorm()},
		{"model", proto.Equal(withoutHubName(a.GetModel()), withoutHubName(b.GetModel()))},
		{"seed", a.GetSeed() == b.GetSeed()},
		{"slots", a.GetSlots() == b.GetSlots()},
		{"batch_size", a.GetBatchSize() == b.GetBatchSize()},
		{"optimizer", proto.Equal(a.GetOptimizer(), b.GetOptimizer())},
		{"local", proto.Equal(a.GetLocal(), b.GetLocal())},
		{"encoding", proto.Equal(a.GetEncoding(), b.GetEncoding())},
		{"bucket_size", a.GetBucketSize() == b.GetBucketSize()},
		{"schedule", proto.Equal(a.GetSchedule(), b.GetSchedule())},
		{"aggregation", proto.Equal(a.GetAggregation(), b.GetAggregation())},
		{"gradient_noise", a.GetGradientNoise() == b.GetGradientNoise()},
		{"arithmetic", a.GetArithmetic() == b.GetArithmetic()},
		{"slot_noise", a.GetSlotNoise() == b.GetSlotNoise()},
		{"keep", keepsBest == (b.GetKeep() == keepBest)},
		{"patience", a.GetPatience() == b.GetPatience()},
		{"validate_every", !keepsBest && a.GetPatience() == 0 || a.GetValidateEvery() == b.GetValidateEvery()},
		{"rounds", !decaysToEnd(a) || a.GetRounds() == b.GetRounds()},
	} {
		if !c.same {
			return c.field
		}
	}
	return ""
}

// withoutHubName returns a copy of a resolved model spec without the name and the commit of a pretrained model. The
// model's hash alone decides training.
func withoutHubName(s *assayv1.ModelSpec) *assayv1.ModelSpec {
	s = proto.CloneOf(s)
	if pretrained := s.GetPretrained(); pretrained != nil {
		pretrained.Name, pretrained.Commit = nil, nil
	}
	return s
}

// withoutOrigin returns a copy of a resolved dataset spec without its name, source and reading, which do not affect
// training. The copy also spells out the default of standardize_labels, which the first release did not record.
func withoutOrigin(s *assayv1.DatasetSpec) *assayv1.DatasetSpec {
	s = proto.CloneOf(s)
	if s != nil {
		s.Origin, s.Reading = nil, nil
		fill(&s.StandardizeLabels, false)
	}
	return s
}

// SameJob reports whether two resolved specs describe the very same job. They may differ only in what they are called,
// in their budgets, in which workers may compute them, and in whether they extend another job.
func SameJob(a, b *assayv1.JobSpec) bool {
	essence := func(s *assayv1.JobSpec) *assayv1.JobSpec {
		s = proto.CloneOf(s)
		s.Name, s.Tags, s.Budget, s.Workers, s.MinWorkers, s.Extends = nil, nil, nil, nil, nil, nil
		s.Dataset, s.Model = withoutOrigin(s.GetDataset()), withoutHubName(s.GetModel())
		return s
	}
	return proto.Equal(essence(a), essence(b))
}

// Fingerprint returns a hash of the settings in which an account's jobs most often differ. Specs with different
// fingerprints are not the SameJob.
func Fingerprint(s *assayv1.JobSpec) blob.Hash {
	// A resolved spec has been marshalled before, so this cannot fail.
	text, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&assayv1.JobSpec{
		Seed: s.Seed, Length: s.GetLength(), Slots: s.Slots, BatchSize: s.BatchSize, Optimizer: s.GetOptimizer(),
	})
	return blob.Sum(append(text, s.GetDataset().GetHash()...))
}
