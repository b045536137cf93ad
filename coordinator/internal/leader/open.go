package leader

import (
	"cmp"
	"context"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/jobinfo"
)

// open loads the job's spec and dataset, adds the job to the fleet's schedule, and tells the machine.
func (j *job) open(record *replicapb.Job) {
	j.mu.Lock()
	opened := j.opened
	j.mu.Unlock()
	var err error
	if opened == nil {
		bug := contain(func() { opened, err = j.load(record) })
		err = cmp.Or(bug, err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.stepLocked(jobrun.Opened{Err: err})
		return
	}
	j.opened, j.scheduled = opened, true
	j.leader.Fleet.Open(opened.Job)
	j.stepLocked(jobrun.Opened{Plan: opened.plan})
	j.tick()
}

// load reads and plans a job.
func (j *job) load(record *replicapb.Job) (*openJob, error) {
	l, spec := j.leader, record.GetStatus().GetSpec()
	fetch := l.Node.Blobs.Fetch(j.ctx)
	brief, err := jobspec.Open(j.id, record.GetSpec(), fetch)
	if err != nil {
		return nil, err
	}
	o := &openJob{needs: l.needsOf(brief.Job)}
	o.Job = &fleet.Job{
		Brief:       brief,
		MinWorkers:  int(spec.GetMinWorkers()),
		Price:       record.GetStatus().GetPrice(),
		PeerBytes:   peerMemoryOf(brief.Job),
		Files:       append(jobinfo.ModelFiles(spec), brief.Data.Hash()),
		Guarded:     spec.GetAuditRate() > 0 && guard.Covers(brief.Job),
		InvitedOnly: spec.GetWorkers() == jobspec.Invited,
		Traffic:     &j.traffic,
		Shelf:       l.tensors.NewShelf(o.needs.resident),
	}
	if index, tuned := jobinfo.PretrainedIndex(spec); tuned {
		if err := offerPretrained(o.Job, index, fetch); err != nil {
			return nil, err
		}
	}
	o.plan = &jobrun.Plan{
		Job: brief.Job, Key: brief.Key, Guarded: o.Guarded, MostAwaited: o.needs.awaited, CPUTime: o.needs.cpuTime,
		LeaderReferees: l.canReferee(o.needs) || spec.GetAuditRate() == 0 && !brief.Chooses(),
		Small:          o.needs.cpuTime <= l.RefereeTime/smallShare,
	}
	o.referee = l.children.NewQueue(brief, o.needs.cpuTime)
	o.training = trainer{job: o.Job, engine: l.Engine, blobs: l.Node.Blobs, log: j.log}
	return o, nil
}

// A reservation is one wait for a job's share of the leader's memory and disk, and then the holding of that share.
type reservation struct {
	end      context.CancelFunc
	released chan struct{}
}

// reserve waits for the job's share on another goroutine, which gives the share back when the reservation ends. Without
// this bound, jobs that are too much for one leader would stay in the Raft log, and kill each later leader too.
func (j *job) reserve() {
	l, o, before := j.leader, j.opened, j.reservation
	ctx, end := context.WithCancel(j.ctx)
	r := &reservation{end: end, released: make(chan struct{})}
	j.reservation = r
	tell := func(e jobrun.Event) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if ctx.Err() == nil {
			j.stepLocked(e)
		}
	}
	l.effects.Go(func() {
		defer close(r.released)
		if before != nil {
			<-before.released
		}
		memory, err := l.Memory.Reserve(ctx, j.owner, o.needs.memory)
		defer memory.Release()
		if err != nil {
			tell(jobrun.Reserved{Err: err})
			return
		}
		disk, err := l.disk.Reserve(ctx, j.owner, min(o.needs.disk, l.disk.Largest()))
		defer disk.Release()
		tell(jobrun.Reserved{Err: err})
		if err != nil {
			return
		}
		select {
		case <-memory.Wanted():
		case <-disk.Wanted():
		case <-ctx.Done():
		}
		tell(jobrun.Wanted{})
		<-ctx.Done()
		o.referee.Close()
	})
}

// unreserve drops the job's training state, and ends its reservation.
func (j *job) unreserve() {
	j.opened.training.drop()
	j.opened.Shelf.Trim()
	j.reservation.end()
}
