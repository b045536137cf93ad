package aggregate

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func middle(sorted []float64) float64 { return mean(sorted[(len(sorted)-1)/2 : len(sorted)/2+1]) }

// byCoordinate applies reduce to the sorted values of each coordinate of the updates.
func byCoordinate(updates [][]float32, reduce func(sorted []float64) float64) (result []float32) {
	for i := range updates[0] {
		var values []float64
		for _, u := range updates {
			values = append(values, float64(u[i]))
		}
		slices.Sort(values)
		result = append(result, float32(reduce(values)))
	}
	return result
}

func bruteBulyan(updates [][]float32, f int) []float32 {
	var picked [][]float32
	for left := slices.Clone(updates); len(picked) < len(updates)-2*f; {
		var scores []float64
		for i := range left {
			scores = append(scores, bruteScore(left, i, min(max(len(left)-f-2, 1), len(left)-1)))
		}
		best := slices.Index(scores, slices.Min(scores))
		picked = append(picked, left[best])
		left = slices.Delete(left, best, best+1)
	}
	return byCoordinate(picked, func(values []float64) float64 {
		median := middle(values)
		slices.SortStableFunc(values, func(a, b float64) int {
			return cmp.Compare(math.Abs(a-median), math.Abs(b-median))
		})
		return mean(values[:len(values)-2*f])
	})
}

func bruteMix(updates [][]float32, f int) (mixed [][]float32) {
	for _, u := range updates {
		distance := func(v []float32) float64 { return bruteScore([][]float32{u, v}, 0, 1) }
		nearest := slices.SortedStableFunc(slices.Values(updates), func(a, b []float32) int {
			return cmp.Compare(distance(a), distance(b))
		})
		mixed = append(mixed, byCoordinate(nearest[:len(updates)-f], mean))
	}
	return mixed
}

func bruteClip(updates [][]float32, limit float64) (clipped [][]float32) {
	var norms []float64
	for _, u := range updates {
		norms = append(norms, math.Sqrt(bruteScore([][]float32{u, make([]float32, len(u))}, 0, 1)))
	}
	limit = cmp.Or(limit, slices.Sorted(slices.Values(norms))[(len(norms)-1)/2])
	for slot, u := range updates {
		clipped = append(clipped, byCoordinate([][]float32{u}, func(v []float64) float64 {
			if norms[slot] <= limit {
				return v[0]
			}
			return v[0] * limit / norms[slot]
		}))
	}
	return clipped
}

func TestCoordinateRulesMatchBruteForce(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 1))
		n := 1 + rng.IntN(12)
		f, updates := rng.IntN((n+1)/2), wholeUpdates(rng, n, 1+rng.IntN(1<<rng.IntN(14)))
		cases := map[Rule][]float32{
			TrimmedMean{Byzantine: f}: byCoordinate(updates, func(v []float64) float64 { return mean(v[f : n-f]) }),
			Mixed{Median(n), f}:       byCoordinate(bruteMix(updates, f), middle),
			Clipped{Mean{}, 0}:        byCoordinate(bruteClip(updates, 0), mean),
			Clipped{Mean{}, 10}:       byCoordinate(bruteClip(updates, 10), mean),
		}
		cases[Median(n)] = byCoordinate(updates, middle)
		if bulyan := (Bulyan{Byzantine: f / 2}); n >= bulyan.LeastSlots() {
			cases[bulyan] = bruteBulyan(updates, f/2)
		}
		for rule, want := range cases {
			got, _ := combine(t, rule, updates...)
			for i := range want {
				if math.Abs(float64(got[i]-want[i])) > 1e-5 {
					t.Fatalf("seed %d, %#v: value %d is %v, want %v", seed, rule, i, got[i], want[i])
				}
			}
		}
	}
}

func TestTrimmedMeanIgnoresTheOrderOfSlots(t *testing.T) {
	rows, rng := [][]float32{{9, 1}, {1, 100}, {5, 2}, {100, 3}, {3, 4}}, rand.New(rand.NewPCG(1, 1))
	for range 200 {
		rng.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		if got, _ := combine(t, TrimmedMean{Byzantine: 1}, rows...); !slices.Equal(got, []float32{17.0 / 3, 3}) {
			t.Fatalf("%v gave %v", rows, got)
		}
	}
}

func TestTheMedianOfManySlotsOnSeveralThreads(t *testing.T) {
	for _, n := range []int{17, 50} {
		updates := wholeUpdates(rand.New(rand.NewPCG(1, 2)), n, 33_000)
		if got, _ := combine(t, Median(n), updates...); !slices.Equal(got, byCoordinate(updates, middle)) {
			t.Errorf("wrong for %d slots", n)
		}
	}
}
