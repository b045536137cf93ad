package leader

import (
	"math"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/jobinfo"
)

// expireJobs removes the jobs that ended longer ago than the cluster's retention, as their owners could, until the term
// ends. The time of an outage does not count, since nobody could download a model during it.
func (l *Leader) expireJobs() {
	// The retention can change at any time, so it is read again at least once a minute.
	const leastPause, mostPause = time.Second, time.Minute
	for delay := leastPause; wait.For(l.Term, delay) == nil; {
		retention := l.Terms().GetRetention().AsDuration()
		delay = min(max(retention/10, leastPause), mostPause)
		if retention == 0 {
			continue
		}
		var expired []string
		err := l.Node.State.View(func(tx *state.Tx) {
			for job := range tx.JobsBefore(math.MaxUint64) {
				s := job.GetStatus()
				removable := !job.GetRemoved() && jobinfo.Ended(s)
				if removable && tx.Served(s.GetEndTime().AsTime(), time.Now()) > retention {
					expired = append(expired, s.GetId())
				}
			}
		})
		for i := 0; err == nil && i < len(expired); i++ {
			l.Log.Info("removing a job that is past the retention", "job", expired[i])
			remove := &replicapb.RemoveJob{JobId: expired[i]}
			_, err = l.Apply(&replicapb.Command{Kind: &replicapb.Command_RemoveJob{RemoveJob: remove}})
		}
		if err != nil && l.Term.Err() == nil {
			l.Log.Warn("cannot remove expired jobs", "error", err)
		}
	}
}
