package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A task is late after patienceFactor times its job's typical time. Being late
// costs a worker nothing but the chance that a backup answers first.
const (
	patienceFactor = 4
	leastPatience  = 250 * time.Millisecond
	firstPatience  = 3 * time.Second // before any result, with shards still to fetch
	// slowRate is the operations a second that a worker is expected to reach before any result has shown its speed.
	slowRate = 5e9
	// mostFirstPatience keeps the deadline of a huge first task, and of its backups, within a time.Duration.
	mostFirstPatience = 24 * time.Hour
)

// A pace is how long a job's tasks take, from sending to result. It is the median over workers. Under a mean, one
// worker that always answers just in time would raise its own deadline without end.
type pace[W comparable] struct {
	recent  map[W]time.Duration // each worker's running mean
	typical time.Duration
	largest uint64 // the operations of the job's costliest task
	stale   int    // results since typical was worked out
}

// add records how long a worker took over a task.
func (p *pace[W]) add(w W, took time.Duration) {
	if p.recent == nil {
		p.recent = map[W]time.Duration{}
	}
	p.recent[w] = (7*cmp.Or(p.recent[w], took) + took) / 8
	p.stale++
	if p.stale >= len(p.recent)/4 { // a few sorts a round, however many workers
		p.typical, p.stale = slices.Sorted(maps.Values(p.recent))[(len(p.recent)-1)/2], 0
	}
}

// patience returns how long a task may take before it is late.
func (p *pace[W]) patience() time.Duration {
	if p.typical == 0 {
		expected := min(float64(p.largest)/slowRate, mostFirstPatience.Seconds())
		return max(firstPatience, time.Duration(expected*float64(time.Second)))
	}
	return max(patienceFactor*p.typical, leastPatience)
}
