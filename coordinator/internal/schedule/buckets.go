package schedule

import (
	"cmp"
	"maps"
	"slices"
)

// A relay can sum a bucket only if all its slots are at home behind it. Gathering brings that about where it
// can, and leaves the spread as good as it was.
type gathering[T comparable] struct {
	homing[T]
	loose []int // the slots of the buckets that no relay has whole, in ascending order
}

func (w *worker[T]) relay() string {
	if w.Relay == nil {
		return ""
	}
	return w.Relay()
}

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
		if relay := bucket[0].relay(); relay == "" || slices.ContainsFunc(bucket, func(w *worker[T]) bool { return w.relay() != relay }) {
			for i, w := range bucket {
				g.loose = append(g.loose, first+i)
				slots[w.relay()]++
			}
		}
	}
	for _, relay := range slices.SortedFunc(maps.Keys(behind), func(a, b string) int { return cmp.Or(slots[b]-slots[a], cmp.Compare(a, b)) }) {
		for len(g.loose) > 0 && g.recruit(relay, behind[relay], slots) {
			g.fill(relay)
		}
	}
}

// sides splits some slots into those behind a relay, and the rest.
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

// recruit moves loose slots to a relay's workers at no cost, until those have a bucket's worth. It takes first
// from the relays that have the fewest. If it cannot find enough, it moves none.
func (g *gathering[T]) recruit(relay string, workers []*worker[T], slots map[string]int) bool {
	own, others := g.sides(relay, g.loose)
	prospects := func(slot int) int {
		if other := g.home[slot].relay(); other != "" {
			return slots[other]
		}
		return 0
	}
	slices.SortStableFunc(others, func(a, b int) int { return prospects(a) - prospects(b) })
	moved := map[int]*worker[T]{} // from whom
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

// fill swaps a relay's loose slots into the loose bucket that has the most of them.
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
