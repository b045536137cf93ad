package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/guard"
)

// A runningJob is one job's machine in one term, with the stand-ins that carry out its effects.
type runningJob struct {
	*job
	leader  *leader
	machine *jobrun.Machine
	record  jobrun.Record

	scheduled  bool
	reservedAt time.Time // zero unless the job has its memory
	shutOut    []string
	postings   map[*jobrun.Task]*posting
	posted     map[blob.Hash]*jobrun.Task // the task that was last posted with each id
	relays     map[*jobrun.Bucket]bool    // the buckets that the relay has
	// examinings has the task of each Ask, Recompute and Convict that is under way.
	examinings map[jobrun.Effect]*jobrun.Task
	proposed   map[*jobrun.Commit]bool
	direct     bool

	training bool // set while the machine has some arithmetic under way
	state    *trainingState
}

// A posting is one posting of a task on the board.
type posting struct {
	job    *runningJob
	task   *jobrun.Task
	bucket *jobrun.Bucket
}

func (l *leader) newRunningJob(j *job) *runningJob {
	config := jobrun.Config{ClusterID: "sim", Term: l.term, Dice: l.dice, NewKeyTasks: l.newKeyTasks}
	return &runningJob{
		job: j, leader: l, machine: jobrun.New(config),
		postings: map[*jobrun.Task]*posting{}, posted: map[blob.Hash]*jobrun.Task{}, relays: map[*jobrun.Bucket]bool{},
		examinings: map[jobrun.Effect]*jobrun.Task{}, proposed: map[*jobrun.Commit]bool{},
	}
}

func (j *runningJob) tick() {
	const pauseLimit = time.Minute
	l, paused := j.leader, j.machine.PausedAt()
	referees := jobrun.RefereesAway
	if slices.ContainsFunc(l.peers, func(p *peer) bool { return p.session != nil && p.kind&schedule.Referees != 0 }) {
		referees = jobrun.RefereePresent
	}
	j.step(jobrun.Tick{
		Referees:  referees,
		Staffed:   j.scheduled && l.board.Workers(j.id) >= j.minWorkers,
		PauseOver: !paused.IsZero() && l.now.Sub(paused) > pauseLimit,
	})
}

// follow gives the machine a record, and sometimes an older one after it.
func (j *runningJob) follow(r jobrun.Record) {
	old := j.record
	j.record = r
	j.step(r)
	if old.Job != nil && j.leader.fault("an old record comes late", 5) {
		j.step(old)
	}
}

// step gives the machine an event, and carries out the effects. No effect leads to another event at once.
func (j *runningJob) step(e jobrun.Event) {
	j.direct = false
	for _, effect := range j.machine.Step(j.leader.now, e) {
		j.carryOut(effect)
	}
}

func (j *runningJob) carryOut(effect jobrun.Effect) {
	l := j.leader
	switch e := effect.(type) {
	case jobrun.Retain:
		l.use(e.Tensor).retain()
	case jobrun.Release:
		l.use(e.Tensor).release()
	case jobrun.Open:
		l.later(l.latency(), j.open)
	case jobrun.Close:
		require(j.scheduled && len(j.postings) == 0, SoundEffects, "%s is closed with tasks out, or twice", j.id)
		j.scheduled = false
		l.board.Close(j.id)
		l.docket.Close(j.id)
	case jobrun.Reserve:
		l.queue = append(l.queue, j)
	case jobrun.Unreserve:
		require(!j.training, SoundEffects, "%s gives back memory that is in use", j.id)
		l.queue = slices.DeleteFunc(l.queue, func(other *runningJob) bool { return other == j })
		j.reservedAt, j.state = time.Time{}, nil
	case jobrun.Load, jobrun.Step, jobrun.Choose, jobrun.Evaluate, jobrun.Checkpoint:
		require(!j.training && !j.reservedAt.IsZero(), SoundEffects, "%s trains twice at once, or without memory", j.id)
		j.training = true
		l.later(l.latency()+j.taskTime/10, func() {
			j.training = false
			j.step(j.train(e))
		})
	case jobrun.Post:
		j.post(e)
	case jobrun.Withdraw:
		for _, t := range e.Tasks {
			l.board.Withdraw(j.postings[t])
			delete(j.relays, j.postings[t].bucket)
			delete(j.postings, t)
		}
	case jobrun.Direct:
		j.direct = true
	case jobrun.Fetch:
		j.fetch(e.Result)
	case jobrun.Answer:
		a := e.Result.Handle.(*assignment)
		require(a.answer == nil, SoundEffects, "a result is answered twice")
		a.answer = &e.Answer
	case jobrun.Sum:
		require(j.relays[e.Bucket], SoundEffects, "%s waits for the sum of a bucket that no relay has", j.id)
		l.later(l.latency(), func() { j.step(j.sum(e)) })
	case jobrun.Bypass:
		delete(j.relays, e.Bucket)
	case *jobrun.Ask:
		l.use(e.Task.Weights.Tensor)
		j.examinings[e], l.asking[e] = e.Task, j
		l.docket.Ask(e.Request, e)
		l.assign()
	case *jobrun.Recompute:
		j.recompute(e)
	case jobrun.Recuse:
		require(j.examinings[e.Of] != nil, SoundEffects, "an audit that is over is withdrawn")
		delete(j.examinings, e.Of)
		if ask, isAsk := e.Of.(*jobrun.Ask); isAsk {
			l.docket.Withdraw(ask)
		}
	case jobrun.Shutout:
		j.shutOut = e.Peers
		l.board.Rehome()
	case *jobrun.Store:
		j.storeBlobs(e)
	case *jobrun.Commit:
		j.commit(e)
	case *jobrun.Convict:
		j.convict(e)
	case jobrun.Warning:
		l.note("%s: %s: %v", j.id, e.Message, e.Err)
	case jobrun.End:
		require(j.reservedAt.IsZero() && !j.scheduled && len(j.examinings) == 0, SoundEffects, "%s ends untidily", j.id)
		l.running = slices.DeleteFunc(slices.Clone(l.running), func(other *runningJob) bool { return other == j })
	default:
		panic(fmt.Sprintf("the simulator does not know the effect %T", e))
	}
}

func (j *runningJob) open() {
	l := j.leader
	if l.fault("a blob cannot be read", 20) {
		j.step(jobrun.Opened{Err: errors.New("the dataset is missing")})
		return
	}
	j.scheduled = true
	l.board.Open(schedule.Job{
		ID: j.id, Slots: j.slots, MinWorkers: j.minWorkers,
		Tolerates: guard.Tolerates(j.plan.Job), BucketSize: j.bucketSize,
	})
	j.step(jobrun.Opened{Plan: j.plan})
}

func (j *runningJob) post(e jobrun.Post) {
	l := j.leader
	for _, t := range e.Tasks {
		l.use(t.Weights.Tensor)
		p := &posting{job: j, task: t}
		if old := j.postings[t]; old != nil {
			l.board.Withdraw(old)
			p.bucket = old.bucket
		}
		j.postings[t], j.posted[t.ID] = p, t
		l.board.Post(j.id, t.Index, j.plan.Operations(t.Task), p)
	}
	for _, b := range e.Buckets {
		j.relays[b] = !slices.ContainsFunc(b.Tasks, func(t *jobrun.Task) bool {
			home := l.byID[l.board.Home(j.id, t.Index)]
			return home == nil || !home.relayed
		})
		for _, t := range b.Tasks {
			j.postings[t].bucket = b
		}
	}
	l.assign()
}

// examined gives the machine the answer to an Ask or a Recompute, even if that has been withdrawn meanwhile.
func (j *runningJob) examined(of jobrun.Effect, answer jobrun.Event) {
	delete(j.examinings, of)
	if ask, isAsk := of.(*jobrun.Ask); isAsk {
		delete(j.leader.asking, ask)
	}
	j.step(answer)
}

// recompute stands in for the leader's child process.
func (j *runningJob) recompute(e *jobrun.Recompute) {
	l := j.leader
	l.use(e.Task.Weights.Tensor)
	require(!j.large, SoundEffects, "the leader recomputes a task of %s, which is too large for it", j.id)
	j.examinings[e] = e.Task
	l.report.Outcomes["the leader recomputes a task"]++
	l.later(l.latency()+j.taskTime, func() {
		answer := jobrun.Recomputed{Recompute: e, OnCPU: true}
		if l.fault("the leader's child crashes", 3) {
			answer.Err = errors.New("the child was killed")
		} else {
			right := rightUpdate(e.Task.ID)
			answer.Digest = tagged(audit.Receipt{Digest: audit.Digest{Hash: right}}, right, e.Challenge).Digest
		}
		j.examined(e, answer)
	})
}
