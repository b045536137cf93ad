package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/stride"
)

// dotOf implements the documented rule for a dot product literally.
func dotOf(n int, terms func(k int) (a, b float32)) (total float32) {
	for k0 := 0; k0 < n; k0 += 256 {
		var chain float32
		for k := k0; k < min(k0+256, n); k++ {
			a, b := terms(k)
			chain = fma(a, b, chain)
		}
		if k0 == 0 {
			total = chain
		} else {
			total += chain
		}
	}
	return total
}

// scatter returns a view with axes of these lengths in a random memory order, sometimes with gaps or negative strides.
func scatter(rng *rand.Rand, lengths []int) View {
	v, size := View{Walk: make(stride.Walk, len(lengths))}, 1
	order := rng.Perm(len(lengths))
	if rng.IntN(2) == 0 {
		slices.Sort(order)
	}
	for _, axis := range slices.Backward(order) {
		if rng.IntN(8) == 0 {
			size += 1 + rng.IntN(2)
		}
		v.Walk[axis] = (stride.Axis{Length: lengths[axis], Stride: size})
		if rng.IntN(12) == 0 {
			v.Walk[axis].Stride, v.Origin = -size, v.Origin+(lengths[axis]-1)*size
		}
		size *= lengths[axis]
	}
	v.Data = values(rng, size+64)
	return v
}

func TestProductFollowsTheRule(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		// Each shape is the batch size, followed by two axes for each of m, k and n.
		shapes := [][7]int{
			{1, 1, 1, 1, 1, 1, 1}, {1, 1, 8, 1, 256, 1, 48}, {1, 1, 16, 1, 257, 2, 48},
			{1, 1, 9, 1, 513, 1, 545}, {1, 1, 130, 1, 300, 1, 110},
			{1, 21, 101, 3, 3, 1, 33}, {1, 1, 33, 3, 3, 21, 96}, {7, 1, 40, 1, 70, 1, 64},
		}
		for range 80 {
			shapes = append(shapes, [7]int{
				1 + rng.IntN(2), 1 + rng.IntN(2), 1 + rng.IntN(20), 1 + rng.IntN(3),
				1 + rng.IntN(1<<rng.IntN(9)), 1 + rng.IntN(2), 1 + rng.IntN(60),
			})
		}
		for _, s := range shapes {
			matrices := func(rows, cols []int) Matrices {
				v := scatter(rng, slices.Concat(s[:1], rows, cols))
				return Matrices{Data: v.Data, Origin: v.Origin, Matrices: stride.Matrices{
					Batch: stride.Join(v.Walk[:1]), Rows: stride.Join(v.Walk[1:3]), Cols: stride.Join(v.Walk[3:]),
				}}
			}
			at := func(m Matrices, batch, i, j int) int {
				return m.Origin + m.Batch.At(batch) + m.Rows.At(i) + m.Cols.At(j)
			}
			a, b, c := matrices(s[1:3], s[3:5]), matrices(s[3:5], s[5:]), matrices(s[1:3], s[5:])
			m, k, n := s[1]*s[2], s[3]*s[4], s[5]*s[6]
			var bias []float32
			if rng.IntN(2) == 0 {
				bias = values(rng, s[0]*n)
			}
			adds := bias == nil && k <= blockK && rng.IntN(2) == 0
			want := slices.Clone(c.Data) // the gaps in c must stay untouched
			aDepth, bDepth := a.Cols.Fill(make([]int, k), 0), b.Rows.Fill(make([]int, k), 0)
			for entry := range s[0] * m * n {
				batch, i, j := entry/n/m, entry/n%m, entry%n
				row, col := at(a, batch, i, 0), at(b, batch, 0, j)
				sum := dotOf(k, func(k int) (float32, float32) { return a.Data[row+aDepth[k]], b.Data[col+bDepth[k]] })
				if bias != nil {
					sum += bias[batch*n+j]
				} else if adds {
					sum += c.Data[at(c, batch, i, j)]
				}
				want[at(c, batch, i, j)] = sum
			}
			if adds {
				e.addProduct(c, a, b)
			} else {
				e.Product(c, a, b, bias)
			}
			requireSameBits(t, fmt.Sprint(a.Matrices, b.Matrices, c.Matrices), c.Data, want)
		}
	})
}

func TestEveryPathWidensEveryNumberAlike(t *testing.T) {
	every := make([]uint16, 1<<16)
	for i := range every {
		every[i] = uint16(i)
	}
	eachEngine(t, func(t *testing.T, e *Engine, _ *rand.Rand) {
		for _, src := range []Narrow{{every[1:], true}, {every[1:], false}} {
			got, want := make([]float32, len(every)-1), make([]float32, len(every)-1)
			for i := range want {
				want[i] = src.at(i)
			}
			e.Widen(got, src)
			requireSameBits(t, fmt.Sprint("format ", src.format()), got, want)
		}
	})
}

// The shapes reach the routines for a single row, for whole and ragged vectors of columns, and for several blocks.
func TestProductReadsEveryFormatInRowsAndInColumns(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		for _, s := range [][3]int{
			{1, 32, 16}, {1, 544, 203}, {1, 301, 70}, {1, 9, 4100}, {1, 2048, 50}, {1, 64, 3},
			{5, 288, 53}, {9, 32, 600}, {3, 257, 35}, {2, 1, 17}, {7, 64, 1},
		} {
			m, k, n := s[0], s[1], s[2]
			a, bias, bits := values(rng, m*k), values(rng, n), make([]uint16, 1+k*n)
			for i := range bits {
				bits[i] = uint16(rng.Uint32()) &^ 0x4000 // The numbers are finite and below 2.
			}
			for f := range inFloat16 + 1 {
				narrow, wide := Narrow{bits, f != inFloat16}, make([]float32, len(bits))
				for i := range wide {
					wide[i] = narrow.at(i)
				}
				for _, b := range []Matrices{RowMajor(wide, k, n), RowMajor(wide, n, k).Transposed()} {
					got, want := make([]float32, m*n), make([]float32, m*n)
					for i := range want {
						col, down := wide[1+b.Cols.At(i%n):], b.Rows.Inner().Stride
						want[i] = dotOf(k, func(j int) (x, y float32) { return a[i/n*k+j], col[j*down] }) + bias[i%n]
					}
					b.Origin = 1
					if f != inFloat32 {
						b.Data, b.Narrow = nil, narrow
					}
					e.Product(RowMajor(got, m, n), RowMajor(a, m, k), b, bias)
					requireSameBits(t, fmt.Sprint(s, f, b.Matrices), got, want)
				}
			}
		}
	})
}

func TestProductKeepsNegativeZero(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, _ *rand.Rand) {
		for _, n := range []int{3, 16} {
			got := make([]float32, n*n)
			a, b := slices.Repeat([]float32{-1e-30}, n*5), slices.Repeat([]float32{1e-30}, n*5)
			e.Product(RowMajor(got, n, n), RowMajor(a, n, 5), RowMajor(b, 5, n), nil)
			requireSameBits(t, "underflow", got, slices.Repeat([]float32{negativeZero}, n*n))
		}
	})
}

func TestCopyMovesEveryValueAndNoOther(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		shapes := [][]int{{300, 301}, {2, 3, 1100}}
		for range 300 {
			lengths := []int{2 + rng.IntN(20), 2 + rng.IntN(3), 2 + rng.IntN(20), 2 + rng.IntN(9)}
			shapes = append(shapes, lengths[:1+rng.IntN(4)])
		}
		for _, lengths := range shapes {
			dst, src := scatter(rng, lengths), scatter(rng, lengths)
			want := slices.Clone(dst.Data)
			for i := range dst.Size() {
				want[dst.Origin+dst.At(i)] = src.Data[src.Origin+src.At(i)]
			}
			e.Copy(dst, src)
			requireSameBits(t, fmt.Sprint(src.Walk, dst.Walk), dst.Data, want)
		}
	})
}

func BenchmarkProduct(b *testing.B) {
	cases := []struct {
		m, k, n        int
		transA, transB bool
	}{
		{1024, 1024, 1024, false, false}, {256, 784, 512, false, true},
		{512, 256, 784, true, false}, {32, 784, 128, false, true},
	}
	matrix := func(rows, cols int, transposed bool) Matrices {
		if data := slices.Repeat([]float32{0.3}, rows*cols); !transposed {
			return RowMajor(data, rows, cols)
		}
		return RowMajor(slices.Repeat([]float32{0.7}, rows*cols), cols, rows).Transposed()
	}
	for _, path := range Paths() {
		for _, c := range cases {
			b.Run(fmt.Sprintf("%s/%dx%dx%d", path, c.m, c.k, c.n), func(b *testing.B) {
				e, _ := New(path, 1)
				out, x, y := matrix(c.m, c.n, false), matrix(c.m, c.k, c.transA), matrix(c.k, c.n, c.transB)
				for b.Loop() {
					e.Product(out, x, y, nil)
				}
				b.ReportMetric(2*float64(c.m*c.k*c.n)*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
			})
		}
	}
}
