package state

import (
	"encoding/hex"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	maxActiveJobs = 256
	// keptCheckpoints is about how many checkpoints a job keeps behind its heal window.
	keptCheckpoints = 8
)

func (tx *Tx) applySubmit(c *replicapb.Submit) {
	if len(tx.ActiveJobs()) >= maxActiveJobs {
		tx.reject(ErrLimit, "the cluster has %d unfinished jobs, which is the limit; wait, or cancel one",
			maxActiveJobs)
	}
	if limit := int(c.GetJobLimit()); limit > 0 && len(tx.ActiveJobsOf(tx.account)) >= limit {
		tx.reject(ErrLimit, "the account has %d unfinished jobs, which is its limit; wait, or cancel one", limit)
	}
	if tx.Job(c.GetJobId()) != nil {
		tx.reject(ErrConflict, "job %s exists", c.GetJobId())
	}
	spec := decode[assayv1.JobSpec](tx, c.GetSpec())
	number, err := tx.bucket(orderBucket).NextSequence()
	tx.check(err)
	job := &replicapb.Job{Spec: c.GetSpec(), AuditKey: c.GetAuditKey(), Number: number, Status: &assayv1.Job{
		Id:              c.GetJobId(),
		Spec:            spec,
		Owner:           tx.account,
		SubmitTime:      timestamppb.New(tx.now),
		State:           assayv1.JobState_JOB_STATE_WAITING,
		Rounds:          spec.GetRounds(),
		Round:           spec.GetExtends().GetRound(),
		SealedRound:     spec.GetExtends().GetRound(),
		Warnings:        c.GetWarnings(),
		Baseline:        c.GetBaseline(),
		Price:           c.GetPrice(),
		Budget:          c.GetBudget(),
		FeeBasisPoints:  c.GetFeeBasisPoints(),
		PlayMoney:       tx.Treasury() == nil,
		AuditCommitment: blob.Sum(c.GetAuditKey()).String(),
	}}
	tx.putRaw(orderBucket, numberKey(number), []byte(c.GetJobId()))
	tx.putRaw(activeBucket, numberKey(number), []byte(c.GetJobId()))
	tx.putRaw(ownedBucket, ownedKey(tx.account, number), []byte(c.GetJobId()))
	job.Effort = c.GetEffort()
	if tx.Version() >= coverageVersion {
		job.Status.Coverage = new(assayv1.Coverage)
	}
	tx.fund(job, "escrow", c.GetBudget())
	tx.putJob(job)
}

// ActiveJobsOf returns the jobs of one account that have not ended, the oldest first.
func (tx *Tx) ActiveJobsOf(account string) []*replicapb.Job {
	return slices.DeleteFunc(tx.ActiveJobs(), func(job *replicapb.Job) bool { return Owner(job) != account })
}

// applyRemoveJob deletes the data of a job that has ended. It keeps a stub of the job's record, since the ledger refers
// to the job.
func (tx *Tx) applyRemoveJob(c *replicapb.RemoveJob) {
	job := tx.Job(c.GetJobId())
	if !jobinfo.Ended(job.GetStatus()) {
		tx.reject(ErrNotYet, "job %s has not ended; cancel it first", c.GetJobId())
		return
	}
	for position := range job.GetSegments() {
		tx.deleteSegment(job, position)
	}
	job.Removed, job.Segments, job.VestedSegments, job.Incidents = true, 0, 0, nil
	s := job.GetStatus()
	job.Spec, s.Spec, s.Confusion, s.Warnings = nil, &assayv1.JobSpec{Name: s.GetSpec().Name}, nil, nil
	s.Baseline = nil // the baseline names a class of the owner's data
	tx.delete(ownedBucket, ownedKey(Owner(job), job.GetNumber()))
	tx.putJob(job)
}

func (tx *Tx) applyCancel(c *replicapb.Cancel) {
	if job := tx.Job(c.GetJobId()); job == nil {
		tx.reject(ErrNotFound, "there is no job %q", c.GetJobId())
	} else {
		job.Cancelling = true
		tx.putJob(job)
	}
}

func (tx *Tx) applyPause(c *replicapb.Pause) {
	if job := tx.current(c.GetJobId(), c.GetRewinds()); job != nil {
		s := job.GetStatus()
		s.State, s.PauseTime = assayv1.JobState_JOB_STATE_PAUSED, timestamppb.New(tx.now)
		s.NeededEscrow = c.GetNeededEscrow()
		tx.resumeIfFunded(job) // a top-up may have come meanwhile
		tx.putJob(job)
	}
}

func (tx *Tx) applyTopUp(c *replicapb.TopUp) {
	job := tx.Job(c.GetJobId())
	if job == nil || jobinfo.Ended(job.GetStatus()) {
		tx.reject(ErrNotYet, "job %s has ended, and takes no more money", c.GetJobId())
		return
	}
	tx.fund(job, fmt.Sprint("top-up/", tx.index), c.GetAmount())
	job.Status.Budget += c.GetAmount()
	if job.GetStatus().GetBudget() < c.GetAmount() {
		tx.reject(ErrLimit, "amount: is more than a budget can count")
	}
	tx.resumeIfFunded(job)
	tx.putJob(job)
}

func (tx *Tx) resumeIfFunded(job *replicapb.Job) {
	if s := job.GetStatus(); s.GetPauseTime() != nil && tx.Escrow(job) >= s.GetNeededEscrow() {
		s.State, s.PauseTime, s.NeededEscrow = assayv1.JobState_JOB_STATE_WAITING, nil, 0
	}
}

// current returns a job if it is still running and has been rewound exactly this many times. Otherwise it rejects the
// command and returns nil, which fences off work that was begun before a rewind.
func (tx *Tx) current(id string, rewinds uint32) *replicapb.Job {
	job := tx.Job(id)
	if job == nil || jobinfo.Ended(job.GetStatus()) || job.GetStatus().GetRewinds() != rewinds {
		tx.reject(ErrStale, "job %s has ended, or been rewound", id)
		return nil
	}
	return job
}

// applySeal appends a segment to a job, pays for its tasks, and ends the job if the command carries an outcome.
func (tx *Tx) applySeal(c *replicapb.Seal) {
	segment := c.GetSegment()
	job := tx.current(c.GetJobId(), segment.GetRewinds())
	for _, share := range segment.GetShares() {
		share.Convicted = tx.Banned(share.GetPeer())
	}
	switch {
	case job == nil:
		return
	case c.GetAfter() != job.GetSegments() || segment.GetFirstRound() != job.GetStatus().GetSealedRound():
		tx.reject(ErrStale, "the segment does not follow the last segment of job %s", c.GetJobId())
	case heals(job) && doubtful(segment):
		tx.reject(ErrStale, "the segment has unchecked work of a convicted worker")
	}
	if job.Effort == nil {
		job.Effort = c.GetEffort()
	}
	if job.Contributors == nil {
		job.Contributors = map[string]*replicapb.Contributor{}
	}
	for _, share := range segment.GetShares() {
		if job.Contributors[share.GetPeer()] == nil {
			job.Contributors[share.GetPeer()] = new(replicapb.Contributor)
		}
		job.Contributors[share.GetPeer()].Tasks += uint64(share.GetTasks())
		tx.updatePeer(share.GetPeer(), share.GetRole(), func(p *replicapb.Peer) {
			p.Tasks += uint64(share.GetTasks())
			p.AuditsPassed += uint64(share.GetTasks() - share.GetUnaudited())
			p.Verified += uint64(share.GetVerified())
		})
	}
	segment.SealTime = timestamppb.New(tx.now)
	tx.pay(job, job.GetSegments(), segment)
	tx.noteUnpaid(job, c.GetUnpaid())
	tx.put(segmentsBucket, segmentKey(job, job.GetSegments()), segment)
	if c.GetCurve() != nil {
		tx.put(curvesBucket, segmentKey(job, job.GetSegments()), c.GetCurve())
	}
	job.Segments++
	addCoverage(job, segment)
	job.Status.SuspectTasks += suspectTasks(segment)
	job.HighestRound = max(job.GetHighestRound(), segment.GetEndRound())
	job.Totals, job.Status.ToleratedWorkers = c.GetTotals(), c.GetToleratedWorkers()
	ShowTotals(job.GetStatus(), c.GetTotals())
	tx.showLastSegment(job)
	job.HighestSpent = max(job.GetHighestSpent(), job.GetStatus().GetSpent())
	tx.advanceWindow(job, c.GetOutcome() != nil)
	if c.GetOutcome() != nil {
		tx.end(job, c.GetOutcome())
	}
	tx.putJob(job)
}

// ShowTotals copies a job's totals into its status.
func ShowTotals(status *assayv1.Job, t *replicapb.Totals) {
	status.Tasks, status.Audits = t.GetTasks(), t.GetAudits()
	status.BytesUp, status.BytesDown, status.BytesData = t.GetBytesUp(), t.GetBytesDown(), t.GetBytesData()
	status.SamplesPerSecond = float64(t.GetSamples()) * 1e9 / float64(max(t.GetTrainingNanos(), 1))
	status.Tokens = t.GetTokens()
	status.TokensPerSecond = float64(t.GetTokens()) * 1e9 / float64(max(t.GetTrainingNanos(), 1))
}

// showLastSegment copies the results of a job's last segment into the job's status.
func (tx *Tx) showLastSegment(job *replicapb.Job) {
	last, status := tx.LastSegment(job), job.GetStatus()
	status.SealedRound = max(last.GetEndRound(), jobinfo.FirstRound(status))
	status.Round = status.GetSealedRound()
	status.ModelHash, status.TrainLoss = hex.EncodeToString(last.GetModelHash()), float64(last.GetLoss())
	status.ValidationLoss, status.ValidationAccuracy = last.GetValidationLoss(), last.GetValidationAccuracy()
	status.TranscriptHash = hex.EncodeToString(last.GetTranscriptHead())
	status.Spent = status.GetBudget() - tx.Escrow(job)
}

// heals reports whether a job is rewound when a cheat is convicted, which is so for every job that is audited.
func heals(job *replicapb.Job) bool { return job.GetStatus().GetSpec().GetAuditRate() > 0 }

// advanceWindow vests the segments that no rewind can reach any more, and thins out their checkpoints. The last vested
// segment always keeps its checkpoint, because a rewind may still return to it.
func (tx *Tx) advanceWindow(job *replicapb.Job, ended bool) {
	window := job.GetStatus().GetSpec().GetHealWindow()
	if ended || !heals(job) {
		window = 0
	}
	era := func(round uint32) uint64 {
		return uint64(round) * keptCheckpoints / uint64(job.GetStatus().GetRounds())
	}
	for ; job.GetVestedSegments() < job.GetSegments(); job.VestedSegments++ {
		position := job.GetVestedSegments()
		segment := tx.Segment(job, position)
		if segment.GetEndRound()+window > job.GetHighestRound() {
			return
		}
		tx.vest(job, position, segment)
		if position == 0 {
			continue
		}
		before := tx.Segment(job, position-1)
		before.NextReceipts = nil
		if era(before.GetFirstRound()) == era(before.GetEndRound()) {
			before.Checkpoint = nil
		}
		tx.put(segmentsBucket, segmentKey(job, position-1), before)
	}
}

// end records a job's outcome, reveals its audit key and settles its accounts.
func (tx *Tx) end(job *replicapb.Job, o *assayv1.Outcome) {
	s := job.GetStatus()
	jobinfo.ShowOutcome(s, o)
	s.EndTime, s.AuditKey = timestamppb.New(tx.now), hex.EncodeToString(job.GetAuditKey())
	s.PauseTime, s.NeededEscrow = nil, 0
	tx.settle(job)
	tx.delete(activeBucket, numberKey(job.GetNumber()))
}
