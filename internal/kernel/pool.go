package kernel

import "math"

func fill(dst []float32, value float32) {
	for i := range dst {
		dst[i] = value
	}
}

// MaxPool sets y to the largest value under each place of the window on each plane of x.
// A NaN wins, +0 is above -0, and padding never counts.
func (e *Engine) MaxPool(y, x []float32, w Window) {
	s := w.sweep()
	e.eachPlane(s, len(y), func(in, out int, _ []float32) {
		best := y[out:][:s.outSize]
		fill(best, float32(math.Inf(-1)))
		for _, runs := range s.taps {
			for _, r := range runs {
				values, run := x[in+r.in:], best[r.out:][:r.length]
				for i := range run {
					run[i] = max(run[i], values[i*s.step])
				}
			}
		}
	})
}

// MaxPoolGrad gives each output's gradient to the first tap that equals that output. An
// input adds up what it is given in the order of the taps, from +0.
func (e *Engine) MaxPoolGrad(dx, dy, x, y []float32, w Window) {
	s := w.sweep()
	clear(dx)
	e.eachPlane(s, len(y), func(in, out int, scratch []float32) {
		left := scratch[:copy(scratch, dy[out:][:s.outSize])]
		for _, runs := range s.taps {
			for _, r := range runs {
				values, sums, best, run := x[in+r.in:], dx[in+r.in:], y[out+r.out:][:r.length], left[r.out:][:r.length]
				for i, gradient := range run {
					// A branch here would be mispredicted half the time.
					var mask uint32
					if values[i*s.step] == best[i] {
						mask = math.MaxUint32
					}
					bits := math.Float32bits(gradient)
					sums[i*s.step] += math.Float32frombits(bits & mask)
					run[i] = math.Float32frombits(bits &^ mask)
				}
			}
		}
	})
}

// SumPool sets y to the sum under each place of the window: from +0, in the order of the
// taps.
func (e *Engine) SumPool(y, x []float32, w Window) {
	s := w.sweep()
	clear(y)
	e.eachPlane(s, len(y), func(in, out int, _ []float32) {
		for _, runs := range s.taps {
			for _, r := range runs {
				values, run := x[in+r.in:], y[out+r.out:][:r.length]
				for i := range run {
					run[i] += values[i*s.step]
				}
			}
		}
	})
}

// SumPoolGrad gives each output's gradient to all its taps, in their order.
func (e *Engine) SumPoolGrad(dx, dy []float32, w Window) {
	s := w.sweep()
	clear(dx)
	e.eachPlane(s, len(dy), func(in, out int, _ []float32) {
		for tap := range s.taps {
			s.add(e, dx[in:], dy[out:], tap)
		}
	})
}
