package kernel

import (
	"unsafe"

	"github.com/assay/assay/internal/engine/stride"
)

// A Pooling is a window precomputed for images of one size, stored with their channels last. Its sizes and offsets
// count values.
type Pooling struct {
	inSize, outSize int
	channels        int
	step            int // the distance between consecutive inputs of a run
	// runs lists, for each row of outputs and then each tap, the outputs whose inputs lie within the plane. Each run is
	// three numbers: its first output, the end of its outputs, and its first input.
	runs []int
}

// NewPooling returns the Pooling that slides w over planes of the size in, and gives planes of the size out.
func NewPooling(w stride.Window, in, out [2]int, channels int) Pooling {
	p := Pooling{
		inSize: in[0] * in[1] * channels, outSize: out[0] * out[1] * channels,
		channels: channels, step: w.Stride[1] * channels,
	}
	for y := range out[0] {
		for ky := range w.Kernel[0] {
			inY := y*w.Stride[0] + ky*w.Dilation[0] - w.Pad[0]
			for kx := 0; kx < w.Kernel[1] && inY >= 0 && inY < in[0]; kx++ {
				offset, step := kx*w.Dilation[1]-w.Pad[1], w.Stride[1]
				x, end := (max(-offset, 0)+step-1)/step, min(out[1], (max(in[1]-offset, 0)+step-1)/step)
				if x < end {
					p.runs = append(p.runs, (y*out[1]+x)*channels,
						(y*out[1]+end)*channels, (inY*in[1]+x*step+offset)*channels)
				}
			}
		}
	}
	return p
}

// images holds a pooling's tensors: the result y, the operand x, and their gradients. Each may be nil.
type images struct{ y, x, dy, dx []float32 }

// A pooler is an assembly routine that pools the leading channels of one image. Its last argument is their number.
type pooler func(y, x, dy, dx *float32, runs []int, outStep, inStep, channels int)

// pool runs a pooling operator forward or backward. It fills the result (y, or dx going backward) with start, and then
// calls tap for each output and each input in that output's window. tap may overwrite dy, since it gets a copy.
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
			copy(t.dy, of(all.dy, p.outSize))
			if all.dx == nil {
				e.Fill(t.y, start)
			}
			e.Fill(t.dx, start)
			done := e.vectorized(p.channels)
			if done > 0 && len(p.runs) > 0 {
				fast(e.simd)(unsafe.SliceData(t.y), unsafe.SliceData(t.x), &t.dy[0],
					unsafe.SliceData(t.dx), p.runs, p.channels, p.step, done)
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
