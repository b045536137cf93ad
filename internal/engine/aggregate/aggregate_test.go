package aggregate

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
)

func combine(t *testing.T, rule Rule, updates ...[]float32) ([]float32, []int) {
	t.Helper()
	e, err := kernel.Detect(2)
	if err != nil {
		t.Fatal(err)
	}
	var copies [][]float32
	for _, u := range updates {
		copies = append(copies, slices.Clone(u))
	}
	return rule.Combine(e, make([]float32, len(updates[0])), InMemory(copies))
}

func scalars(values ...float32) [][]float32 { return slices.Collect(slices.Chunk(values, 1)) }

// bruteScore computes a slot's Krum score in float64, by trying every set of neighbours.
func bruteScore(updates [][]float32, slot, neighbours int) float64 {
	distances := make([]float64, len(updates))
	for other, update := range updates {
		for i, v := range update {
			d := float64(v) - float64(updates[slot][i])
			distances[other] += d * d
		}
	}
	best := math.Inf(1)
	for set := range uint(1) << len(updates) {
		if bits.OnesCount(set) != neighbours || set>>slot&1 == 1 {
			continue
		}
		var score float64
		for other, d := range distances {
			score += d * float64(set>>other&1)
		}
		best = min(best, score)
	}
	return best
}

func bruteKept(updates [][]float32, f, keep int) (kept []int) {
	scores := make([]float64, len(updates))
	for slot := range updates {
		scores[slot] = bruteScore(updates, slot, len(updates)-f-2)
	}
	for slot, score := range scores {
		ahead := 0
		for other, s := range scores {
			if s < score || s == score && other < slot {
				ahead++
			}
		}
		if ahead < keep {
			kept = append(kept, slot)
		}
	}
	return kept
}

// wholeUpdates returns updates made of small whole numbers, which make distances exact and ties common.
func wholeUpdates(rng *rand.Rand, n, length int) [][]float32 {
	updates := make([][]float32, n)
	for slot := range updates {
		spread := 1 + rng.IntN(9)
		for range length {
			updates[slot] = append(updates[slot], float32(rng.IntN(2*spread+1)-spread))
		}
	}
	return updates
}

func TestRulesMatchBruteForce(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n := 3 + rng.IntN(8)
		f, length := rng.IntN((n-3)/2+1), 1+rng.IntN(1<<rng.IntN(14))
		updates := wholeUpdates(rng, n, length)
		for rule, keep := range map[Rule]int{Mean{}: n, Krum{Byzantine: f}: 1, Krum{Byzantine: f, Multi: true}: n - f} {
			got, kept := combine(t, rule, updates...)
			if want := bruteKept(updates, f, keep); !slices.Equal(kept, want) {
				t.Fatalf("seed %d, %+v: kept %v, want %v", seed, rule, kept, want)
			}
			for i := range got {
				var sum float64
				for _, slot := range kept {
					sum += float64(updates[slot][i])
				}
				if want := float32(sum / float64(keep)); got[i] != want {
					t.Fatalf("seed %d, %+v: value %d is %v, want %v", seed, rule, i, got[i], want)
				}
			}
		}
	}
}

func TestRobustRulesShrugOffNonFiniteAndHugeUpdates(t *testing.T) {
	good := []float32{1, 1.1, 0.9, 1.05, 1, 0.95}
	for rule, n := range map[Rule]int{
		Krum{Byzantine: 1}: 5, Krum{Byzantine: 1, Multi: true}: 5,
		Bulyan{Byzantine: 1}: 7, Median(5): 5, TrimmedMean{Byzantine: 1}: 5,
		Mixed{Median(5), 1}: 5, Clipped{Median(5), 0}: 5,
	} {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 3e38} {
			for position := range n {
				updates := scalars(slices.Insert(slices.Clone(good[:n-1]), position, float32(bad))...)
				if got, _ := combine(t, rule, updates...); !(got[0] >= 0.9 && got[0] <= 1.1) {
					t.Errorf("%#v with %v in slot %d: got %v", rule, bad, position, got[0])
				}
			}
		}
	}
}

func TestKrumRanksLargeCloseUpdatesByTrueDistance(t *testing.T) {
	updates := [][]float32{{1000.05, 1000}, {1000, 1000}, {1000.02, 1000}, {1000.01, 1000}, {1000, 1000.09}}
	if _, kept := combine(t, Krum{Byzantine: 1}, updates...); !slices.Equal(kept, []int{3}) {
		t.Errorf("Krum kept %v, want the middle of the three nearest", kept)
	}
	if _, kept := combine(t, Krum{Byzantine: 1, Multi: true}, updates...); !slices.Equal(kept, []int{0, 1, 2, 3}) {
		t.Errorf("Multi-Krum kept %v, want all but the farthest", kept)
	}
}

func TestStatistics(t *testing.T) {
	if got := (Krum{}).Statistic([]float32{3, 1e30, 1, 2, 4}); got != 3 {
		t.Errorf("median of five: %v", got)
	}
	if got := (Krum{}).Statistic([]float32{3, 1e30, 1, 2}); got != 2.5 {
		t.Errorf("median of four: %v", got)
	}
	if got := (Mean{}).Statistic([]float32{1, 2, 6}); got != 3 {
		t.Errorf("mean: %v", got)
	}
}
