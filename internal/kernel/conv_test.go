package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// input returns where in its plane a tap of an output reads, or -1 for padding.
func (w Window) input(output, tap int) int {
	y := output/w.Out[1]*w.Stride[0] + tap/w.Kernel[1]*w.Dilation[0] - w.Pad[0]
	x := output%w.Out[1]*w.Stride[1] + tap%w.Kernel[1]*w.Dilation[1] - w.Pad[1]
	if y < 0 || y >= w.In[0] || x < 0 || x >= w.In[1] {
		return -1
	}
	return y*w.In[1] + x
}

func TestConvolutionFollowsItsRule(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		// The first spans several blocks of columns, which end within images.
		convs := []Conv{{Window{[2]int{21, 19}, [2]int{21, 19}, [2]int{3, 3}, [2]int{1, 1}, [2]int{1, 1}, [2]int{1, 1}}, 3, 40, 2, 1}}
		for range 60 {
			groups := 1 + rng.IntN(3)
			c := Conv{Batch: 1 + rng.IntN(3), Channels: groups * (1 + rng.IntN(3)), Filters: groups * (1 + rng.IntN(4)), Groups: groups}
			for axis := range 2 {
				c.In[axis], c.Out[axis], c.Pad[axis] = 1+rng.IntN(20), 1+rng.IntN(20), rng.IntN(4)
				c.Kernel[axis], c.Stride[axis], c.Dilation[axis] = 1+rng.IntN(3), 1+rng.IntN(2), 1+rng.IntN(2)
			}
			convs = append(convs, c)
		}
		for _, c := range convs {
			in, out, taps := c.In[0]*c.In[1], c.Out[0]*c.Out[1], c.Kernel[0]*c.Kernel[1]
			channels, filters := c.Channels/c.Groups, c.Filters/c.Groups
			depth := channels * taps
			x, w, bias, dy := values(rng, c.Batch*c.Channels*in), values(rng, c.Filters*depth), values(rng, c.Filters), values(rng, c.Batch*c.Filters*out)
			unfolded := func(filter, k, column int) float32 {
				if at := c.input(column%out, k%taps); at >= 0 {
					return x[(column/out*c.Channels+filter/filters*channels+k/taps)*in+at]
				}
				return 0
			}
			y, dw, dx := make([]float32, len(dy)), make([]float32, len(w)), make([]float32, len(x))
			for i := range y {
				f := i / out % c.Filters
				y[i] = dotOf(depth, func(k int) (float32, float32) { return w[f*depth+k], unfolded(f, k, i/out/c.Filters*out+i%out) }) + bias[f]
			}
			for i := range dw {
				f := i / depth
				dw[i] = dotOf(c.Batch*out, func(k int) (float32, float32) { return dy[(k/out*c.Filters+f)*out+k%out], unfolded(f, i%depth, k) })
			}
			for plane := range c.Batch * c.Channels {
				image, channel := plane/c.Channels, plane%c.Channels
				for i := range taps * out {
					if at, f0 := c.input(i%out, i/out), channel/channels*filters; at >= 0 {
						dx[plane*in+at] += dotOf(filters, func(f int) (float32, float32) {
							return w[(f0+f)*depth+channel%channels*taps+i/out], dy[(image*c.Filters+f0+f)*out+i%out]
						})
					}
				}
			}

			got := values(rng, max(len(y), len(dw), len(dx)))
			e.Conv(got[:len(y)], x, w, bias, c)
			requireSameBits(t, fmt.Sprint("y of ", c), got, y)
			e.ConvWeightGrad(got[:len(dw)], dy, x, c)
			requireSameBits(t, fmt.Sprint("dw of ", c), got, dw)
			e.ConvInputGrad(got[:len(dx)], dy, w, c)
			requireSameBits(t, fmt.Sprint("dx of ", c), got, dx)
		}
	})
}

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
			"exp": (*Engine).Exp, "sqrt": (*Engine).Sqrt, "tanh": (*Engine).Tanh, "erf": (*Engine).Erf, "sigmoid": (*Engine).Sigmoid,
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
