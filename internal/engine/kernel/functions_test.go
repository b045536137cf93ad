package kernel

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestFunctionsEqualThePortableOnes(t *testing.T) {
	x := []float32{0, negativeZero, 1, infinity, -infinity, nan, 88.72, 88.73, -103.9, -87.4, 9.1, -3.95}
	for bits := uint64(0); bits < 1<<32; bits += 65_521 {
		x = append(x, math.Float32frombits(uint32(bits)))
	}
	portable := &Engine{threads: 1}
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		other, third := values(rng, len(x)), values(rng, len(x))
		copy(other, x[:100])
		for name, run := range map[string]func(e *Engine, dst, a []float32){
			"exp": (*Engine).Exp, "log": (*Engine).Log, "sqrt": (*Engine).Sqrt,
			"tanh": (*Engine).Tanh, "erf": (*Engine).Erf, "sigmoid": (*Engine).Sigmoid,
			"less":      func(e *Engine, dst, a []float32) { e.Less(dst, a, other) },
			"equal":     func(e *Engine, dst, a []float32) { e.Equal(dst, a, other) },
			"where":     func(e *Engine, dst, a []float32) { e.Where(dst, other, a, third) },
			"addScalar": func(e *Engine, dst, a []float32) { e.AddScalar(dst, a, 0.3) },
		} {
			got, want := make([]float32, len(x)), make([]float32, len(x))
			run(e, got, x)
			run(portable, want, x)
			requireSameBits(t, name, got, want)
		}
	})
}

func TestTanhErfAndWavesAreAccurate(t *testing.T) {
	for x := float32(1e-20); x < 1000; x *= 1.0001 {
		var sin, cos [1]float32
		new(Engine).Sin(sin[:], []float32{-x})
		new(Engine).Cos(cos[:], []float32{x})
		for name, miss := range map[string]float64{
			"tanh": float64(tanh.at(x))/math.Tanh(float64(x)) - 1, "erf": float64(erf.at(-x))/math.Erf(float64(-x)) - 1,
			"sin": float64(sin[0]) + math.Sin(float64(x)), "cos": float64(cos[0]) - math.Cos(float64(x)),
		} {
			if !(math.Abs(miss) < 4e-7) {
				t.Fatalf("%s(%g) is off by %g", name, x, miss)
			}
		}
	}
}
