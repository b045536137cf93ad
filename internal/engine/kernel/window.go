package kernel

import (
	"unsafe"

	"github.com/assay/assay/internal/engine/stride"
)

// A Pooling is a window worked out for images of one size, whose channels come last. Its numbers
// count values.
type Pooling struct {
	inSize, outSize int
	channels        int
	step            int // between a run's inputs
	// runs lists, for each row of outputs and then each tap, the outputs whose inputs lie within the
	// plane. Each is three numbers: its first output, the end of its outputs, and its first input.
	runs []int
}

// NewPooling slides a window over planes of the size in, to give ones of the size out.
func NewPooling(w stride.Window, in, out [2]int, channels int) Pooling {
	p := Pooling{inSize: in[0] * in[1] * channels, outSize: out[0] * out[1] * channels, channels: channels, step: w.Stride[1] * channels}
	for y := range out[0] {
		for ky := range w.Kernel[0] {
			inY := y*w.Stride[0] + ky*w.Dilation[0] - w.Pad[0]
			for kx := 0; kx < w.Kernel[1] && inY >= 0 && inY < in[0]; kx++ {
				offset, step := kx*w.Dilation[1]-w.Pad[1], w.Stride[1]
				if x, end := (max(-offset, 0)+step-1)/step, min(out[1], (max(in[1]-offset, 0)+step-1)/step); x < end {
					p.runs = append(p.runs, (y*out[1]+x)*channels, (y*out[1]+end)*channels, (inY*in[1]+x*step+offset)*channels)
				}
			}
		}
	}
	return p
}

// images is a pooling's tensors: its result and its operand, and their gradients. Each may be nil.
type images struct{ y, x, dy, dx []float32 }

// A pooler is a pooling's work on one image, for the first so many of its channels.
type pooler func(y, x, dy, dx *float32, runs []int, outStep, inStep, channels int)

// pool sets y, or dx if there is one, to start, and has each tap of each output change it. A tap may
// use up dy, which is a copy.
func (e *Engine) pool(p Pooling, all images, start float32, fast func(*simd) pooler, tap func(t *images, out, in int)) {
	e.Spread(max(len(all.y), len(all.dy))/p.outSize, 1, LeastPerThread/p.inSize, func(lo, hi int) {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		var t images
		for image := lo; image < hi; image++ {
			of := func(values []float32, size int) []float32 {
				if values == nil {
					return nil
				}
				return values[image*size:][:size]
			}
			t = images{of(all.y, p.outSize), of(all.x, p.inSize), w.buffer(0, p.outSize), of(all.dx, p.inSize)}
			if copy(t.dy, of(all.dy, p.outSize)); all.dx == nil {
				e.Fill(t.y, start)
			}
			e.Fill(t.dx, start)
			done := e.vectorized(p.channels)
			if done > 0 && len(p.runs) > 0 {
				fast(e.simd)(unsafe.SliceData(t.y), unsafe.SliceData(t.x), &t.dy[0], unsafe.SliceData(t.dx), p.runs, p.channels, p.step, done)
			}
			for r := p.runs; len(r) > 0 && done < p.channels; r = r[3:] {
				for out, in := r[0], r[2]; out < r[1]; out, in = out+p.channels, in+p.step {
					for channel := done; channel < p.channels; channel++ {
						tap(&t, out+channel, in+channel)
					}
				}
			}
		}
	})
}
