package schedule

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// docketDepth is how many audits of one job a peer holds for each that it computes at once.
	docketDepth = 2
	// LeastAuditPatience is the least time that a peer gets for an audit.
	LeastAuditPatience = 2 * time.Second
	// slowestRate bounds, in operations a second, how slow a peer may prove to be. Without a bound, a peer that always
	// answers just in time could raise its own deadline for ever.
	slowestRate = 1e9
)

// A Kind is a set of the kinds of peer that can recompute a task.
type Kind int

// These are the members of a Kind.
const (
	Verifiers Kind = 1 << iota
	GPUReferees
	CPUReferees
	Workers

	Referees = GPUReferees | CPUReferees
)

// An Examiner describes a peer that joins a docket.
type Examiner struct {
	ID   string
	Kind Kind
	// Concurrency is how many tasks the peer computes at once. Zero stands for one.
	Concurrency int
	// Takes reports whether the peer accepts a job's tasks.
	Takes func(jobID string) bool
}

// A Request asks for a task to be recomputed by one peer, which is chosen at random.
type Request struct {
	JobID string
	// Cost is the task's number of operations.
	Cost uint64
	// The request goes to a peer of the kind First, or to one of the kind Else if none of those has room.
	First, Else Kind
	Excluded    []string
	// Wait is for how long it is worth waiting for a peer that is busy with another job's task.
	Wait time.Duration
	// Insist keeps the request waiting even when no peer is there to serve it.
	Insist bool
}

// A Docket decides which verifier, referee or worker recomputes which task of type T. Each job has queues of its own,
// and the job whose audits have cost the least so far is served first. Each peer gets the time that its own speed
// needs. Like a Board, a Docket has no goroutine, lock or clock, and its zero value is ready for use.
type Docket[T comparable] struct {
	examiners map[Kind][]*examiner[T]
	byID      map[string]*examiner[T]
	busy      []*examiner[T] // the peers that hold an audit
	queues    []*queue[T]    // none of them is empty
	requests  map[T]*request[T]
	served    map[string]float64 // the cost of the audits handed out, by job id
}

// An examiner is the docket's state for one Examiner.
type examiner[T comparable] struct {
	Examiner
	leases []auditLease[T] // in the order of sending
	// since is when the peer began its oldest lease, as far as the leader can tell.
	since time.Time
	// By job id, these hold the peer's running mean of seconds an operation, and until when it is not asked again.
	pace   map[string]float64
	barred map[string]time.Time
}

// An auditLease is a request that a peer holds, with the time by which the peer should answer.
type auditLease[T comparable] struct {
	request *request[T]
	due     time.Time
	missed  bool // whether the request has been queued again because this lease is late
}

// A request is the docket's state for one Request.
type request[T comparable] struct {
	Request
	value  T
	queued bool
}

// A queue has one job's waiting requests for the same kinds of peer, the oldest first.
type queue[T comparable] struct {
	jobID       string
	first, rest Kind
	waiting     []*request[T]
}

// Join adds a peer that is not on the docket.
func (d *Docket[T]) Join(joining Examiner) {
	if d.byID == nil {
		d.examiners, d.byID = map[Kind][]*examiner[T]{}, map[string]*examiner[T]{}
	}
	e := &examiner[T]{Examiner: joining, pace: map[string]float64{}, barred: map[string]time.Time{}}
	e.Concurrency = max(e.Concurrency, 1)
	d.examiners[e.Kind], d.byID[e.ID] = append(d.examiners[e.Kind], e), e
}

// Leave removes a peer, and queues its audits again.
func (d *Docket[T]) Leave(id string) {
	e := d.byID[id]
	if e == nil {
		return
	}
	delete(d.byID, id)
	d.examiners[e.Kind], d.busy = without(d.examiners[e.Kind], e), without(d.busy, e)
	for _, l := range e.leases {
		if r := l.request; !r.Insist { // otherwise a peer that keeps joining again could hold the audit up for ever
			r.Excluded = append(slices.Clip(r.Excluded), id)
		}
		d.enqueue(l.request)
	}
}

// Ask queues a request, which value names from then on.
func (d *Docket[T]) Ask(r Request, value T) {
	if d.requests == nil {
		d.requests, d.served = map[T]*request[T]{}, map[string]float64{}
	}
	d.requests[value] = &request[T]{Request: r, value: value}
	d.enqueue(d.requests[value])
}

// enqueue adds a request to its job's queue, unless the request is there already or is no longer wanted.
func (d *Docket[T]) enqueue(r *request[T]) {
	if r.queued || d.requests[r.value] != r {
		return
	}
	r.queued = true
	i := slices.IndexFunc(d.queues, func(q *queue[T]) bool {
		return q.jobID == r.JobID && q.first == r.First && q.rest == r.Else
	})
	if i >= 0 {
		d.queues[i].waiting = append(d.queues[i].waiting, r)
		return
	}
	if len(d.queues) > 0 { // a job earns no credit while it asks for nothing
		d.served[r.JobID] = max(d.served[r.JobID], d.served[slices.MinFunc(d.queues, d.compare).jobID])
	}
	d.queues = append(d.queues, &queue[T]{jobID: r.JobID, first: r.First, rest: r.Else, waiting: []*request[T]{r}})
}

func (d *Docket[T]) compare(a, b *queue[T]) int {
	return cmp.Compare(d.served[a.jobID], d.served[b.jobID])
}

// Withdraw drops a request, and reports whether it was still wanted. A peer that holds it stays busy until it answers.
func (d *Docket[T]) Withdraw(value T) bool {
	_, wanted := d.requests[value]
	delete(d.requests, value)
	return wanted
}

// Close forgets a job, all of whose requests have been withdrawn.
func (d *Docket[T]) Close(jobID string) {
	delete(d.served, jobID)
	for _, e := range d.byID {
		delete(e.pace, jobID)
		delete(e.barred, jobID)
	}
}

// Waiting returns how many of a job's requests for a referee no peer has taken yet.
func (d *Docket[T]) Waiting(jobID string) (n int) {
	for _, q := range d.queues {
		if q.jobID == jobID && q.first&^Referees == 0 {
			n += len(q.waiting)
		}
	}
	return n
}

// Answered records the answer to a peer's oldest audit. It reports whether the peer has delivered a receipt that is
// still wanted, which ends the request.
func (d *Docket[T]) Answered(id string, answer Answer, now time.Time) (wanted bool) {
	e := d.byID[id]
	r, took := e.leases[0].request, now.Sub(e.since)
	e.leases, e.since = slices.Delete(e.leases, 0, 1), now
	if len(e.leases) == 0 {
		d.busy = without(d.busy, e)
	}
	if answer != Delivered {
		if answer != Returned {
			e.barred[r.JobID] = now.Add(barTime)
		}
		d.enqueue(r)
		return false
	}
	if _, open := d.served[r.JobID]; open {
		pace := took.Seconds() / float64(max(r.Cost, 1))
		e.pace[r.JobID] = (3*cmp.Or(e.pace[r.JobID], pace) + pace) / 4
	}
	return d.requests[r.value] == r && d.Withdraw(r.value)
}

// Assign hands out every audit that can go out now, and drops the requests that no peer is left to serve. patience
// returns the time that a job's workers get for a task. Call Assign after each event, and at regular intervals.
func (d *Docket[T]) Assign(
	now time.Time, dice *rand.Rand, patience func(jobID string) time.Duration,
) (assignments []Assignment[T], unserved []T) {
	for _, e := range d.busy {
		for i, l := range e.leases {
			if !l.missed && e.lagging(now) {
				e.leases[i].missed = true
				d.enqueue(l.request)
			}
		}
	}
	// A peer for which one job waits gets no more audits of the jobs that have been served more.
	awaited := map[*examiner[T]]string{}
	for ready := slices.Clone(d.queues); len(ready) > 0; {
		q := slices.MinFunc(ready, d.compare)
		r := q.waiting[0]
		if d.requests[r.value] == r {
			least := max(patience(r.JobID), LeastAuditPatience)
			e, candidates := d.choose(r, now, least, dice, awaited)
			switch {
			case e != nil:
				d.lease(e, r, now, least)
				assignments = append(assignments, Assignment[T]{Worker: e.ID, Task: r.value})
			case len(candidates) == 0 && !r.Insist:
				d.Withdraw(r.value)
				unserved = append(unserved, r.value)
			default:
				for _, e := range candidates {
					awaited[e] = cmp.Or(awaited[e], r.JobID)
				}
				ready = without(ready, q)
				continue
			}
		}
		r.queued, q.waiting = false, q.waiting[1:]
		if len(q.waiting) == 0 {
			ready, d.queues = without(ready, q), without(d.queues, q)
		}
	}
	return assignments, unserved
}

// choose returns the peer that gets a request now, or nil, and all the peers that are worth waiting for.
func (d *Docket[T]) choose(
	r *request[T], now time.Time, least time.Duration, dice *rand.Rand, awaited map[*examiner[T]]string,
) (chosen *examiner[T], candidates []*examiner[T]) {
	for _, kind := range []Kind{Verifiers, GPUReferees, CPUReferees, Workers} {
		if kind&(r.First|r.Else) == 0 {
			continue
		}
		for _, e := range d.examiners[kind] {
			if e.serves(r, now) {
				candidates = append(candidates, e)
			}
		}
	}
	quickest := time.Duration(1<<63 - 1)
	for _, e := range candidates {
		quickest = min(quickest, e.expected(r, least))
	}
	// A job runs only so many rounds ahead of its audits, so a peer that would hold it up is passed over for a quicker.
	candidates = slices.DeleteFunc(candidates, func(e *examiner[T]) bool {
		return e.pace[r.JobID] > 0 && e.expected(r, least) > max(patienceFactor*least, 2*quickest)
	})
	for _, kind := range []Kind{r.First, r.Else} {
		free := slices.DeleteFunc(slices.Clone(candidates), func(e *examiner[T]) bool {
			return e.Kind&kind == 0 || !e.hasRoom(r) || cmp.Or(awaited[e], r.JobID) != r.JobID
		})
		if len(free) > 0 {
			return free[dice.IntN(len(free))], candidates
		}
	}
	return nil, candidates
}

func (d *Docket[T]) lease(e *examiner[T], r *request[T], now time.Time, least time.Duration) {
	if len(e.leases) == 0 {
		e.since, d.busy = now, append(d.busy, e)
	}
	turns := time.Duration(1 + len(e.leases)/e.Concurrency)
	due := now.Add(turns * max(least, patienceFactor*e.expected(r, least)))
	e.leases = append(e.leases, auditLease[T]{request: r, due: due})
	d.served[r.JobID] += float64(r.Cost)
}

// expected returns how long the peer is likely to take over a request. least is the time that it gets in any case.
func (e *examiner[T]) expected(r *request[T], least time.Duration) time.Duration {
	cost := float64(r.Cost)
	most := max(cost/slowestRate, patienceFactor*patienceFactor*least.Seconds())
	seconds := min(cost*cmp.Or(e.pace[r.JobID], 1/slowRate), most, mostFirstPatience.Seconds())
	return time.Duration(seconds * float64(time.Second))
}

// lagging reports whether the peer is late with its oldest audit.
func (e *examiner[T]) lagging(now time.Time) bool {
	return len(e.leases) > 0 && now.After(e.leases[0].due)
}

// serves reports whether the peer may get a request now or soon.
func (e *examiner[T]) serves(r *request[T], now time.Time) bool {
	if e.lagging(now) || now.Before(e.barred[r.JobID]) || !e.Takes(r.JobID) || slices.Contains(r.Excluded, e.ID) ||
		slices.ContainsFunc(e.leases, func(l auditLease[T]) bool { return l.request == r }) {
		return false
	}
	occupied := e.holdsOtherJob(r) && now.Sub(e.since) > max(r.Wait, LeastAuditPatience)
	return r.Insist || !occupied
}

func (e *examiner[T]) holdsOtherJob(r *request[T]) bool {
	return slices.ContainsFunc(e.leases, func(l auditLease[T]) bool { return l.request.JobID != r.JobID })
}

// hasRoom reports whether the peer can take a request now. A peer answers in order, so a request never goes behind
// another job's task, which may take far longer.
func (e *examiner[T]) hasRoom(r *request[T]) bool {
	return len(e.leases) < docketDepth*e.Concurrency && !e.holdsOtherJob(r)
}
