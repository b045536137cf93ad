package pretrained

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// readRotary returns the angle by which each pair of a head's values turns from one position to the next. It rounds to
// float32 wherever transformers does. Version 4 of transformers wrote rope_theta and rope_scaling, and version 5 writes
// rope_parameters.
func readRotary(top settings, headWidth int) []float64 {
	s := top.object("rope_parameters")
	if top.has("rope_scaling") {
		s = top.object("rope_scaling")
	}
	theta := s.positive("rope_theta", top.positive("rope_theta", 10000))
	oneOf(top, "partial_rotary_factor", 1.0)
	oneOf(s, "partial_rotary_factor", 1.0)
	typeKey := "rope_type"
	if !s.has(typeKey) {
		typeKey = "type"
	}
	rescale := func(frequency float32) float32 { return frequency }
	switch oneOf(s, typeKey, "default", "linear", "llama3") {
	case "linear":
		factor := float32(s.positive("factor", 1))
		rescale = func(frequency float32) float32 { return frequency / factor }
	case "llama3":
		rescale = readLlama3Scaling(s)
	}
	s.ignore("type")
	s.refuseUnread()
	frequencies := make([]float64, headWidth/2)
	for i := range frequencies {
		frequencies[i] = float64(rescale(1 / power(float32(theta), float32(2*i)/float32(headWidth))))
	}
	return frequencies
}

// readLlama3Scaling returns Llama 3's rule, which slows the long waves, keeps the short ones, and blends those between.
func readLlama3Scaling(s settings) func(float32) float32 {
	factor, low, high := s.positive("factor", 8), s.positive("low_freq_factor", 1), s.positive("high_freq_factor", 4)
	original := float64(s.count("original_max_position_embeddings", 8192, maxEntries))
	if high <= low {
		s.fail("high_freq_factor", "and it must be above low_freq_factor")
	}
	return func(frequency float32) float32 {
		// PyTorch divides a number by a tensor by multiplying it with the tensor's reciprocal.
		wavelength := float32(1 / frequency * (2 * math.Pi))
		switch {
		case wavelength > float32(original/low):
			return frequency / float32(factor)
		case wavelength < float32(original/high):
			return frequency
		}
		blend := (float32(1/wavelength*float32(original)) - float32(low)) / float32(high-low)
		return float32((1-blend)*frequency)/float32(factor) + float32(blend*frequency)
	}
}

// power returns base to an exponent in [0, 1). It multiplies one repeated square root for each set bit of the exponent,
// because square roots and products have the same bits on every machine, and math.Pow does not.
func power(base, exponent float32) float32 {
	result, root := 1.0, float64(base)
	for rest := exponent; rest > 0; {
		root, rest = math.Sqrt(root), float32(2*rest)
		if rest >= 1 {
			result, rest = result*root, rest-1
		}
	}
	return float32(result)
}

// A rotation holds the factors of the rotary position embedding, repeated for each head. All layers share it, so that
// the repeated tables are stored once. Its tensors have the shape [tokens, heads, 2, half a head's width].
type rotation struct {
	cos, sin graph.Value // sin is negated in the first half of each head
}

// rotations returns the rotations of the queries and of the keys.
func (b *builder) rotations(frequencies []float64) (queries, keys rotation) {
	tokens, half := b.rows*b.tokens, len(frequencies)
	positions := b.Reshape(b.Call.Positions, graph.Shape{tokens, 1, 1, 1})
	angles := b.Mul(positions, b.Constants(graph.Shape{half}, frequencies))
	signs := b.Constants(graph.Shape{2, half},
		slices.Concat(slices.Repeat([]float64{-1}, half), slices.Repeat([]float64{1}, half)))
	cos, sin := b.Map(graph.Cos, angles), b.Mul(b.Map(graph.Sin, angles), signs)
	repeated := func(heads int) rotation {
		shape := graph.Shape{tokens, heads, 2, half}
		return rotation{b.Expand(cos, shape), b.Expand(sin, shape)}
	}
	queries = repeated(b.heads)
	if b.keyHeads == b.heads {
		return queries, queries
	}
	return queries, repeated(b.keyHeads)
}

// rotate turns each value in the first half of a head together with its partner in the second half.
func (b *builder) rotate(x graph.Value, r rotation) graph.Value {
	x = b.Reshape(x, b.Shape(r.cos))
	partners := b.Slice(x, 2, 1, 2, -1)
	return b.Add(b.Mul(x, r.cos), b.Mul(partners, r.sin))
}
