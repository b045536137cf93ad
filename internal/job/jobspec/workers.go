package jobspec

import (
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Invited and Anyone are the values of a spec's workers field, which says who may see the job's data and model.
const (
	Invited = "invited"
	Anyone  = "anyone"
)

func (r *resolver) workers(s *assayv1.JobSpec) {
	known := s.Workers == nil || s.GetWorkers() == Invited || s.GetWorkers() == Anyone
	r.require(known, "workers", "is %.40q, and must be %s or %s; min_workers sets how many a job waits for",
		s.GetWorkers(), Invited, Anyone)
}

// DefaultWorkers returns the value of the workers field for a job that does not set it. Uninvited workers may see a job
// only if both its data and its model are built in. A cluster records this default at submission; Resolve does not,
// because a job that trains on one machine has no workers.
func DefaultWorkers(s *assayv1.JobSpec) string {
	builtInData := s.GetDataset().GetName() == dataset.MNISTSmall
	builtInModel := s.GetModel().GetOnnx() == nil && s.GetModel().GetInit() == nil
	if builtInData && builtInModel {
		return Anyone
	}
	return Invited
}
