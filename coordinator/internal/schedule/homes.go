package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// A cost ranks the workers that could take a slot. Costs compare number by number, and the lowest cost wins.
type cost [4]int

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

func (c cost) lesser(other cost) cost {
	if other.compare(c) < 0 {
		return other
	}
	return c
}

// A spread counts one job's slots by worker and by party. A party is a trait, such as a subnet, that workers of one
// owner may share.
type spread[T comparable] struct {
	tolerates int
	workers   map[*worker[T]]int
	parties   map[string]int
}

func (j *job[T]) newSpread() spread[T] {
	return spread[T]{j.Tolerates, map[*worker[T]]int{}, map[string]int{}}
}

// add changes the count of slots for a worker and for each of its parties.
func (s spread[T]) add(w *worker[T], slots int) {
	s.workers[w] += slots
	if s.workers[w] == 0 {
		delete(s.workers, w)
	}
	for _, party := range w.Parties {
		s.parties[party] += slots
	}
}

// crowding returns 1 if one more slot would give a worker, or one of its parties, more slots than the job's aggregation
// rule withstands. Otherwise it returns 0.
func (s spread[T]) crowding(w *worker[T]) int {
	full := func(party string) bool { return s.parties[party] >= s.tolerates }
	if s.tolerates > 0 && (s.workers[w] >= s.tolerates || slices.ContainsFunc(w.Parties, full)) {
		return 1
	}
	return 0
}

// Rehome moves slots among workers until no move would help. Within each job, it first keeps every party within the
// slots that the aggregation rule withstands. Then it evens out the workers' slots, then it prefers the better
// reputation, and last it evens out the workers' loads over all jobs. It moves few slots, since each move costs a
// download of shards.
func (b *Board[T]) Rehome() {
	for _, j := range b.jobs {
		j.takers = slices.DeleteFunc(slices.Clone(b.workers), func(w *worker[T]) bool { return !w.Takes(j.ID) })
		h := homing[T]{j, j.newSpread()}
		for slot, w := range j.home {
			if w != nil && w.Takes(j.ID) {
				h.add(w, 1)
			} else if w != nil {
				j.home[slot] = nil
				w.homes--
			}
		}
		for slot, w := range j.home {
			if w == nil && len(j.takers) > 0 {
				j.home[slot] = h.cheapest(j.takers)
				h.shift(j.home[slot], 1)
			}
		}
		// The bound is for parties that overlap, where moves could go round in a circle.
		for moves := 0; moves < 4*j.Slots && h.improve(); {
			moves++
		}
		h.gather()
	}
}

// A homing is the working state of Rehome for one job.
type homing[T comparable] struct {
	*job[T]
	spread[T]
}

// shift changes a worker's count of slots, both in this job and over all jobs.
func (h homing[T]) shift(w *worker[T], slots int) {
	h.add(w, slots)
	w.homes += slots
}

// cost returns the cost of giving a worker one more slot of the job.
func (h homing[T]) cost(w *worker[T]) cost {
	return cost{h.crowding(w), h.workers[w], -w.rank, w.homes}
}

// cheapest returns the worker for which one more slot has the lowest cost.
func (h homing[T]) cheapest(workers []*worker[T]) *worker[T] {
	best, least := workers[0], h.cost(workers[0])
	for _, w := range workers[1:] {
		if c := h.cost(w); c.compare(least) < 0 {
			best, least = w, c
		}
	}
	return best
}

// lowerBounds holds the least that one more slot could cost any taker, once some other worker has lost a slot.
type lowerBounds[T comparable] struct {
	now cost // the least cost as things stand
	// freed has the least cost among the members of each party that losing a slot would leave uncrowded.
	freed map[string]cost
}

func (h homing[T]) lowerBounds() lowerBounds[T] {
	b := lowerBounds[T]{now: cost{math.MaxInt}, freed: map[string]cost{}}
	for _, w := range h.takers {
		c := h.cost(w)
		b.now = b.now.lesser(c)
		c[0] = 0
		for _, party := range w.Parties {
			if least, known := b.freed[party]; known {
				b.freed[party] = least.lesser(c)
			} else if h.parties[party] == h.tolerates {
				b.freed[party] = c
			}
		}
	}
	return b
}

// afterLoss returns a cost that no other taker's is below, after this worker has lost a slot.
func (b lowerBounds[T]) afterLoss(w *worker[T]) cost {
	bound := b.now
	for _, party := range w.Parties {
		if least, isFreed := b.freed[party]; isFreed {
			bound = bound.lesser(least)
		}
	}
	return bound
}

// improve moves the costliest slot that another worker would take at a lower cost, and reports whether it found one.
func (h homing[T]) improve() (moved bool) {
	costs := map[*worker[T]]cost{} // the cost of each holder's last slot
	holders := slices.DeleteFunc(slices.Clone(h.takers), func(w *worker[T]) bool { return h.workers[w] == 0 })
	for _, w := range holders {
		h.shift(w, -1)
		costs[w] = h.cost(w)
		h.shift(w, 1)
	}
	slices.SortStableFunc(holders, func(v, w *worker[T]) int { return costs[w].compare(costs[v]) })
	bounds := h.lowerBounds()
	for _, from := range holders {
		if bounds.afterLoss(from).compare(costs[from]) >= 0 {
			continue // searching all takers for every holder would take seconds in a large fleet
		}
		h.shift(from, -1)
		if to := h.cheapest(h.takers); h.cost(to).compare(costs[from]) < 0 {
			h.home[slices.Index(h.home, from)] = to
			h.shift(to, 1)
			return true
		}
		h.shift(from, 1)
	}
	return false
}

// Home returns the id of a slot's home worker, or "" if the slot has none.
func (b *Board[T]) Home(jobID string, slot int) string {
	if j := b.job(jobID); j != nil && j.home[slot] != nil {
		return j.home[slot].ID
	}
	return ""
}

// Homes returns how many slots, over all jobs, have this worker as their home.
func (b *Board[T]) Homes(id string) int {
	if w := b.worker(id); w != nil {
		return w.homes
	}
	return 0
}

// Tolerated returns how many dishonest workers a job withstands. It goes by which worker last delivered each slot, and
// assumes the worst: that the workers with the most slots are the dishonest ones.
func (b *Board[T]) Tolerated(jobID string) int {
	j := b.job(jobID)
	if j == nil || len(j.takers) == 0 {
		return 0
	}
	spread, f := j.newSpread(), j.Tolerates
	for slot := range j.home {
		spread.add(cmp.Or(j.last[slot], j.home[slot]), 1)
	}
	counts := slices.Collect(maps.Values(spread.workers))
	slices.Sort(counts)
	tolerated := 0
	for _, n := range slices.Backward(counts) {
		f -= n
		if f >= 0 {
			tolerated++
		}
	}
	return tolerated
}
