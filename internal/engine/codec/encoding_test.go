package codec

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// encodings maps each encoding to the largest allowed norm of its error, as a fraction of the block's norm.
var encodings = map[Encoding]float64{BFloat16{}: 1.0 / 128, Int8{}: 0.07, OneBit{}: 0.85}

func engine(t *testing.T, threads int) *kernel.Engine {
	e, err := kernel.New(kernel.Portable, threads)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func noise(n int) []float32 {
	values := make([]float32, n)
	random.Stream{Seed: uint64(n)}.AddNormal(values, 1)
	return values
}

func roundTrip(e *kernel.Engine, f Encoding, values []float32, round uint32, r Rounding) (decoded, words []float32) {
	words = slices.Repeat([]float32{math.Float32frombits(round)}, Size(f, len(values)))
	decoded = make([]float32, len(values))
	Encode(e, f, words, values, random.Stream{Round: round}, r)
	Decode(e, f, decoded, words, random.Stream{Round: round})
	return decoded, words
}

func distance(a, b []float32) (sum float64) {
	for i := range a {
		sum += math.Pow(float64(a[i])-float64(b[i]), 2)
	}
	return math.Sqrt(sum)
}

func norm(a []float32) float64 { return distance(a, make([]float32, len(a))) }

func TestAwkwardBlocksComeBackClose(t *testing.T) {
	e := engine(t, 1)
	spike := func(x float32) []float32 { values := noise(1024); values[77] = x; return values }
	for name, values := range map[string][]float32{
		"zeros": make([]float32, 1024), "a constant": slices.Repeat([]float32{-0.3}, 1024),
		"noise": noise(3000), "one value": {2}, "three": noise(3),
		"a huge value": spike(1e30), "the largest": spike(-math.MaxFloat32),
		"all the largest": slices.Repeat([]float32{math.MaxFloat32}, 1024),
		"tiny ones":       slices.Repeat([]float32{1e-36}, 257),
	} {
		for f, bound := range encodings {
			for _, r := range []Rounding{Unbiased, Nearest} {
				got, words := roundTrip(e, f, values, 1, r)
				if !(distance(got, values) <= bound*norm(values)) || !(SquaredNorm(f, words) <= math.MaxFloat64) {
					t.Errorf("%T, %s, rounding %d: off by %g of %g", f, name, r, distance(got, values), norm(values))
				} else if name == "noise" && math.Abs(math.Sqrt(SquaredNorm(f, words))/norm(got)-1) > 0.03 {
					t.Errorf("%T: the norm is %g, and is said to be %g", f, norm(got), math.Sqrt(SquaredNorm(f, words)))
				}
			}
		}
	}
}

func TestUnbiasedErrorsCancelAndNearestOnesAreLeast(t *testing.T) {
	const trials = 400
	e, values := engine(t, 1), noise(2048)
	for f := range encodings {
		sums, mean, single := make([]float64, len(values)), make([]float32, len(values)), 0.0
		for round := range uint32(trials) {
			got, _ := roundTrip(e, f, values, round, Unbiased)
			single += distance(got, values) / trials
			for i, v := range got {
				sums[i] += float64(v)
				mean[i] = float32(sums[i] / trials)
			}
		}
		if off := distance(mean, values); off > 1.15*single/math.Sqrt(trials) {
			t.Errorf("%T: one is off by %g, and the mean of %d by %g", f, single, trials, off)
		}
		if nearest, _ := roundTrip(e, f, values, 0, Nearest); distance(nearest, values) > 0.85*single {
			t.Errorf("%T: the nearest is off by %g, and an unbiased one by %g", f, distance(nearest, values), single)
		}
	}
}

func TestWordsDependOnNeitherThreadsNorWhatWasThere(t *testing.T) {
	values := noise(3*kernel.LeastPerThread + 5)
	for f, size := range map[Encoding]int{BFloat16{}: 24579, Int8{}: 192*65 + 3, OneBit{}: 49 * 33} {
		_, words := roundTrip(engine(t, 3), f, values, math.MaxUint32, Unbiased)
		want := make([]float32, size)
		Encode(engine(t, 1), f, want, values, random.Stream{Round: math.MaxUint32}, Unbiased)
		if !slices.Equal(Bytes(words), Bytes(want)) {
			t.Errorf("%T differs", f)
		}
	}
}

func TestAStrangersWordsAreFiniteOrSeenNotToBe(t *testing.T) {
	e, rng, values := engine(t, 1), rand.New(rand.NewPCG(1, 2)), make([]float32, 4)
	for f := range encodings {
		words, refused := make([]float32, Size(f, len(values))), 0
		for range 5000 {
			for i := range words {
				words[i] = math.Float32frombits(rng.Uint32() | 0x7e00_0000*rng.Uint32N(2))
			}
			Decode(e, f, values, words, random.Stream{})
			if !(SquaredNorm(f, words) <= math.MaxFloat64) {
				refused++
			} else if !e.Finite(values) {
				t.Fatalf("%T: %x passes, and decodes to %v", f, Bytes(words), values)
			}
		}
		if refused == 0 {
			t.Errorf("%T: none was refused", f)
		}
	}
}

func TestFixedPointCannotOverflow(t *testing.T) {
	for _, terms := range []int{2, 3, 4, 1024} {
		f := FixedPoint{Terms: terms}
		f.Exponent = f.Fit(0.01)
		values, words, sum := []float32{math.MaxFloat32, -1e9, 0.01, -1, 0}, make([]float32, 5), make([]float32, 5)
		for f.Encode(words, values); terms > 0; terms-- {
			AddIntegers(sum, words)
		}
		if math.IsInf(f.SquaredNorm(sum, f.Terms), 0) || !math.IsInf(f.SquaredNorm(sum, f.Terms-1), 0) {
			t.Errorf("%+v: the range of a sum is misjudged", f)
		}
		f.Decode(sum, sum, f.Terms)
		if sum[0] < 1.28 || sum[1] != -sum[0] || distance(sum[2:], values[2:]) > 2e-6 {
			t.Errorf("%+v: the mean of equal terms is %v", f, sum)
		}
	}
}

func TestInnerProductIsAsDocumented(t *testing.T) {
	for _, n := range []int{0, 1, 2500} {
		words, challenge := noise(n), Challenge{byte(n)}
		copy(Integers(words), []int32{math.MinInt32, math.MaxInt32, -1, 0})
		block, _ := aes.NewCipher(challenge[:])
		vector, want := make([]byte, 8*n), new(big.Int)
		cipher.NewCTR(block, make([]byte, 16)).XORKeyStream(vector, vector)
		for i, v := range Integers(words) {
			want.Add(want, new(big.Int).Mul(big.NewInt(int64(v)),
				big.NewInt(int64(binary.LittleEndian.Uint64(vector[8*i:])%(1<<61)))))
		}
		if got := InnerProduct(words, challenge, 0); got != want.Mod(want, big.NewInt(Prime)).Uint64() {
			t.Errorf("%d values: %d, want %d", n, got, want)
		}
	}
}

func BenchmarkEncodings(b *testing.B) {
	e, _ := kernel.Detect(1)
	values := noise(1 << 20)
	for f := range encodings {
		b.Run(fmt.Sprintf("%T", f), func(b *testing.B) {
			b.SetBytes(4 << 20)
			for b.Loop() {
				roundTrip(e, f, values, 0, Unbiased)
			}
		})
	}
}
