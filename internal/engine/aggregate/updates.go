package aggregate

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Updates are the inputs of a rule: one vector for each slot, all of the same length. They are either in memory, or
// read a window at a time, so that a round of many slots takes no more memory than a round of few. A rule gives the
// same bits either way.
type Updates struct {
	// vectors has the whole vectors or, if read is set, a buffer for each vector's window.
	vectors [][]float32
	length  int
	read    func(slot, from int, window []float32)
	changes []func(windows [][]float32) // applied to each window as it is read
}

// InMemory returns the updates that these vectors hold. A rule may overwrite the vectors.
func InMemory(vectors [][]float32) Updates { return Updates{vectors: vectors, length: len(vectors[0])} }

// Windowed returns updates of a given length, with one buffer for each. The buffers' length must be a multiple of
// kernel.WindowUnit. read must fill a window with one slot's values from an index on, and is called again for each pass
// that a rule makes.
func Windowed(buffers [][]float32, length int, read func(slot, from int, window []float32)) Updates {
	return Updates{vectors: buffers, length: length, read: read}
}

// Len returns the number of updates.
func (u Updates) Len() int { return len(u.vectors) }

// each calls visit with the same range of every update, range after range. from is the index of the range's start.
func (u Updates) each(visit func(from int, windows [][]float32)) {
	if u.read == nil {
		visit(0, u.vectors)
		return
	}
	windows := make([][]float32, u.Len())
	for from := 0; from < u.length; from += len(u.vectors[0]) {
		for slot, buffer := range u.vectors {
			windows[slot] = buffer[:min(len(buffer), u.length-from)]
			u.read(slot, from, windows[slot])
		}
		for _, change := range u.changes {
			change(windows)
		}
		visit(from, windows)
	}
}

// changed returns the updates that result from changing the values at each index in place. u must not be used again.
func (u Updates) changed(change func(windows [][]float32)) Updates {
	if u.read == nil {
		change(u.vectors)
	} else {
		u.changes = append(slices.Clip(u.changes), change)
	}
	return u
}

// Norms returns the Euclidean norm of each update, or infinity for an update that has a NaN.
func (u Updates) Norms(e *kernel.Engine) []float64 {
	squares := make([]float64, u.Len())
	u.each(func(_ int, windows [][]float32) {
		for slot, window := range windows {
			squares[slot] = e.AddSquaredNorm(squares[slot], window)
		}
	})
	for slot, square := range squares {
		squares[slot] = orInfinity(math.Sqrt(square))
	}
	return squares
}

// average returns the mean of the kept updates, which shares its memory with scratch or with one of the updates.
func (u Updates) average(e *kernel.Engine, scratch []float32, kept []int) []float32 {
	if u.read == nil {
		return average(e, scratch, u.vectors, kept)
	}
	u.each(func(from int, windows [][]float32) { averageInto(e, scratch[from:][:len(windows[0])], windows, kept) })
	return scratch
}
