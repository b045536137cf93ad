package jobspec

import (
	"slices"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxTags is the most tags that a job may have.
const maxTags = 16

// tags checks a job's tags, and drops those that repeat an earlier one.
func (r *resolver) tags(s *assayv1.JobSpec) {
	var distinct []string
	for i := 0; i < len(s.GetTags()) && r.err == nil; i++ {
		tag := s.GetTags()[i]
		r.require(tag != "" && isLabel(tag), "tags", "must each be one line of 1 to %d bytes", maxNameBytes)
		if !slices.Contains(distinct, tag) {
			distinct = append(distinct, tag)
		}
		r.require(len(distinct) <= maxTags, "tags", "are more than %d, which is the limit", maxTags)
	}
	s.Tags = distinct
}
