package sim

import (
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
)

const tickInterval = 250 * time.Millisecond

// A leader stands in for package leader and package fleet during one term.
type leader struct {
	*world
	term   uint64
	board  schedule.Board[*posting]
	docket schedule.Docket[*jobrun.Ask]
	// running has the jobs that have not ended, and queue those that wait for memory.
	running, queue []*runningJob
	asking         map[*jobrun.Ask]*runningJob
	convicts       map[string]bool
	pardoned       map[string]time.Time
	standings      map[string]jobrun.Standing
	tensors        int // how many are referred to
}

// elect begins a term.
func (w *world) elect() {
	w.terms++
	l := &leader{
		world: w, term: w.terms, asking: map[*jobrun.Ask]*runningJob{}, convicts: map[string]bool{},
		pardoned: map[string]time.Time{}, standings: map[string]jobrun.Standing{},
	}
	w.leader = l
	w.note("term %d begins", l.term)
	for _, p := range w.peers {
		w.after(w.between(0, time.Second), func() { w.connect(p) })
	}
	l.catchUp()
	l.tick(0)
}

// depose ends the term, and with it all that the leader had in its memory.
func (w *world) depose() {
	w.leader = nil
	for _, p := range w.peers {
		p.session = nil
	}
	w.after(w.between(100*time.Millisecond, 3*time.Second), w.elect)
}

// later is world.after for something that does not happen if the term ends first.
func (l *leader) later(d time.Duration, happen func()) {
	l.after(d, func() {
		if l.leader == l {
			happen()
		}
	})
}

func (l *leader) tick(count int) {
	for _, j := range l.running {
		j.tick()
	}
	if count%8 == 0 {
		l.board.Rerank(l.now)
	}
	l.shareMemory()
	l.assign()
	l.later(tickInterval, func() { l.tick(count + 1) })
}

// catchUp starts each job that is new in the replicated state, and gives the others their records.
func (l *leader) catchUp() {
	var records []jobrun.Record
	l.view(func(tx *state.Tx) {
		for _, job := range tx.ActiveJobs() {
			records = append(records, jobrun.ReadRecord(tx, job))
		}
	})
	for _, r := range records {
		id := r.Job.GetStatus().GetId()
		i := slices.IndexFunc(l.running, func(j *runningJob) bool { return j.id == id })
		if i < 0 {
			j := l.jobs[slices.IndexFunc(l.jobs, func(j *job) bool { return j.id == id })]
			i, l.running = len(l.running), append(slices.Clip(l.running), l.newRunningJob(j))
		}
		l.running[i].follow(r)
	}
}

// admit adds a peer to the fleet, unless it is banned.
func (l *leader) admit(p *peer) {
	banned := l.convicts[p.id]
	l.view(func(tx *state.Tx) { banned = banned || tx.Banned(p.id) })
	if banned {
		return
	}
	p.session = &session{peer: p, leader: l}
	l.note("%s joins", p.name)
	takes := func(jobID string) bool {
		return !slices.ContainsFunc(l.running, func(j *runningJob) bool {
			return j.id == jobID && slices.Contains(j.shutOut, p.id)
		})
	}
	l.docket.Join(schedule.Examiner{ID: p.id, Kind: p.kind, Takes: takes})
	if p.kind == schedule.Workers {
		relay := map[bool]string{true: "relay"}[p.relayed]
		l.board.Join(schedule.Worker{
			ID: p.id, Takes: takes, Relay: func() string { return relay }, Honesty: func() float64 { return 1 },
		}, l.now)
	}
	l.assign()
}

// assign sends out every task and every audit that can go out now.
func (l *leader) assign() {
	for _, next := range l.board.Assign(l.now) {
		l.byID[next.Worker].session.assign(next.Task.job, next.Task.task, nil)
	}
	assignments, unserved := l.docket.Assign(l.now, l.dice, l.board.Patience)
	for _, next := range assignments {
		l.byID[next.Worker].session.assign(l.asking[next.Task], next.Task.Task, next.Task)
	}
	for _, ask := range unserved {
		j := l.asking[ask]
		l.later(0, func() { j.examined(ask, jobrun.Answered{Ask: ask}) })
	}
}

func (l *leader) standing(p *peer) jobrun.Standing {
	s, known := l.standings[p.id]
	if !known {
		l.view(func(tx *state.Tx) { s = jobrun.ReadStanding(tx, p.id, p.invited) })
		l.standings[p.id] = s
	}
	return s
}

// shareMemory gives free memory to the jobs that wait. If there is none, it asks the jobs that have had a turn.
func (l *leader) shareMemory() {
	const turn = 20 * time.Second
	holders := slices.DeleteFunc(slices.Clone(l.running), func(j *runningJob) bool { return j.reservedAt.IsZero() })
	switch {
	case len(l.queue) == 0:
	case len(holders) < l.jobsAtOnce:
		j := l.queue[0]
		l.queue, j.reservedAt = l.queue[1:], l.now
		j.step(jobrun.Reserved{})
	default:
		j := slices.MinFunc(holders, func(a, b *runningJob) int { return a.reservedAt.Compare(b.reservedAt) })
		if l.now.Sub(j.reservedAt) > turn {
			j.step(jobrun.Wanted{})
		}
	}
}

// A tensor stands in for weights, an update or a checkpoint. It has a hash in place of its values.
type tensor struct {
	leader     *leader
	hash       blob.Hash
	state      trainingState // of a checkpoint
	references int
}

func (l *leader) newTensor(hash blob.Hash) *tensor {
	l.tensors++
	return &tensor{leader: l, hash: hash, references: 1}
}

// use returns a tensor that the machine has named, and checks that it has not been released.
func (l *leader) use(handle jobrun.Tensor) *tensor {
	t, _ := handle.(*tensor)
	require(t != nil && t.references > 0, SoundEffects, "a tensor is used after its last release")
	return t
}

func (t *tensor) retain() *tensor {
	t.references++
	return t
}

// release gives up a reference. t may be nil.
func (t *tensor) release() {
	if t == nil {
		return
	}
	t.leader.use(t).references--
	if t.references == 0 {
		t.leader.tensors--
	}
}
