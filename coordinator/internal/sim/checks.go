package sim

import (
	"bytes"
	"slices"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (w *world) job(id string) *job {
	return w.jobs[slices.IndexFunc(w.jobs, func(j *job) bool { return j.id == id })]
}

func signer(r *assayv1.Receipt) string { return identity.PublicKey(r.GetPublicKey()).ID() }

// A sealedTask is one task of a transcript.
type sealedTask struct {
	training.Task
	id     blob.Hash
	record *assayv1.TaskRecord
}

func (t sealedTask) isWrong() bool {
	r := t.record.GetReceipt()
	tag := r.GetTag()
	return blob.Hash(r.GetUpdateHash()) != rightUpdate(t.id) ||
		tag != nil && tag.GetProduct() != tagOf(rightUpdate(t.id), [32]byte(tag.GetChallenge())).Product
}

// tasksOf reads a segment's piece of the transcript, and checks that it has each task of its rounds once. before is the
// segment that it follows, or nil.
func (w *world) tasksOf(j *job, before, s *replicapb.Segment) (tasks []sealedTask) {
	piece, stored := w.pieces[blob.Hash(s.GetTranscript())]
	require(stored, SoundEffects, "%s seals a transcript that was never stored", j.id)
	weights, round := j.initial().weights, int(s.GetFirstRound())
	if before.GetModelHash() != nil {
		weights = blob.Hash(before.GetModelHash())
	}
	err := transcript.ReaderAfter(before.GetTranscriptHead(), piece).Rounds(func(r *assayv1.RoundRecord) {
		planned := j.plan.Evaluation()
		switch {
		case round < j.rounds:
			planned = j.plan.Round(round, 0)
		case j.keepsBest && round == j.rounds:
			planned = j.plan.LastValidation(round)
		case j.keepsBest:
			planned = j.plan.Test()
		}
		require(int(r.GetRound()) == min(round, j.rounds) && len(r.GetTasks()) == len(planned), PaidOnce,
			"%s records %d tasks of round %d, where round %d is due", j.id, len(r.GetTasks()), r.GetRound(), round)
		for i, t := range planned {
			tasks = append(tasks, sealedTask{t, t.ID(j.plan.Key, weights), r.GetTasks()[i]})
		}
		weights, round = blob.Hash(r.GetModelHash()), round+1
	})
	require(err == nil && min(round, j.rounds) == int(s.GetEndRound()), PaidOnce,
		"a segment of %s ends at round %d, and its transcript at %d: %v", j.id, s.GetEndRound(), round, err)
	return tasks
}

// checkSeal checks a seal as it is first proposed: no audit of its tasks is under way, and every task that the audit
// key draws has been recomputed with the same result.
func (j *runningJob) checkSeal(seal *replicapb.Seal) {
	underWay := map[blob.Hash]bool{}
	for _, t := range j.examinings {
		underWay[t.ID] = underWay[t.ID] || j.posted[t.ID] == t
	}
	key := auditdraw.Key(j.record.Job.GetAuditKey())
	for _, t := range j.leader.tasksOf(j.job, j.record.Last, seal.GetSegment()) {
		r := t.record
		drawn, spotCheck := key.Draw(t.id, r.GetAttempt(), r.GetAuditRate())
		audited := r.GetRefereed() || len(r.GetConfirmations()) > 0
		agreed := !slices.ContainsFunc(r.GetConfirmations(), func(c *assayv1.Receipt) bool {
			return !bytes.Equal(c.GetUpdateHash(), r.GetReceipt().GetUpdateHash())
		})
		sound := !underWay[t.id] && r.GetAuditRate() >= j.auditRate && agreed &&
			(!drawn || audited && (!spotCheck || r.GetRefereed())) && (!r.GetRefereed() || !t.isWrong())
		if j.plan.Decides(t.Task) {
			sound = sound && !t.isWrong()
		}
		require(sound, AuditedSeals, "%s seals task %+v, whose record is %v", j.id, t.Task, r)
	}
}

// sealedTasks returns all tasks of a job's transcript, and its segments.
func (w *world) sealedTasks(j *job) (tasks []sealedTask, segments []*replicapb.Segment) {
	w.view(func(tx *state.Tx) {
		record := tx.Job(j.id)
		for position := range record.GetSegments() {
			segments = append(segments, tx.Segment(record, position))
		}
	})
	var before *replicapb.Segment
	for _, s := range segments {
		require(s.GetFirstRound() == before.GetEndRound(), PaidOnce, "the segments of %s overlap", j.id)
		tasks, before = append(tasks, w.tasksOf(j, before, s)...), s
	}
	return tasks, segments
}

// jobEnded checks the money of a job that has just ended.
func (w *world) jobEnded(j *job, outcome *assayv1.Outcome) {
	j.ended, j.bannedAtEnd = true, map[string]bool{}
	w.report.Outcomes["a job ends as "+strings.TrimPrefix(outcome.GetState().String(), "JOB_STATE_")]++
	status := w.record(j).GetStatus()
	for _, peer := range status.GetConvicted() {
		j.bannedAtEnd[peer] = true
	}
	w.report.Outcomes["a rewind"] += int(status.GetRewinds())
	require(status.GetSpent() <= j.quote, WithinQuote,
		"%s cost %d, and its quote was %d", j.id, status.GetSpent(), j.quote)
	w.checkPay(j, status)
}

// checkPay compares what a job's transcript says that each peer is owed with its segments, and those with the ledger.
func (w *world) checkPay(j *job, status *assayv1.Job) {
	tasks, segments := w.sealedTasks(j)
	least, most, paid, vested := map[string]uint64{}, map[string]uint64{}, map[string]uint64{}, map[string]uint64{}
	var dearest, total, dropped uint64
	for _, t := range tasks {
		price, _ := j.tariff.TaskCost(j.plan.Job, t.Task)
		least[signer(t.record.GetReceipt())] += price
		for _, r := range append(t.record.GetConfirmations(), t.record.GetReceipt()) {
			most[signer(r)] += price
		}
	}
	dearest, _ = j.tariff.TaskCost(j.plan.Job, training.Task{Split: dataset.Train})
	for _, s := range segments {
		total += s.GetFee()
		for _, share := range s.GetShares() {
			paid[share.GetPeer()], total = paid[share.GetPeer()]+share.GetPay(), total+share.GetPay()
			dropped += uint64(share.GetDropped())
			if !share.GetConvicted() {
				vested[share.GetPeer()] += share.GetPay()
			}
		}
	}
	require(dropped == 0 || status.GetState() == assayv1.JobState_JOB_STATE_CANCELLED, PaidOnce,
		"%s pays for tasks that are not in its model", j.id)
	booked := map[string]uint64{}
	w.view(func(tx *state.Tx) {
		postings, err := tx.Book.PostingsUnder(j.id + "/vest/")
		require(err == nil, PaidOnce, "%v", err)
		for _, p := range postings {
			if !strings.Contains(p.Key, "/kept.") { // a rerun's first run is paid too
				booked[p.Key[strings.LastIndex(p.Key, "/")+1:]] += p.Amount
			}
		}
	})
	for _, p := range w.peers {
		id := p.id
		require(least[id] <= paid[id] && paid[id] <= most[id]+3*dropped*dearest, PaidOnce,
			"%s pays %s %d for tasks worth %d to %d", j.id, p.name, paid[id], least[id], most[id])
		require(booked[id] == vested[id] || j.bannedAtEnd[id], PaidOnce,
			"%s owes %s %d, and the ledger has %d", j.id, p.name, vested[id], booked[id])
	}
	if status.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED {
		require(status.GetSpent() == total, PaidOnce,
			"%s spent %d on segments worth %d", j.id, status.GetSpent(), total)
	}
}

// checkModel checks that a job has ended as honest workers would have ended it.
func (w *world) checkModel(j *job) {
	record := w.record(j)
	status, want := record.GetStatus(), assayv1.JobState_JOB_STATE_SUCCEEDED
	if status.GetState() == assayv1.JobState_JOB_STATE_CANCELLED {
		require(record.GetCancelling() || j.budgetShare > 0 || j.divergesIn > 0, Progress,
			"%s: %s", j.id, status.GetReason())
		return // a cancelled job does not wait for the audits of its last tasks
	}
	rounds := j.rounds
	if j.divergesIn > 0 {
		want, rounds = assayv1.JobState_JOB_STATE_FAILED, j.divergesIn+1
	}
	require(status.GetState() == want && int(status.GetRound()) == rounds, HonestHash,
		"%s ends as %v in round %d", j.id, status.GetState(), status.GetRound())
	if status.GetModelHash() == j.plan.ModelHash(j.honestAfter(rounds)).String() {
		w.report.Outcomes["a job has the honest hash"]++
		return
	}
	// The audits do not cover a task that was confirmed by an accomplice who is never convicted.
	tasks, _ := w.sealedTasks(j)
	first := slices.IndexFunc(tasks, func(t sealedTask) bool { return t.Split == dataset.Train && t.isWrong() })
	require(first >= 0, HonestHash, "%s has another hash, although all of its updates are right", j.id)
	r := tasks[first].record
	worker := w.byID[signer(r.GetReceipt())]
	excused := !worker.invited && len(r.GetConfirmations()) > 0 && !j.bannedAtEnd[signer(r.GetConfirmations()[0])]
	require(excused, HonestHash, "%s keeps the wrong task %+v of %s: %v", j.id, tasks[first].Task, worker.name, r)
	w.report.Outcomes["an unconvicted accomplice has confirmed a wrong update"]++
}

// checkBooks checks that the ledger balances.
func (w *world) checkBooks() {
	w.view(func(tx *state.Tx) {
		_, problems := tx.Book.Check()
		require(len(problems) == 0, PaidOnce, "%v", problems)
	})
}
