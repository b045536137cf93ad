package leader

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Status returns the status in a job's record, with the progress that the job has made since its last seal.
func (l *Leader) Status(record *replicapb.Job) *assayv1.Job {
	status := record.GetStatus()
	defer quality.Assess(status)
	j := l.job(status.GetId())
	if jobinfo.Ended(status) {
		return status
	} else if status.GetPauseTime() != nil {
		left := l.pauseLeft(status.GetPauseTime().AsTime())
		status.CancelTime = timestamppb.New(time.Now().Add(left).Round(time.Second))
		status.TopUpToFinish = pricing.TopUpToFinish(record)
		status.Reason = pauseReason(status)
		return status
	}
	status.Reason = "starting"
	if j == nil {
		return status
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	v := j.machine.View(status.GetRewinds())
	j.addTraffic(v.Totals)
	state.ShowTotals(status, v.Totals)
	switch o, p := j.opened, v.Progress; {
	case p != nil:
		status.Round, status.ModelHash = uint32(p.Round), o.ModelHash(p.Weights.Hash).String()
		status.TrainLoss = float64(p.Loss)
		status.ValidationLoss, status.ValidationAccuracy = p.Validation.Loss, p.Validation.Accuracy
		status.ToleratedWorkers = uint32(l.Fleet.Tolerated(o.Job))
		status.Reason = cmp.Or(v.Trouble, v.HoldUp, l.Fleet.Shortage(o.Job))
		if status.GetReason() == "" {
			status.State = assayv1.JobState_JOB_STATE_RUNNING
			if pace := jobinfo.RoundSeconds(status); pace > 0 {
				status.SecondsLeft = new(pace * max(float64(status.GetRounds())-float64(status.GetRound()), 0))
			}
		}
	case v.Trouble != "":
		status.Reason = v.Trouble
	case v.AwaitsMemory:
		status.Reason = cmp.Or(l.Fleet.Shortage(o.Job), j.lack())
	}
	return status
}

// lack says which of the leader's resources a job waits for.
func (j *job) lack() string {
	l, n := j.leader, j.opened.needs
	if l.disk.Held()+n.disk > l.disk.Largest() {
		return fmt.Sprintf("waiting for %d MiB of the leader's --spill-disk, which has %d in all",
			n.disk>>20, l.disk.Total()>>20)
	}
	return fmt.Sprintf("waiting for %d MiB of the leader's --memory, which has %d in all",
		(n.memory+1<<20-1)>>20, l.Memory.Total()>>20)
}

// pauseLeft returns how much longer the owner of a job that paused at this time has to top it up.
func (l *Leader) pauseLeft(since time.Time) time.Duration {
	var paused time.Duration
	if err := l.Node.State.View(func(tx *state.Tx) { paused = tx.Served(since, time.Now()) }); err != nil {
		l.Log.Error("cannot read for how long a job has been paused", "error", err)
	}
	return l.Terms().GetPauseLimit().AsDuration() - paused
}

// pauseReason tells the owner of a paused job how much money the job lacks, and by when to top it up.
func pauseReason(job *assayv1.Job) string {
	unit := "XMR"
	if job.GetPlayMoney() {
		unit = "play XMR"
	}
	return fmt.Sprintf("paused for lack of money: %s %s is left, and the next round may take %s; "+
		"assay job top-up %s AMOUNT goes on with it, until %s",
		xmr.Format(job.GetBudget()-job.GetSpent()), unit, xmr.Format(job.GetNeededEscrow()),
		job.GetId(), job.GetCancelTime().AsTime().Format(time.RFC3339))
}

// CountData adds to a running job's total of the bytes that peers have fetched as blobs, such as the shards of its
// dataset and the chunks of its base.
func (l *Leader) CountData(jobID string, bytes int) {
	if j := l.job(jobID); j != nil {
		j.bytesData.Add(uint64(bytes))
	}
}

// RefereeQueue returns how many of a job's tasks wait for a referee, or are with the leader's child process.
func (l *Leader) RefereeQueue(jobID string) int {
	j := l.job(jobID)
	if j == nil {
		return 0
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.opened == nil {
		return 0
	}
	return l.Fleet.RefereeQueue(jobID) + j.opened.referee.Len()
}

// Recomputed returns how many tasks the leader's child processes have recomputed in this term.
func (l *Leader) Recomputed() uint64 { return l.children.Recomputed() }

// SpilledBytes returns the size of the tensors that the leader keeps on its disk.
func (l *Leader) SpilledBytes() int64 { return l.tensors.Used() }
