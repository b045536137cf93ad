package sim

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
)

// The weather says how likely faults are.
type weather struct {
	// rate scales the chance of each small fault. It is 0 once faults have stopped.
	rate float64
	// spared has the kinds of fault that this run leaves out. Runs that lack some faults go deeper with the others.
	spared     map[string]bool
	outageEnds time.Time // until when no blob can be stored
}

// fault reports whether a fault of some kind strikes now. weight is its chance relative to other faults.
func (w *world) fault(kind string, weight float64) bool {
	const mostChance = 0.15
	return w.weather.rate > 0 && w.chance(min(weight*w.weather.rate, mostChance)) && w.strikes(kind)
}

// strikes counts a fault, unless the run leaves its kind out. It reports whether the fault happens.
func (w *world) strikes(kind string) bool {
	if _, decided := w.weather.spared[kind]; !decided {
		w.weather.spared[kind] = w.chance(0.3)
	}
	if w.weather.spared[kind] {
		return false
	}
	w.report.Faults[kind]++
	w.note("fault: %s", kind)
	return true
}

// latency returns how long a message takes.
func (w *world) latency() time.Duration {
	if w.fault("a message is late", 0.5) {
		return w.between(10*time.Millisecond, 8*time.Second>>w.dice.IntN(9))
	}
	return w.between(100*time.Microsecond, 3*time.Millisecond)
}

// Campaign runs several jobs through faults, lets the faults stop, and checks every Promise. dir is a directory for a
// temporary file. Unless trace is nil, the run's history is written to it.
func Campaign(seed uint64, dir string, trace io.Writer) (Report, error) {
	return simulate(seed, dir, trace, func(w *world) {
		w.weather = weather{rate: pick(w, 0.01, 0.1, 0.3), spared: map[string]bool{}}
		w.newKeyTasks, w.jobsAtOnce = pick[uint64](w, 5, 40, 500), pick(w, 1, 2, 4, 4)
		c := cast{world: w, strangers: pick(w, 0, 0.5, 1), relayed: pick(w, 0, 0.7, 1)}
		w.elect()
		for range 1 + w.dice.IntN(5) {
			c.addWorker("worker", nil)
		}
		for range w.dice.IntN(3) {
			w.addPeer("verifier", schedule.Verifiers, func(p *peer) { p.slowness = pick(w, 1, 1, 10.0) })
		}
		for range w.dice.IntN(3) {
			c.addReferee()
		}
		for range 1 + w.dice.IntN(4) {
			c.submit()
		}
		c.strike()
		w.runUntil(w.between(10*time.Second, 5*time.Minute), w.allEnded)
		c.calmDown()
		require(w.runUntil(4*time.Hour, w.allEnded), Progress, "%s", c.stuck())
		// Late messages and commands must change nothing.
		w.runUntil(time.Minute, func() bool { return false })
		for _, j := range w.jobs {
			w.checkModel(j)
		}
		w.checkBooks()
		require(len(w.leader.running) == 0 && w.leader.tensors == 0, SoundEffects,
			"%d jobs and %d tensors are left", len(w.leader.running), w.leader.tensors)
	})
}

// A cast makes the peers and the jobs of a campaign.
type cast struct {
	*world
	// These are the shares of the workers that are uninvited, and that are behind the relay.
	strangers, relayed float64
}

func (c cast) addWorker(name string, adjust func(*peer)) *peer {
	return c.addPeer(name, schedule.Workers, func(p *peer) {
		p.invited, p.relayed, p.slowness = !c.chance(c.strangers), c.chance(c.relayed), pick(c.world, 1, 1, 1, 3.0)
		if adjust != nil {
			adjust(p)
		}
	})
}

func (c cast) addReferee() *peer {
	return c.addPeer("referee", pick(c.world, schedule.GPUReferees, schedule.CPUReferees), nil)
}

// submit submits a random job. Its heal window covers all of it, so that every conviction heals it.
func (c cast) submit() {
	w := c.world
	s := jobSpec{
		rounds: 2 + w.dice.IntN(pick(w, 10, 150, 300)), bucketSize: pick(w, 1, 1, 2), minWorkers: pick(w, 1, 1, 2),
		validateEvery: pick(w, 0, 7), auditRate: pick(w, 0, 1e-9, 0.1, 0.1, 1),
		large: w.chance(0.2), middling: w.chance(0.2),
		taskTime: pick(w, 5*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond, time.Second),
	}
	if s.taskTime == time.Second {
		s.rounds = 2 + s.rounds/10
	}
	s.slots, s.healWindow = s.bucketSize*(1+w.dice.IntN(3)), s.rounds+1
	s.keepsBest = s.validateEvery > 0 && s.rounds%2 == 0
	if w.chance(0.15) {
		s.budgetShare = 0.05 + 0.4*w.dice.Float64()
	} else if w.chance(0.1) {
		s.divergesIn = 1 + w.dice.IntN(s.rounds-1)
	}
	w.submit(s)
}

// jobPaused has the owner of a job that lacks money top it up toward its quote, or forget it.
func (w *world) jobPaused(j *job) {
	w.note("%s is paused", j.id)
	// A job that diverges pays for its rounds twice.
	require(j.budgetShare > 0 || j.divergesIn > 0, WithinQuote, "%s has used up its quote", j.id)
	w.report.Faults["a job runs out of money"]++
	w.after(w.between(0, pick(w, time.Second, time.Second, 2*time.Minute)), func() {
		if amount := min(j.quote-w.record(j).GetStatus().GetBudget(), j.quote/4+1); amount > 0 {
			topUp := &replicapb.TopUp{JobId: j.id, Amount: amount}
			w.request(&replicapb.Command{Kind: &replicapb.Command_TopUp{TopUp: topUp}})
			if w.record(j).GetStatus().GetPauseTime() != nil {
				w.jobPaused(j)
			}
		}
	})
}

// strike throws the large faults, one after another, until the weather calms down.
func (c cast) strike() {
	w := c.world
	if w.weather.rate == 0 {
		return
	}
	w.after(w.between(0, 3*time.Second), c.strike)
	faults := []struct {
		kind   string
		chance float64
		happen func()
	}{
		{"a failover", 0.15, func() {
			if w.leader != nil {
				w.depose()
			}
		}},
		{"a peer leaves for good", 0.05, func() { w.retire(pick(w, w.peers...)) }},
		{"a peer is killed and restarts", 0.2, func() {
			if s := pick(w, w.peers...).session; s != nil {
				s.lose()
			}
		}},
		{"a worker joins", 0.1, func() { c.addWorker("worker", nil) }},
		{"a cheat joins", 0.15, c.addCheat},
		{"a colluding verifier joins", 0.04, func() {
			w.addPeer("accomplice", schedule.Verifiers, func(p *peer) { p.inRing = true })
		}},
		{"a lying verifier joins", 0.04, func() {
			w.addPeer("liar", schedule.Verifiers, func(p *peer) { p.conduct = c.sometimes(0.3) })
		}},
		{"a referee's hardware is faulty", 0.02, func() { c.addReferee().conduct = c.sometimes(0.2) }},
		{"the blobs' store is down", 0.03, func() { w.weather.outageEnds = w.now.Add(w.between(0, 10*time.Second)) }},
		{"a job is cancelled", 0.03, func() { w.cancel(pick(w, w.jobs...)) }},
		{"another job is submitted", 0.03, c.submit},
	}
	for _, f := range faults {
		const mostPeers, mostJobs = 30, 6
		full := strings.HasSuffix(f.kind, "joins") && len(w.peers) >= mostPeers ||
			strings.HasSuffix(f.kind, "submitted") && len(w.jobs) >= mostJobs
		if !full && w.chance(f.chance) && w.strikes(f.kind) {
			f.happen()
		}
	}
}

// sometimes returns a conduct that gets a share of all tasks wrong, while faults last.
func (c cast) sometimes(share float64) conduct {
	return func(_ *peer, j *job, _ *jobrun.Task) act {
		if j.auditRate > 0 && c.weather.rate > 0 && c.chance(share) {
			return flips
		}
		return computes
	}
}

// addCheat adds a worker that is honest for a while, and then cheats in every task until it leaves. The audits promise
// to catch such a worker. Some cheats fall silent in a failover, and some are mended and pardoned.
func (c cast) addCheat() {
	w := c.world
	honestFor, cheatsFor, how := pick(w, 0, 12, 60), pick(w, 1, 5, 1000), pick(w, fakes, flips, flips, mistags)
	inFailover := w.chance(0.5)
	cheat := c.addWorker("cheat", func(p *peer) {
		p.inRing, p.relayed = how != mistags && w.chance(0.4), p.relayed || how == mistags
		p.conduct = func(p *peer, j *job, _ *jobrun.Task) act {
			if p.given == honestFor+cheatsFor+1 && p.kind == schedule.Workers {
				w.after(0, func() { c.abscond(p, inFailover) })
			}
			if p.given <= honestFor || j.auditRate == 0 {
				return computes
			}
			return how
		}
	})
	if how != mistags && w.chance(0.3) {
		cheat.convicted = func() {
			w.after(w.between(30*time.Second, time.Minute), func() {
				cheat.conduct, cheat.inRing = honest, false
				w.pardon(cheat)
			})
		}
	}
}

// abscond has a cheat leave for good. A patient one first goes quiet, and leaves in a failover after the next seal.
func (c cast) abscond(p *peer, inFailover bool) {
	w := c.world
	if !inFailover || w.weather.rate == 0 {
		w.retire(p)
		return
	}
	p.slowness = 1e4
	w.after(w.between(time.Second, 6*time.Second), func() {
		p.retired = true
		if w.leader != nil {
			w.report.Faults["a failover"]++
			w.depose()
		}
	})
}

// calmDown stops the faults, and makes sure that the cluster has the peers that its jobs need.
func (c cast) calmDown() {
	c.weather.rate = 0
	c.note("faults stop")
	c.after(10*time.Second, func() {
		c.addWorker("worker", nil)
		c.addWorker("worker", nil)
		c.addReferee()
	})
}

// stuck describes the jobs that have not ended.
func (c cast) stuck() (views []string) {
	if c.leader == nil {
		return nil
	}
	for _, j := range slices.Clone(c.leader.running) {
		v := j.machine.View(j.record.Job.GetStatus().GetRewinds())
		views = append(views, fmt.Sprintf("%s: %+v, %+v, with %d audits", j.id, v, v.Progress, len(j.examinings)))
	}
	return views
}
