package state

import (
	"sort"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxIncidents is how many a job keeps: the latest.
const maxIncidents = 100

// Curve returns that of one of a job's segments, or nil. It is stored apart, so that reading many is quick.
func (tx *Tx) Curve(job *replicapb.Job, position uint32) *replicapb.Curve {
	return decode[replicapb.Curve](tx, tx.getRaw(curvesBucket, segmentKey(job, position)))
}

// SegmentWith returns the position of the first segment that ends after a round, or else their number.
func (tx *Tx) SegmentWith(job *replicapb.Job, round uint32) uint32 {
	return uint32(sort.Search(int(job.GetSegments()), func(i int) bool { return tx.Segment(job, uint32(i)).GetEndRound() > round }))
}

func (tx *Tx) deleteSegment(job *replicapb.Job, position uint32) {
	tx.delete(segmentsBucket, segmentKey(job, position))
	tx.delete(curvesBucket, segmentKey(job, position))
}

// noteIncident follows any rewind that it has led to.
func (tx *Tx) noteIncident(job *replicapb.Job, i *assayv1.Incident, rewound bool) {
	if i.Time = timestamppb.New(tx.now); rewound {
		i.BackTo = new(job.GetStatus().GetSealedRound())
	}
	job.Incidents = append(job.Incidents, i)
	job.Incidents = job.GetIncidents()[max(len(job.GetIncidents())-maxIncidents, 0):]
}
