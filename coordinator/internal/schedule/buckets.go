package schedule

import (
	"cmp"
	"maps"
	"slices"
)

// A gathering moves slots so that all the home workers of an aggregation bucket use the same relay, since only then can
// the relay sum the bucket. It leaves the slots as evenly spread as they were.
type gathering[T comparable] struct {
	homing[T]
	loose []int // the slots of the aggregation buckets that are not wholly behind one relay, in ascending order
}

// relay returns the id of the worker's relay, or "" if it has none.
func (w *worker[T]) relay() string {
	if w.Relay == nil {
		return ""
	}
	return w.Relay()
}

// gather puts as many of a job's aggregation buckets as it can wholly behind one relay each.
func (h homing[T]) gather() {
	if h.BucketSize <= 1 || len(h.takers) == 0 {
		return
	}
	g, behind, slots := gathering[T]{homing: h}, map[string][]*worker[T]{}, map[string]int{}
	for _, w := range h.takers {
		if w.relay() != "" {
			behind[w.relay()] = append(behind[w.relay()], w)
		}
	}
	for first := 0; first < h.Slots; first += h.BucketSize {
		bucket := h.home[first:][:h.BucketSize]
		relay := bucket[0].relay()
		if relay == "" || slices.ContainsFunc(bucket, func(w *worker[T]) bool { return w.relay() != relay }) {
			for i, w := range bucket {
				g.loose = append(g.loose, first+i)
				slots[w.relay()]++
			}
		}
	}
	mostSlotsFirst := func(a, b string) int { return cmp.Or(slots[b]-slots[a], cmp.Compare(a, b)) }
	for _, relay := range slices.SortedFunc(maps.Keys(behind), mostSlotsFirst) {
		for len(g.loose) > 0 && g.recruit(relay, behind[relay], slots) {
			g.fill(relay)
		}
	}
}

// sides splits slots into those whose home workers use this relay, and all other slots.
func (g *gathering[T]) sides(relay string, slots []int) (own, others []int) {
	for _, slot := range slots {
		if g.home[slot].relay() == relay {
			own = append(own, slot)
		} else {
			others = append(others, slot)
		}
	}
	return own, others
}

// recruit moves loose slots to a relay's workers, where that does not worsen the spread, until those workers have
// enough slots for an aggregation bucket. It takes slots first from the relays that have the fewest. If it cannot find
// enough slots, it moves none and reports false.
func (g *gathering[T]) recruit(relay string, workers []*worker[T], slots map[string]int) bool {
	own, others := g.sides(relay, g.loose)
	prospects := func(slot int) int {
		if other := g.home[slot].relay(); other != "" {
			return slots[other]
		}
		return 0
	}
	slices.SortStableFunc(others, func(a, b int) int { return prospects(a) - prospects(b) })
	moved := map[int]*worker[T]{} // the former home of each slot that has moved
	for _, slot := range others {
		if len(own)+len(moved) >= g.BucketSize {
			break
		}
		from := g.home[slot]
		g.shift(from, -1)
		if to := g.cheapest(workers); g.cost(to).compare(g.cost(from)) <= 0 {
			g.home[slot], moved[slot] = to, from
		}
		g.shift(g.home[slot], 1)
	}
	if len(own)+len(moved) >= g.BucketSize {
		return true
	}
	for slot, from := range moved {
		g.shift(g.home[slot], -1)
		g.home[slot] = from
		g.shift(from, 1)
	}
	return false
}

// fill completes the loose aggregation bucket that has the most slots behind this relay, by swapping homes with the
// relay's other loose slots.
func (g *gathering[T]) fill(relay string) {
	at, strangers := 0, g.loose
	for i := 0; i < len(g.loose); i += g.BucketSize {
		if _, others := g.sides(relay, g.loose[i:][:g.BucketSize]); i == 0 || len(others) < len(strangers) {
			at, strangers = i, others
		}
	}
	g.loose = slices.Delete(g.loose, at, at+g.BucketSize)
	own, _ := g.sides(relay, g.loose)
	for i, slot := range strangers {
		g.home[slot], g.home[own[i]] = g.home[own[i]], g.home[slot]
	}
}
