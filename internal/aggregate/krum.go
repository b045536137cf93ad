package aggregate

import (
	"cmp"
	"slices"

	"github.com/assay/assay/internal/kernel"
)

// Krum scores each of n updates by the sum of its squared distances to the
// n-Byzantine-2 nearest others, and takes the one with the lowest score. Multi
// makes it Multi-Krum, which averages the best n-Byzantine. Ties go to the lower
// slot. See Blanchard, El Mhamdi, Guerraoui and Stainer, "Machine Learning with
// Adversaries: Byzantine Tolerant Gradient Descent", 2017.
type Krum struct {
	robust
	Byzantine int
	Multi     bool
}

// Tolerates implements Rule.
func (k Krum) Tolerates() int { return k.Byzantine }

// LeastSlots implements Rule.
func (k Krum) LeastSlots() int { return 2*k.Byzantine + 3 }

// Combine implements Rule.
func (k Krum) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	n := len(updates)
	distances := e.Distances(updates)
	scores := make([]float64, n)
	for slot := range n {
		others := slices.Delete(distances[slot*n:][:n], slot, slot+1)
		for i, d := range others {
			others[i] = orInfinity(d)
		}
		slices.Sort(others)
		for _, d := range others[:n-k.Byzantine-2] {
			scores[slot] += d
		}
	}
	ranking := allSlots(n)
	slices.SortStableFunc(ranking, func(a, b int) int { return cmp.Compare(scores[a], scores[b]) })
	kept := ranking[:1]
	if k.Multi {
		kept = ranking[:n-k.Byzantine]
	}
	slices.Sort(kept)
	return average(e, scratch, updates, kept), kept
}
