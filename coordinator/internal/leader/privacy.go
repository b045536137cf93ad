package leader

import (
	"context"
	"time"

	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// reconnectTime is how long workers may take to find a new leader.
const reconnectTime = 5 * time.Second

// chooseWorkers records who may see a job that does not say. If that is invited workers and none is connected, the
// job would wait without its owner knowing why, so the owner must choose.
func (l *Leader) chooseWorkers(ctx context.Context, spec *assayv1.JobSpec) error {
	if spec.Workers != nil {
		return nil
	}
	spec.Workers = new(jobspec.DefaultWorkers(spec))
	if spec.GetWorkers() == jobspec.Anyone || !l.Secured {
		return nil
	}
	for !l.Fleet.HasInvitedWorker() {
		if time.Since(l.began) > reconnectTime {
			return invalid("workers", "the job has data or a model of your own, so only invited workers may see it, "+
				"and none is connected; have the operator invite one with assay invite worker, "+
				"or add \"workers: invited\" to wait for one, or add \"workers: anyone\" to show it to strangers")
		}
		if err := wait.For(ctx, reconnectTime/50); err != nil {
			return err
		}
	}
	return nil
}
