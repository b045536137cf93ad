package random

import (
	"math"
	"slices"
	"testing"
)

// The expected values are the known answers of Philox4x32-10, as published with Random123.
func TestBlockIsPhilox(t *testing.T) {
	if got := (Stream{}).Block(0); got != [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8} {
		t.Errorf("zeros gave %x", got)
	}
	pi := Stream{Seed: 0x299f31d0_a4093822, Round: 0x85a308d3, Slot: 0x13198a2e, Purpose: 0x03707344}
	if got := pi.Block(0x243f6a88); got != [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1} {
		t.Errorf("the digits of pi gave %x", got)
	}
}

func TestManyBlocksAtOnceAreThoseOfOneAtATime(t *testing.T) {
	s := Stream{Seed: 0x299f31d0_a4093822, Round: 0x85a308d3, Slot: 0x13198a2e, Purpose: 0x03707344}
	for _, first := range []uint32{0, 5, math.MaxUint32 - 10} {
		for blocks := range 30 {
			words := make([]uint32, 4*blocks+4)
			s.Blocks(words[:4*blocks], first)
			var want []uint32
			for i := range uint32(blocks) {
				block := s.Block(first + i)
				want = append(want, block[:]...)
			}
			if !slices.Equal(words, append(want, 0, 0, 0, 0)) {
				t.Fatalf("%d blocks from %d are %x, want %x", blocks, first, words, want)
			}
		}
	}
}

func TestUniformFillsItsRangeEvenly(t *testing.T) {
	values := make([]float32, 100_000)
	Stream{Seed: 1}.Uniform(values, 5)
	var bins [10]float64
	for _, v := range values {
		bins[int(float64(v)+5)]++
	}
	for i, count := range bins {
		if math.Abs(count-10_000) > 400 {
			t.Errorf("bin %d has %v of 100,000 values", i, count)
		}
	}
}

func TestPermutationVisitsEveryValueOnce(t *testing.T) {
	for _, n := range []int{1, 2, 3, 4, 5, 16, 17, 715, 4097} {
		p := Stream{Seed: uint64(n)}.Permutation(n)
		seen := make([]bool, n)
		for i := range n {
			seen[p.At(i)] = true
		}
		if missed := slices.Index(seen, false); missed >= 0 {
			t.Errorf("a shuffle of %d never gives %d", n, missed)
		}
	}
}

func TestPermutationSendsAPositionAnywhere(t *testing.T) {
	var counts [10]float64
	for round := range uint32(50_000) {
		counts[Stream{Round: round}.Permutation(10).At(3)]++
	}
	for value, count := range counts {
		if math.Abs(count-5000) > 300 {
			t.Errorf("position 3 held %d in %v of 50,000 shuffles", value, count)
		}
	}
}

func TestNormalValuesFollowTheBellCurve(t *testing.T) {
	values := make([]float32, 100_001)
	Stream{Seed: 1}.AddNormal(values, 2)
	var neighbours float64
	for i := 1; i < len(values); i++ {
		neighbours += float64(values[i-1]*values[i]) / 4
	}
	// The Kolmogorov-Smirnov statistic of true normal values exceeds 1.95/√n once in a thousand samples.
	slices.Sort(values)
	n, worst := float64(len(values)), 0.0
	for i, v := range values {
		worst = max(worst, math.Abs(float64(i)/n-math.Erfc(-float64(v)/2/math.Sqrt2)/2))
	}
	if worst > 1.95/math.Sqrt(n) || math.Abs(neighbours) > 4*math.Sqrt(n) {
		t.Errorf("off the curve by %g, with a correlation of %g", worst, neighbours/n)
	}
}
