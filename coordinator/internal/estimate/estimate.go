// Package estimate works out how long a job will take, from the pace of the cluster's earlier jobs.
package estimate

import (
	"cmp"
	"iter"
	"math"
	"strconv"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Until a cluster has run a job, an estimate assumes that a worker is as fast as one core of a CPU. The time that any
// round takes besides its tasks also decides how an estimate scales from a small job to a large one.
const (
	assumedOperationsPerSecond = 2e10
	assumedRoundSeconds        = 0.005
)

// recentJobs is how many of a cluster's latest jobs an estimate chooses from.
const recentJobs = 200

// assumedRound returns the seconds that a round would take at the assumed speed.
func assumedRound(spec *assayv1.JobSpec, effort *replicapb.Effort, workers uint32) float64 {
	turns := math.Ceil(float64(spec.GetSlots()) / float64(workers))
	return assumedRoundSeconds + turns*float64(effort.GetTrainingTask())/assumedOperationsPerSecond
}

// Duration estimates the seconds that a job's rounds take on so many workers, or with none on a worker for each slot.
// It scales the measured pace of that recent job whose rounds are nearest in size, and reports false if there is none.
// earlier yields the cluster's jobs, the newest first. They may be other accounts', so the result has only two digits.
func Duration(spec *assayv1.JobSpec, effort *replicapb.Effort, workers uint32, earlier iter.Seq[*replicapb.Job],
) (seconds float64, measured bool) {
	round := assumedRound(spec, effort, cmp.Or(workers, spec.GetSlots()))
	slowdown, nearest, seen := 1.0, math.Inf(1), 0
	for job := range earlier {
		seen++
		if seen > recentJobs {
			break
		}
		status, crew := job.GetStatus(), workersOf(job)
		pace := jobinfo.RoundSeconds(status)
		if pace == 0 || crew == 0 || job.GetEffort() == nil || status.GetState() == assayv1.JobState_JOB_STATE_FAILED {
			continue
		}
		assumed := assumedRound(status.GetSpec(), job.GetEffort(), crew)
		if distance := max(assumed/round, round/assumed); distance < nearest {
			slowdown, nearest, measured = pace/assumed, distance, true
		}
	}
	seconds = round * slowdown * float64(spec.GetRounds()-spec.GetExtends().GetRound())
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(seconds, 'g', 2, 64), 64) // The text is always a number.
	return rounded, measured
}

// workersOf returns the number of workers that have computed sealed tasks of a job.
func workersOf(job *replicapb.Job) (workers uint32) {
	for _, c := range job.GetContributors() {
		if c.GetTasks() > 0 {
			workers++
		}
	}
	return workers
}
