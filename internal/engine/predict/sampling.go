package predict

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// A Sampling says how each generated token is chosen. The zero Sampling always takes the likeliest token.
type Sampling struct {
	// Temperature divides the logits. At 0, the likeliest token is taken.
	Temperature float64
	// TopP, unless 0, limits the choice to the fewest likeliest tokens whose probabilities add up to TopP.
	TopP float64
	Seed uint64
}

func (s Sampling) check() error {
	if !(s.Temperature >= 0 && s.Temperature <= math.MaxFloat32) {
		return fmt.Errorf("the temperature is %g, and must be a finite number of at least 0", s.Temperature)
	} else if !(s.TopP >= 0 && s.TopP <= 1) {
		return fmt.Errorf("top-p is %g, and must be from 0 to 1", s.TopP)
	}
	return nil
}

// choose returns the token for a position of the text, given its logits, which it overwrites.
func (s Sampling) choose(e *kernel.Engine, logits []float32, position int) int {
	best := kernel.ArgMax(logits)
	if float32(s.Temperature) == 0 {
		return best
	}
	top := logits[best] // Subtracting it first keeps a tiny temperature from overflowing.
	for i := range logits {
		logits[i] = max((logits[i]-top)/float32(s.Temperature), -math.MaxFloat32)
	}
	chances, tokens := softmax(e, logits), graph.Axes(0, len(logits))
	slices.SortFunc(tokens, func(a, b int) int { return cmp.Or(cmp.Compare(chances[b], chances[a]), a-b) })
	kept, total := 0, 0.0
	for ; kept < len(tokens) && total < cmp.Or(s.TopP, 1); kept++ {
		total += float64(chances[tokens[kept]])
	}
	left := float64(total * float64(random.Stream{Seed: s.Seed}.Block(uint32(position))[0]) / (1 << 32))
	for _, token := range tokens[:kept] {
		left -= float64(chances[token])
		if left < 0 {
			return token
		}
	}
	return best
}

func softmax(e *kernel.Engine, scores []float32) []float32 {
	chances := make([]float32, len(scores))
	e.LogSoftmax(chances, scores, len(scores))
	e.Exp(chances, chances)
	return chances
}
