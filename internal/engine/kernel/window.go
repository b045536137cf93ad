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
	// If the windows neither overlap nor touch the padding, corners has the offset of each window's first tap, and taps
	// has the offsets of a window's other taps from its first.
	corners, taps []int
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
	apart := w.Pad == [2]int{} && w.Kernel[0]*w.Kernel[1] > 1
	for axis, kernel := range w.Kernel {
		extent := (kernel-1)*w.Dilation[axis] + 1
		apart = apart && extent <= w.Stride[axis] && (out[axis]-1)*w.Stride[axis]+extent <= in[axis]
	}
	if apart {
		offsets := func(counts, steps [2]int) []int {
			down := stride.Along(counts[0], steps[0]*in[1]*channels)
			across := stride.Along(counts[1], steps[1]*channels)
			return stride.Join(down, across).Fill(make([]int, counts[0]*counts[1]), 0)
		}
		p.corners, p.taps = offsets(out, w.Stride), offsets(w.Kernel, w.Dilation)[1:]
	}
	return p
}

// An apartPooler is an assembly routine that pools one image in one pass, given a Pooling's corners and taps. The
// number of channels must be a multiple of line.
type apartPooler func(y, x, dy, dx *float32, corners, taps []int, channels int)

// poolsApart reports whether an apartPooler can do a pooling.
func (e *Engine) poolsApart(p Pooling) bool {
	return p.corners != nil && e.vectorized(p.channels) == p.channels
}

// poolApart runs an apartPooler on each image.
func (e *Engine) poolApart(p Pooling, all images, routine apartPooler) {
	e.Spread(len(all.y)/p.outSize, 1, LeastPerThread/p.inSize, func(lo, hi int) {
		for image := lo; image < hi; image++ {
			t := p.image(all, image)
			if len(p.corners)*(1+len(p.taps))*p.channels < p.inSize { // some inputs are in no window
				clear(t.dx)
			}
			routine(&t.y[0], &t.x[0], unsafe.SliceData(t.dy), unsafe.SliceData(t.dx), p.corners, p.taps, p.channels)
		}
	})
}

// images holds a pooling's tensors: the result y, the operand x, and their gradients. Each may be nil.
type images struct{ y, x, dy, dx []float32 }

// image returns one image's part of the tensors.
func (p Pooling) image(all images, i int) images {
	of := func(values []float32, size int) []float32 {
		if values == nil {
			return nil
		}
		return values[i*size:][:size]
	}
	return images{of(all.y, p.outSize), of(all.x, p.inSize), of(all.dy, p.outSize), of(all.dx, p.inSize)}
}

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
			t = p.image(all, image)
			dy := w.buffer(0, p.outSize)
			copy(dy, t.dy)
			t.dy = dy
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
