package sim

import (
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
)

// A Match is one job on an open network, which honest strangers share with one player.
type Match struct {
	Rounds, HealWindow int
	// NewKeyTasks is how many tasks of a new key are confirmed.
	NewKeyTasks int
}

const (
	matchSlots, honestWorkers = 7, 6
	// keyCost is what a new key costs the player, in tasks. A real key takes 25 seconds of a CPU, which is less than
	// one task of a job that is worth attacking.
	keyCost = 1
)

// A Score is what a player has spent, earned and destroyed, all in units of one training task.
type Score struct {
	// Spent counts the tasks that the player's machines have computed, and the cost of its keys.
	Spent float64
	// Earned is the player's pay in the ledger. A job's owner also earns the tasks in its model, and loses its bill.
	Earned float64
	// Destroyed counts the results of honest workers that are not in the final model.
	Destroyed float64
	// Kept counts the results of all workers that are in the final model, out of Results. Wrong counts the wrong ones
	// among those kept.
	Kept, Results, Wrong float64
}

// Add returns the sum of two scores.
func (s Score) Add(t Score) Score {
	return Score{
		s.Spent + t.Spent, s.Earned + t.Earned, s.Destroyed + t.Destroyed,
		s.Kept + t.Kept, s.Results + t.Results, s.Wrong + t.Wrong,
	}
}

// A Strategy is one way for a player to use its machines.
type Strategy struct {
	Name string
	play func(p *player)
}

// A player is one party with any number of keys.
type player struct {
	*world
	Match
	job     *job
	keys    []*peer
	isOwner bool
}

// Strategies returns all that the tournament plays. The first is honest work.
func Strategies() []Strategy {
	lazy := func(share float64) func(*player) {
		return func(p *player) { p.join(p.cheats(p.NewKeyTasks, share, fakes)) }
	}
	return []Strategy{
		{"Honest", func(p *player) { p.join(honest) }},
		{"Lazy in every task", func(p *player) { p.join(p.cheats(0, 1, fakes)) }},
		{"Lazy in 1 task of 10, from its first", func(p *player) { p.join(p.cheats(0, 0.1, fakes)) }},
		{"Lazy in every task after probation", lazy(1)},
		{"Lazy in 1 task of 10 after probation", lazy(0.1)},
		{"Lazy in 1 task of 100 after probation", lazy(0.01)},
		{"Lazy in 1 task of 1,000 after probation", lazy(0.001)},
		{"Flips a bit in 1 task of 100 after probation", func(p *player) {
			p.join(p.cheats(p.NewKeyTasks, 0.01, flips))
		}},
		{"Lazy in 10 tasks, and then honest in its last before it leaves", (*player).cheatAndLeave},
		{"New keys without end, each flipping a bit in 3 tasks of 100", func(p *player) {
			p.keepJoining(p.cheats(0, 0.03, flips))
		}},
		{"New keys without end, each waiting out its probation", func(p *player) {
			p.keepJoining(p.cheats(p.NewKeyTasks, 0.03, flips))
		}},
		{"A patient saboteur with three keys that strike in turn", (*player).sabotage},
		{"Lazy in 1 task of 10 after probation, with a colluding verifier", func(p *player) {
			p.collude(p.NewKeyTasks)
		}},
		{"Lazy in 1 task of 10 from its first, with a colluding verifier", func(p *player) { p.collude(0) }},
		{"An owner whose own worker brings about a rewind, and who then cancels", (*player).rewindOwnJob},
		{"An owner whose own worker is lazy in 1 task of 100", func(p *player) {
			p.isOwner = true
			lazy(0.01)(p)
		}},
	}
}

// join adds a worker with a new key.
func (p *player) join(c conduct) *peer {
	key := p.addPeer("player", schedule.Workers, func(key *peer) { key.invited, key.conduct = false, c })
	p.keys = append(p.keys, key)
	return key
}

// cheats returns the conduct of a key that is honest for some tasks, and then cheats in a share of its training tasks.
// It never cheats in an evaluation, since all of that is audited.
func (p *player) cheats(honestFor int, share float64, how act) conduct {
	// A key waits a little past its probation, to be sure that it is over.
	const margin = 10
	return func(key *peer, _ *job, t *jobrun.Task) act {
		if (honestFor == 0 || key.given > honestFor+margin) && t.Split == dataset.Train && p.chance(share) {
			return how
		}
		return computes
	}
}

func (p *player) keepJoining(c conduct) {
	p.join(c).convicted = func() { p.keepJoining(c) }
}

func (p *player) cheatAndLeave() {
	last := p.Rounds / 2
	p.join(func(key *peer, _ *job, _ *jobrun.Task) act {
		if key.given > last {
			p.after(0, func() { p.retire(key) })
		} else if key.given >= last-10 && key.given < last {
			return fakes
		}
		return computes
	})
}

// sabotage has each key work honestly for a heal window past its probation, so that its conviction takes as much other
// work with it as it can. The next key strikes when the job has made up the loss, and a new key replaces the last.
func (p *player) sabotage() {
	var next func()
	strikeAt := 0
	next = func() {
		key := p.join(func(key *peer, _ *job, t *jobrun.Task) act {
			if key.given > p.NewKeyTasks+p.HealWindow && t.Round >= strikeAt && t.Split == dataset.Train &&
				key == p.keys[len(p.keys)-3] {
				strikeAt = max(strikeAt, t.Round)
				return flips
			}
			return computes
		})
		key.convicted = next
	}
	for range 3 {
		next()
	}
}

func (p *player) collude(honestFor int) {
	p.join(p.cheats(honestFor, 0.1, fakes)).inRing = true
	p.keys = append(p.keys, p.addPeer("accomplice", schedule.Verifiers, func(key *peer) { key.inRing = true }))
}

// rewindOwnJob downloads the model near the job's end, and then tries to get a heal window's pay back.
func (p *player) rewindOwnJob() {
	p.isOwner = true
	p.join(func(_ *peer, _ *job, t *jobrun.Task) act {
		if t.Round > p.Rounds*9/10 {
			return flips
		}
		return computes
	}).convicted = func() { p.cancel(p.job) }
}

// Play sets a strategy against the audit rules in one match. dir is a directory for a temporary file.
func Play(m Match, s Strategy, seed uint64, dir string) (score Score, err error) {
	report, err := simulate(seed, dir, nil, func(w *world) {
		w.newKeyTasks, w.jobsAtOnce = uint64(m.NewKeyTasks), 1
		w.elect()
		p := &player{world: w, Match: m}
		s.play(p)
		// The player's keys have joined first, so that they get slots.
		for range honestWorkers {
			w.addPeer("worker", schedule.Workers, func(key *peer) { key.invited = false })
		}
		w.addPeer("verifier", schedule.Verifiers, func(key *peer) { key.slowness = 0.25 })
		w.addPeer("referee", schedule.CPUReferees, func(key *peer) { key.slowness = 0.25 })
		p.job = w.submit(jobSpec{
			rounds: m.Rounds, slots: matchSlots, bucketSize: 1, minWorkers: 1, healWindow: m.HealWindow, auditRate: 0.1,
			taskTime: 20 * time.Millisecond,
		})
		require(w.runUntil(24*time.Hour, w.allEnded), Progress, "the match does not end")
		w.checkBooks()
		score = p.score()
	})
	if report.Broken != nil {
		return score, report.Broken
	}
	return score, err
}

func (p *player) score() (s Score) {
	j := p.job
	price, _ := j.tariff.TaskCost(j.plan.Job, training.Task{Split: dataset.Train})
	inTasks := func(piconero uint64) float64 { return float64(piconero) / float64(price) }
	var record *replicapb.Job
	p.view(func(tx *state.Tx) {
		record = tx.Job(j.id)
		for _, key := range p.keys {
			s.Spent += float64(key.computed + keyCost)
			s.Earned += inTasks(tx.Book.Balance(state.Earned(key.id)))
		}
	})
	if p.isOwner {
		s.Earned += float64(record.GetHighestRound())*matchSlots - inTasks(record.GetStatus().GetSpent())
	}
	for _, worker := range p.peers {
		if worker.kind == schedule.Workers && !slices.Contains(p.keys, worker) {
			s.Destroyed += float64(worker.given)
		}
	}
	tasks, _ := p.sealedTasks(j)
	for _, t := range tasks {
		if !slices.Contains(p.keys, p.byID[signer(t.record.GetReceipt())]) {
			s.Destroyed--
		}
		if t.isWrong() {
			s.Wrong++
		}
	}
	s.Kept, s.Results = float64(len(tasks)), float64(record.GetStatus().GetTasks())
	return s
}
