package jobspec

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// parent resolves the checkpoint from which an extension starts. c.Rounds must be set.
func (r *resolver) parent(s *assayv1.Parent, c *training.Config) {
	if s != nil {
		c.First = r.count("extends.round", s.GetRound(), 1, c.Rounds-1)
		c.Parent = r.hash("extends.checkpoint", new(s.GetCheckpoint()))
	}
}

// CheckLength returns an *Error if the job with this resolved spec cannot go on to another number of rounds, because
// its learning rate depends on its length.
func CheckLength(s *assayv1.JobSpec, rounds uint32) error {
	if rounds == s.GetRounds() || !decaysToEnd(s) {
		return nil
	}
	kind, start := "cosine", "model: {init: {job: ID}} or {init: {path: FILE}}"
	if s.GetSchedule().GetLinear() != nil {
		kind = "linear"
	}
	if s.GetModel().GetLora() != nil {
		start = "the run's folder in model: {lora: {source: FOLDER}}, which takes the place of init"
	} else if s.GetModel().GetPretrained() != nil {
		start = "the run's folder in model: {pretrained: {source: FOLDER}}, which takes the place of init"
	}
	return &Error{Field: "rounds", Problem: fmt.Sprintf("cannot change from %d, since the %s schedule spreads the "+
		"learning rate over that length; start a new job from these weights with %s. "+
		"A job with a constant or a step schedule can be extended", s.GetRounds(), kind, start)}
}

// decaysToEnd reports whether a job's learning rate decays over the whole job, so that its length affects every round.
func decaysToEnd(s *assayv1.JobSpec) bool {
	return s.GetSchedule().GetLinear() != nil || s.GetSchedule().GetCosine() != nil
}

// Extended returns the spec of a job that goes on from the end of another, up to a number of rounds in all. s is the
// resolved spec of that parent. The result has no budget.
func Extended(s *assayv1.JobSpec, parent *assayv1.Parent, rounds uint32) (*assayv1.JobSpec, error) {
	if rounds <= parent.GetRound() {
		return nil, &Error{Field: "rounds", Problem: fmt.Sprintf(
			"is %d, and the job has done %d already; give the rounds in all, with those", rounds, parent.GetRound())}
	} else if err := CheckLength(s, rounds); err != nil {
		return nil, err
	}
	s = proto.CloneOf(s)
	s.Extends, s.Length, s.Budget = parent, &assayv1.JobSpec_Rounds{Rounds: rounds}, nil
	if s.GetDataset().GetName() != dataset.MNISTSmall {
		s.Dataset.Origin = nil // The name may have been removed since, or given to other data.
	}
	return s, nil
}
