package kernel

// A Window slides over a plane. Each pair is the height's, then the width's. Its taps are
// taken row by row.
type Window struct {
	In, Out                  [2]int // the planes' sizes
	Kernel, Stride, Dilation [2]int
	Pad                      [2]int // before the plane; Out implies what comes after it
}

// A run is neighbouring outputs whose inputs, for one tap, lie within the plane.
type run struct{ out, in, length int }

// sweep is a window worked out: each tap's runs, in the order of their outputs.
type sweep struct {
	taps            [][]run
	inSize, outSize int
	step            int // between a run's inputs
}

func (w Window) sweep() *sweep {
	s := &sweep{inSize: w.In[0] * w.In[1], outSize: w.Out[0] * w.Out[1], step: w.Stride[1]}
	// within returns the outputs along an axis whose input is no padding, and the first's input.
	within := func(axis, tap int) (first, end, in int) {
		offset, stride := tap*w.Dilation[axis]-w.Pad[axis], w.Stride[axis]
		first = (max(-offset, 0) + stride - 1) / stride
		return first, min(w.Out[axis], (max(w.In[axis]-offset, 0)+stride-1)/stride), first*stride + offset
	}
	for ky := range w.Kernel[0] {
		for kx := range w.Kernel[1] {
			var runs []run
			y, endY, inY := within(0, ky)
			for x, endX, inX := within(1, kx); y < endY && x < endX; y, inY = y+1, inY+w.Stride[0] {
				r := run{y*w.Out[1] + x, inY*w.In[1] + inX, endX - x}
				if n := len(runs) - 1; n >= 0 && runs[n].out+runs[n].length == r.out && runs[n].in+runs[n].length*s.step == r.in {
					runs[n].length += r.length
				} else {
					runs = append(runs, r)
				}
			}
			s.taps = append(s.taps, runs)
		}
	}
	return s
}

// shortRun is the length under which a loop beats a call.
const shortRun = 8

// read copies one tap's inputs for the outputs from first on. It leaves the rest of dst,
// which is padding, as it is.
func (s *sweep) read(dst, plane []float32, tap, first int) {
	for _, r := range s.taps[tap] {
		skip := max(first-r.out, 0)
		from, to, in := r.out+skip-first, min(r.out+r.length-first, len(dst)), r.in+skip*s.step
		if s.step == 1 && to-from >= shortRun {
			copy(dst[from:to], plane[in:])
			continue
		}
		for i := from; i < to; i, in = i+1, in+s.step {
			dst[i] = plane[in]
		}
	}
}

// add adds a value for each output to that output's input under one tap.
func (s *sweep) add(e *Engine, plane, values []float32, tap int) {
	for _, r := range s.taps[tap] {
		done := 0
		if e.simd != nil && s.step == 1 && r.length >= e.simd.lanes {
			done = r.length &^ (e.simd.lanes - 1)
			e.simd.add(plane[r.in:][:done], plane[r.in:][:done], values[r.out:][:done])
		}
		for i, v := range values[r.out+done : r.out+r.length] {
			plane[r.in+(done+i)*s.step] += v
		}
	}
}

// eachPlane visits the planes of a pooling, whose outputs have this many values in all,
// with where each starts. It gives each thread a plane of outputs as scratch.
func (e *Engine) eachPlane(s *sweep, outputs int, visit func(in, out int, scratch []float32)) {
	e.spread(outputs/s.outSize, 1, leastMovedPerThread/s.inSize, func(lo, hi int) {
		scratch := make([]float32, s.outSize)
		for plane := lo; plane < hi; plane++ {
			visit(plane*s.inSize, plane*s.outSize, scratch)
		}
	})
}

// leastMovedPerThread is how many values pay for waking a thread to move them.
const leastMovedPerThread = 1 << 15
