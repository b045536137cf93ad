package jobspec

import (
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// parties gives a job one slot for each of its data's parties, if the data has any.
func (r *resolver) parties(s *assayv1.JobSpec, data *dataset.Manifest) {
	if n := uint32(len(data.Parties)); n > 0 {
		r.require(fill(&s.Slots, n) == n, "slots",
			"is %d, and the data has %d parties, each of which is one slot; leave it out", s.GetSlots(), n)
	}
}

// withUnknownParties returns a spec that can be checked before its data is read. If the data will decide the slots, the
// result has as many as a job can have, so that no rule is refused for lack of them yet.
func withUnknownParties(s *assayv1.JobSpec) *assayv1.JobSpec {
	if s.GetDataset().GetSlotsBy() == "" || s.Slots != nil {
		return s
	}
	s = proto.CloneOf(s)
	s.Slots = new(max(maxSlots-maxSlots%max(s.GetBucketSize(), 1), 1))
	return s
}
