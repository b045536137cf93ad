package state

import (
	"sort"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxIncidents is how many of its latest incidents a job keeps.
const maxIncidents = 100

// Curve returns the training curve of one of a job's segments, or nil if it has none. Curves are stored apart from
// segments, so that reading many segments is quick.
func (tx *Tx) Curve(job *replicapb.Job, position uint32) *replicapb.Curve {
	return decode[replicapb.Curve](tx, tx.getRaw(curvesBucket, segmentKey(job, position)))
}

// SegmentWith returns the position of the first segment that ends after a round, or the number of segments if none
// does.
func (tx *Tx) SegmentWith(job *replicapb.Job, round uint32) uint32 {
	endsAfter := func(i int) bool { return tx.Segment(job, uint32(i)).GetEndRound() > round }
	return uint32(sort.Search(int(job.GetSegments()), endsAfter))
}

func (tx *Tx) deleteSegment(job *replicapb.Job, position uint32) {
	tx.delete(segmentsBucket, segmentKey(job, position))
	tx.delete(curvesBucket, segmentKey(job, position))
}

// noteIncident adds an incident to a job's history. Call it after any rewind that the incident has led to.
func (tx *Tx) noteIncident(job *replicapb.Job, i *assayv1.Incident, rewound bool) {
	i.Time = timestamppb.New(tx.now)
	if rewound {
		i.BackTo = new(job.GetStatus().GetSealedRound())
	}
	job.Incidents = append(job.Incidents, i)
	job.Incidents = job.GetIncidents()[max(len(job.GetIncidents())-maxIncidents, 0):]
}
