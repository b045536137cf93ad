package state

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// applyConvict bans a peer, forfeits its pending pay and its stake, and rewinds the running jobs that rest on its
// unchecked work.
func (tx *Tx) applyConvict(c *replicapb.Convict) {
	peer := c.GetPeer()
	if tx.Banned(peer) {
		return
	}
	tx.updatePeer(peer, c.GetRole(), func(p *replicapb.Peer) {
		p.Banned, p.Evidence, p.ConvictTime = true, c.GetEvidence(), timestamppb.New(tx.now)
		p.Convictions++
	})
	var damages []damage
	for _, job := range tx.jobsAtStake(c) {
		status := job.GetStatus()
		touched, contributor := slices.Contains(c.GetTouchedJobs(), status.GetId()), job.GetContributors()[peer]
		if !touched && contributor == nil && status.GetId() != c.GetEvidence().GetTask().GetJobId() {
			continue
		}
		if !slices.Contains(status.GetConvicted(), peer) {
			status.Convicted = append(status.Convicted, peer)
		}
		if contributor != nil {
			tx.noteKeptPayForfeit(job, peer)
			contributor.Reset() // the peer is owed nothing, and after a pardon it starts on probation
		}
		incident, rewinds := &assayv1.Incident{PeerId: peer, Round: status.GetSealedRound()}, status.GetRewinds()
		if task := c.GetEvidence().GetTask(); task.GetJobId() == status.GetId() {
			incident.Task, incident.Round = task, max(incident.GetRound(), task.GetRound())
		}
		tx.markShares(job, peer)
		if !jobinfo.Ended(status) {
			tx.forfeit(job, peer)
			before := losses(job)
			if first := tx.firstDoubtfulSegment(job); heals(job) && (touched || first < job.GetSegments()) {
				tx.rewind(job, first)
				job.Defrauded = tx.Version() >= 4
			}
			if covered := before + tx.Book.Balance(forfeit(job, peer)); contributor != nil && losses(job) > covered {
				damages = append(damages, damage{job: job, amount: losses(job) - covered})
			}
		}
		tx.noteIncident(job, incident, status.GetRewinds() > rewinds)
		status.SuspectTasks = 0
		for position := range job.GetSegments() {
			status.SuspectTasks += suspectTasks(tx.Segment(job, position))
		}
		tx.putJob(job)
	}
	tx.slash(peer, damages)
}

// jobsAtStake returns the jobs that a conviction may change, the newest first: those that run, those that the command
// names, and those in which the peer has been paid. Every sealed share has left an earning record with its job's id.
func (tx *Tx) jobsAtStake(c *replicapb.Convict) []*replicapb.Job {
	ids := map[string]bool{c.GetEvidence().GetTask().GetJobId(): true}
	for _, id := range c.GetTouchedJobs() {
		ids[id] = true
	}
	for _, id := range tx.backward(activeBucket, "", "") {
		ids[string(id)] = true
	}
	for key := range tx.backward(earningsBucket, c.GetPeer()+"/", "") {
		ids[string(key[bytes.LastIndexByte(key, '/')+1:])] = true
	}
	var jobs []*replicapb.Job
	for id := range ids {
		if job := tx.Job(id); job != nil {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, func(a, b *replicapb.Job) int { return cmp.Compare(b.GetNumber(), a.GetNumber()) })
	return jobs
}

// shareOf returns a peer's share of a segment, or nil if it has none.
func shareOf(segment *replicapb.Segment, peer string) *replicapb.Share {
	i := slices.IndexFunc(segment.GetShares(), func(s *replicapb.Share) bool { return s.GetPeer() == peer })
	if i >= 0 {
		return segment.GetShares()[i]
	}
	return nil
}

// markShares marks a peer's share of every segment of a job as convicted.
func (tx *Tx) markShares(job *replicapb.Job, peer string) {
	for position := range job.GetSegments() {
		segment := tx.Segment(job, position)
		if share := shareOf(segment, peer); share != nil && !share.GetConvicted() {
			if position >= job.GetVestedSegments() {
				tx.noteForfeit(job, segment, share)
			}
			share.Convicted = true
			tx.put(segmentsBucket, segmentKey(job, position), segment)
		}
	}
}

// suspectTasks counts the tasks of a segment that rest on the word of a convicted peer: a convicted worker's tasks that
// nobody recomputed, and the tasks that only a convicted verifier confirmed.
func suspectTasks(segment *replicapb.Segment) (tasks uint64) {
	for _, share := range segment.GetShares() {
		if share.GetConvicted() {
			tasks += uint64(share.GetUnaudited())
		}
		tasks += byConvicts(segment, share.GetVouched()) + byConvicts(segment, share.GetConfirmed())
	}
	return tasks
}

// byConvicts adds up the counts of tasks of those verifiers that are convicted.
func byConvicts(segment *replicapb.Segment, byVerifier map[string]uint32) (tasks uint64) {
	for verifier, n := range byVerifier {
		if shareOf(segment, verifier).GetConvicted() {
			tasks += uint64(n)
		}
	}
	return tasks
}

// doubtful reports whether a convicted worker has a task in the segment that no referee recomputed. A verifier's audit
// is not enough to keep such a task, because the verifier may be an accomplice who is never caught. A task that was
// confirmed before its use is kept until its verifier is convicted too, or else new keys could rewind a job for ever.
func doubtful(segment *replicapb.Segment) bool {
	return slices.ContainsFunc(segment.GetShares(), func(s *replicapb.Share) bool {
		return s.GetConvicted() &&
			(s.GetUnaudited() > 0 || len(s.GetVouched()) > 0 || byConvicts(segment, s.GetConfirmed()) > 0)
	})
}

// firstDoubtfulSegment returns the position of the first doubtful segment within a job's heal window, or the number of
// segments if there is none.
func (tx *Tx) firstDoubtfulSegment(job *replicapb.Job) uint32 {
	position := job.GetVestedSegments()
	for position < job.GetSegments() && !doubtful(tx.Segment(job, position)) {
		position++
	}
	return position
}

// rewind abandons all of a job's segments but the first keep, and also the work that is not yet sealed.
func (tx *Tx) rewind(job *replicapb.Job, keep uint32) {
	for position := keep; position < job.GetSegments(); position++ {
		segment := tx.Segment(job, position)
		tx.takeBack(job, position, segment)
		subtractCoverage(job, segment)
		tx.deleteSegment(job, position)
	}
	job.Segments = keep
	job.Status.Rewinds++
	tx.showLastSegment(job)
	tx.resumeIfFunded(job)
}

func (tx *Tx) applyRerun(c *replicapb.Rerun) {
	if job := tx.current(c.GetJobId(), c.GetRewinds()); job != nil {
		job.ScrutinyRounds = c.GetRound() + 1
		for position := job.GetVestedSegments(); tx.Version() > 1 && position < job.GetSegments(); position++ {
			tx.keepPay(job, position)
		}
		tx.rewind(job, job.GetVestedSegments())
		tx.noteIncident(job, &assayv1.Incident{Round: c.GetRound()}, true)
		tx.putJob(job)
	}
}

// applyPardon lifts the ban that a conviction imposed, and returns the piconero that the peer gets back.
func (tx *Tx) applyPardon(c *replicapb.Pardon) uint64 {
	p := tx.Peer(c.GetPeer())
	if !p.GetBanned() {
		tx.reject(ErrNotFound, "there is no ban on %q by a conviction; assay worker list shows them", c.GetPeer())
		return 0
	}
	p.Banned = false
	tx.put(peersBucket, p.GetId(), p)
	return tx.returnForfeited(p)
}
