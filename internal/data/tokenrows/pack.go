package tokenrows

import (
	"iter"
	"slices"
)

// openRows is the number of rows that are filled at once. More of them would pack a little tighter, and would move
// examples further from their shuffled order.
const openRows = 16

// pack groups examples into rows of at most context tokens, and never splits an example. Each example goes into the
// fullest open row that has room for it. If share is false, each example gets a row of its own.
func pack(examples []int32, length func(example int32) int, context int, share bool) iter.Seq[[]int32] {
	if !share {
		return slices.Chunk(examples, 1)
	}
	type row struct {
		examples []int32
		room     int
	}
	return func(yield func([]int32) bool) {
		var open []row
		// fullest returns the index of the open row that has the least room among those with enough, or -1.
		fullest := func(needed int) int {
			best := -1
			for i, r := range open {
				if r.room >= needed && (best < 0 || r.room < open[best].room) {
					best = i
				}
			}
			return best
		}
		for _, example := range examples {
			i := fullest(length(example))
			if i < 0 && len(open) == openRows {
				closed := fullest(0)
				if !yield(open[closed].examples) {
					return
				}
				open = slices.Delete(open, closed, closed+1)
			}
			if i < 0 {
				i, open = len(open), append(open, row{room: context})
			}
			open[i] = row{append(open[i].examples, example), open[i].room - length(example)}
		}
		for _, r := range open {
			if !yield(r.examples) {
				return
			}
		}
	}
}
