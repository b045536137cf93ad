package kernel

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var spec = &Engine{threads: 1}

// eachEngine runs test on every path of this machine, on one thread and on three.
func eachEngine(t *testing.T, test func(t *testing.T, e *Engine, rng *rand.Rand)) {
	for _, path := range Paths() {
		for _, threads := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s/%d", path, threads), func(t *testing.T) {
				e, err := New(path, threads)
				if err != nil {
					t.Fatal(err)
				}
				test(t, e, rand.New(rand.NewPCG(1, 2)))
			})
		}
	}
}

var (
	negativeZero = math.Float32frombits(1 << 31)
	infinity     = float32(math.Inf(1))
	nan          = float32(math.NaN())
)

// values returns normal random numbers, with zeros of both signs and tiny values among them.
func values(rng *rand.Rand, n int) []float32 {
	v := make([]float32, n)
	for i := range v {
		v[i] = float32(rng.NormFloat64())
		if rng.IntN(16) == 0 {
			v[i] *= []float32{0, negativeZero, 1e-30, 1e-42, 1e6}[rng.IntN(5)]
		}
	}
	return v
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

func requireSameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) && (!isNaN(got[i]) || !isNaN(want[i])) {
			t.Fatalf("%s: value %d of %d is %x, want %x", what, i, len(want), got[i], want[i])
		}
	}
}

func exactFMA(a, b, c float32) float32 {
	x := new(big.Float).SetPrec(1000).SetFloat64(float64(a))
	x.Mul(x, big.NewFloat(float64(b))).Add(x, big.NewFloat(float64(c)))
	f, _ := x.Float32()
	return f
}

func TestFMARoundsOnce(t *testing.T) {
	a, b := math.Float32frombits(0x3f800001), math.Float32frombits(0x337ffffe)
	if got := math.Float32bits(fma(a, b, a)); got != 0x3f800001 {
		t.Errorf("got %#x, want 0x3f800001", got)
	}
	// Try products that are very close to half of c's last place, where rounding twice goes wrong.
	rng := rand.New(rand.NewPCG(3, 4))
	twiceWrong := 0
	for range 50_000 {
		c := math.Float32frombits(rng.Uint32N(160<<23) >> (5 * rng.UintN(2)))
		halfPlace := float64(math.Nextafter32(c, infinity)-c) / 2
		hair := float64(rng.IntN(4)) * 0x1p-23
		a, b := float32((1+hair)*0x1p-40), float32((1-hair)*halfPlace*0x1p40)
		if rng.IntN(2) == 0 {
			a = -a
		}
		want := exactFMA(a, b, c)
		requireSameBits(t, fmt.Sprintf("fma(%x, %x, %x)", a, b, c), []float32{fma(a, b, c)}, []float32{want})
		if float32(float64(a)*float64(b)+float64(c)) != want {
			twiceWrong++
		}
	}
	if twiceWrong < 1000 {
		t.Errorf("only %d inputs told one rounding from two", twiceWrong)
	}
}

func TestEveryPathEqualsThePortableOne(t *testing.T) {
	sgd := &SGD{Rate: 0.1, WeightDecay: 0.01, Momentum: 0.9, FromGrad: 1, FromVelocity: 0.8}
	adam := &Adam{0.003, 0.01, 0.999, 0.9, 0.1, 0.99, 0.01, 3.3, 1e-8}
	kernels := map[string]func(e *Engine, v [5][]float32){
		"Add":         func(e *Engine, v [5][]float32) { e.Add(v[0], v[1], v[2]) },
		"Sub":         func(e *Engine, v [5][]float32) { e.Sub(v[0], v[1], v[2]) },
		"Mul":         func(e *Engine, v [5][]float32) { e.Mul(v[0], v[1], v[2]) },
		"Div":         func(e *Engine, v [5][]float32) { e.Div(v[0], v[1], v[2]) },
		"MulScalar":   func(e *Engine, v [5][]float32) { e.MulScalar(v[0], v[1], 0.3) },
		"DivScalar":   func(e *Engine, v [5][]float32) { e.DivScalar(v[0], v[1], 7) },
		"Relu":        func(e *Engine, v [5][]float32) { e.Relu(v[0], v[1]) },
		"ReluGrad":    func(e *Engine, v [5][]float32) { e.ReluGrad(v[0], v[2], v[1]) },
		"Sum":         func(e *Engine, v [5][]float32) { v[0][0] = e.Sum(v[2]) },
		"Fill":        func(e *Engine, v [5][]float32) { e.Fill(v[0], 0.3) },
		"SquaredNorm": func(e *Engine, v [5][]float32) { v[0][0] = float32(e.SquaredNorm(v[2])) },
		"LogSoftmax": func(e *Engine, v [5][]float32) {
			cols := min(len(v[0]), 41)
			e.LogSoftmax(v[0][:len(v[0])/cols*cols], v[1], cols)
			e.LogSoftmaxGrad(v[2][:len(v[0])/cols*cols], v[3], v[0], cols)
		},
		"SumRows":  func(e *Engine, v [5][]float32) { e.SumRows(v[0][:min(len(v[0]), 21)], v[2]) },
		"Descend":  func(e *Engine, v [5][]float32) { e.Descend(v[0], v[1], v[2], sgd) },
		"Momentum": func(e *Engine, v [5][]float32) { e.Momentum(v[0], v[1], v[2], v[3], sgd) },
		"Adam": func(e *Engine, v [5][]float32) {
			e.Mul(v[4], v[4], v[4])
			e.Adam(v[0], v[1], v[2], v[3], v[4], adam)
		},
		"FromSteps": func(e *Engine, v [5][]float32) {
			steps := make([]int8, len(v[0]))
			for i := range steps {
				steps[i] = int8(i)
			}
			e.FromSteps(v[0], steps)
		},
		"Hadamard": func(e *Engine, v [5][]float32) {
			if len(v[0]) >= HadamardSize {
				e.Hadamard((*[HadamardSize]float32)(v[0]), (*[HadamardSize]float32)(v[2]))
			}
		},
		"rows of whole cache lines": func(e *Engine, v [5][]float32) {
			const cols = 192
			if rows := len(v[0]) / cols; rows > 0 {
				e.LogSoftmax(v[0][:rows*cols], v[1], cols)
				e.SumEachRow(v[2][:rows], v[3][:rows*cols])
				e.FillRows(v[4][:rows*cols], v[2][:rows])
			}
		},
		"FromPixels": func(e *Engine, v [5][]float32) {
			pixels := make([]byte, len(v[0]))
			for i := range pixels {
				pixels[i] = byte(i)
			}
			e.FromPixels(v[0], pixels)
		},
	}
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		for _, n := range []int{1, 15, 16, 17, 64, 100, 4096, 4097, 12_345, 200_003} {
			var inputs [5][]float32
			for i := range inputs {
				inputs[i] = values(rng, n)
			}
			inputs[1][n/2], inputs[1][n/3] = nan, -infinity
			for name, run := range kernels {
				var got, want [5][]float32
				for i := range inputs {
					got[i], want[i] = slices.Clone(inputs[i]), slices.Clone(inputs[i])
				}
				run(e, got)
				run(spec, want)
				requireSameBits(t, name, slices.Concat(got[:]...), slices.Concat(want[:]...))
			}
		}
	})
}

func TestDistances(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		for _, n := range []int{1, 63, 4097, 250_001} {
			vectors := make([][]float32, 5)
			for i := range vectors {
				vectors[i] = values(rng, n)
			}
			got := e.Distances(vectors)
			if !slices.Equal(got, spec.Distances(vectors)) {
				t.Fatalf("length %d: differs from the portable path", n)
			}
			var want float64
			for i := range n {
				want += math.Pow(float64(vectors[1][i])-float64(vectors[3][i]), 2)
			}
			if math.Abs(got[1*5+3]-want) > 1e-5*want {
				t.Fatalf("length %d: got %g, want %g", n, got[1*5+3], want)
			}
		}
	})
}

// Distances computed from inner products alone would be wrong in these cases.
func TestDistancesOfCloseAndOfHugeVectors(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		for _, centre := range []float32{0, 3, 10, 1e3, 1e6, 1e20} {
			a, b, want := make([]float32, 5000), make([]float32, 5000), 0.0
			for i := range a {
				a[i], b[i] = centre+float32(rng.NormFloat64()), centre+float32(rng.NormFloat64())
				if i == 0 {
					a[i], b[i] = 1, 0
				}
				want += math.Pow(float64(a[i])-float64(b[i]), 2)
			}
			if got := e.Distances([][]float32{a, b, a}); !(math.Abs(got[1]-want) <= 1e-5*want) || got[2] != 0 {
				t.Errorf("around %g: %g, want %g; and %g from itself", centre, got[1], want, got[2])
			}
		}
	})
}

func TestFiniteSeesEveryPosition(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, _ *rand.Rand) {
		a := slices.Repeat([]float32{math.MaxFloat32}, 150)
		if !e.Finite(a) {
			t.Fatal("the largest float32 is finite")
		}
		for i := range a {
			for _, bad := range []float32{nan, infinity, -infinity} {
				b := slices.Clone(a)
				b[i] = bad
				if e.Finite(b) {
					t.Fatalf("missed %v at %d", bad, i)
				}
			}
		}
	})
}

func TestMomentsNeverGoSubnormal(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, _ *rand.Rand) {
		zeros, params, velocity := make([]float32, 20), make([]float32, 20), slices.Repeat([]float32{-0x1p-100}, 20)
		e.Momentum(params, params, zeros, velocity, &SGD{Momentum: 0.9})
		requireSameBits(t, "velocity", velocity, zeros)
	})
}

func TestExpAndLogAreAccurate(t *testing.T) {
	check := func(name string, x, got float32, exact float64) {
		want := float32(exact)
		if got != want && math.Nextafter32(got, want) != want && (!isNaN(got) || !isNaN(want)) {
			t.Fatalf("%s(%x) = %x, want %x", name, x, got, want)
		}
	}
	inputs := []float32{0, negativeZero, 1, infinity, -infinity, nan, 88.72, 88.73, -103.9, -87.4}
	for bits := uint64(0); bits < 1<<32; bits += 4099 {
		inputs = append(inputs, math.Float32frombits(uint32(bits)))
	}
	for _, x := range inputs {
		check("exp", x, exp(x), math.Exp(float64(x)))
		check("log", x, Log(x), math.Log(float64(x)))
	}
}

func TestPowAndCosAreAccurate(t *testing.T) {
	for i := range 1001 {
		x := float64(i) / 1000
		if got, want := CosPi(x), math.Cos(math.Pi*x); math.Abs(got-want) > 1e-15 {
			t.Errorf("CosPi(%v) = %v, want %v", x, got, want)
		}
		if got, want := Pow(0.999, i), math.Pow(0.999, float64(i)); math.Abs(got-want) > 1e-13 {
			t.Errorf("Pow(0.999, %d) = %v, want %v", i, got, want)
		}
	}
}

func TestDetect(t *testing.T) {
	for _, path := range Paths() {
		t.Setenv("ASSAY_KERNELS", path)
		e, err := Detect(1)
		if err != nil || e.Path() != path {
			t.Fatalf("forcing %s gave %v, %v", path, e, err)
		}
		if other := e.Fallback().Path(); other == path && path != Portable {
			t.Errorf("%s falls back on itself", path)
		}
	}
	t.Setenv("ASSAY_KERNELS", "sse")
	if _, err := Detect(1); err == nil || !strings.Contains(err.Error(), "portable") {
		t.Errorf("got %v, want the list of paths", err)
	}
}
