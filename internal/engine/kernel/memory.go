package kernel

import (
	"sync/atomic"
	"unsafe"
)

const hugePage = 2 << 20

var made atomic.Uint64

// NewValues allocates n zeros for a tensor that will be traversed many times. A large tensor gets huge pages where the
// system has them, which reduces TLB misses and spreads the tensor evenly over the L2 cache.
func NewValues(n int) []float32 {
	if 4*n < hugePage/2 {
		return make([]float32, n)
	}
	// Tensors that are read side by side must not all start in the same sets of the caches.
	const apart, cycle = 17 * 4 * line, 64
	skip := int(made.Add(1) % cycle * apart)
	pages := (4*(skip+n) + hugePage/2) / hugePage
	values := make([]float32, max(skip+n, pages*hugePage/4)+hugePage/4)
	values = values[-uintptr(unsafe.Pointer(&values[0]))%hugePage/4:]
	adviseHugePages(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), pages*hugePage))
	return values[skip:][:n:n]
}

// Copy is the built-in copy for large slices that do not overlap. The built-in cannot be preempted, and on memory that
// is touched for the first time it can take seconds. A garbage collection would stop the whole process for as long, and
// a coordinator would lose its leadership.
func Copy[T byte | float32](dst, src []T) int {
	const piece = 1 << 18
	n := min(len(dst), len(src))
	for from := 0; from < n; from += piece {
		copyPiece(dst[from:min(from+piece, n)], src[from:])
	}
	return n
}

// copyPiece is a function of its own because a goroutine is sure to yield only at a call.
//
//go:noinline
func copyPiece[T byte | float32](dst, src []T) { copy(dst, src) }

// Prefetch starts to bring values into the cache, and does not wait for them.
func (e *Engine) Prefetch(values []float32) {
	if e.simd != nil && len(values) > 0 {
		e.simd.prefetch(values)
	}
}
