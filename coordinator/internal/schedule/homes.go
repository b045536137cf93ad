package schedule

import (
	"cmp"
	"slices"
)

// rehome moves slots until, within each job, no worker has two more than another,
// and no move would even out the workers' loads over all jobs. It moves few, since
// a move costs the new home a download.
func (b *Board[T]) rehome() {
	if len(b.workers) == 0 {
		return
	}
	for _, j := range b.jobs {
		count := j.count(j.home)
		lighter := func(v, w *worker[T]) int {
			return cmp.Or(cmp.Compare(count[v], count[w]), cmp.Compare(v.homes, w.homes))
		}
		settle := func(slot int, w *worker[T]) {
			j.home[slot] = w
			count[w]++
			w.homes++
		}
		for slot, w := range j.home {
			if w == nil {
				settle(slot, slices.MinFunc(b.workers, lighter))
			}
		}
		for {
			from, to := slices.MaxFunc(b.workers, lighter), slices.MinFunc(b.workers, lighter)
			if gap := count[from] - count[to]; gap == 0 || gap == 1 && from.homes-to.homes < 2 {
				break
			}
			count[from]--
			from.homes--
			settle(slices.Index(j.home, from), to)
		}
	}
}

func (j *job[T]) count(bySlot []*worker[T]) map[*worker[T]]int {
	count := map[*worker[T]]int{}
	for _, w := range bySlot {
		count[w]++
	}
	return count
}

// Homes returns how many slots, of all jobs, a worker has.
func (b *Board[T]) Homes(id string) int {
	if w := b.worker(id); w != nil {
		return w.homes
	}
	return 0
}

// Tolerated returns how many of a job's workers may be dishonest, if its rule
// withstands f slots. It goes by who last delivered each slot, and assumes the worst:
// that those with the most slots are the dishonest ones.
func (b *Board[T]) Tolerated(jobID string, f int) int {
	j := b.job(jobID)
	if j == nil || len(b.workers) == 0 {
		return 0
	}
	holders := make([]*worker[T], len(j.home))
	for slot := range holders {
		holders[slot] = cmp.Or(j.last[slot], j.home[slot])
	}
	var counts []int
	for _, n := range j.count(holders) {
		counts = append(counts, n)
	}
	slices.Sort(counts)
	tolerated := 0
	for _, n := range slices.Backward(counts) {
		if f -= n; f >= 0 {
			tolerated++
		}
	}
	return tolerated
}
