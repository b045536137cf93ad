package launch

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// epochGroups is the number of groups in an epoch. Groups of one epoch may run at once, and an epoch starts when the
// last has ended. That bounds the search for conflicts, and lets a set of groups fit in one word.
const epochGroups = 64

// An ordering works out which groups of work must wait for which.
type ordering struct {
	epoch []orderedGroup
	// ends lists the launches with which the previous epoch ends.
	ends []int
}

type orderedGroup struct {
	reads, writes []graph.Extent
	lastLaunch    int
	ancestors     uint64 // the earlier groups of the epoch that end before this one starts
}

func overlap(a, b []graph.Extent) bool {
	return slices.ContainsFunc(a, func(e graph.Extent) bool { return slices.ContainsFunc(b, e.Overlaps) })
}

// add takes the next group of work, with the memory that it touches and the index of its last launch. It returns the
// launches that the group's first launch must wait for.
func (o *ordering) add(reads, writes []graph.Extent, lastLaunch int) (after []int) {
	if len(o.epoch) == epochGroups {
		o.endEpoch()
	}
	own := orderedGroup{reads: reads, writes: writes, lastLaunch: lastLaunch}
	for i, earlier := range slices.Backward(o.epoch) {
		conflicts := overlap(own.writes, earlier.writes) || overlap(own.writes, earlier.reads) ||
			overlap(own.reads, earlier.writes)
		if conflicts && own.ancestors&(1<<i) == 0 {
			after, own.ancestors = append(after, earlier.lastLaunch), own.ancestors|earlier.ancestors|1<<i
		}
	}
	o.epoch = append(o.epoch, own)
	if len(after) == 0 {
		return o.ends
	}
	return after
}

func (o *ordering) endEpoch() {
	var awaited uint64
	for _, s := range o.epoch {
		awaited |= s.ancestors
	}
	o.ends = nil
	for i, s := range o.epoch {
		if awaited&(1<<i) == 0 {
			o.ends = append(o.ends, s.lastLaunch)
		}
	}
	o.epoch = o.epoch[:0]
}
