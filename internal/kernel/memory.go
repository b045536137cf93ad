package kernel

import "unsafe"

const hugePage = 2 << 20

// NewValues is make, for a tensor that will be gone over many times. A large one gets huge pages where
// the system has them, which spares the TLB, and spreads it evenly over the L2 cache.
func NewValues(n int) []float32 {
	if 4*n < hugePage/2 {
		return make([]float32, n)
	}
	// What lies before and after the values is never touched, so it takes no memory.
	pages := (4*n + hugePage/2) / hugePage
	values := make([]float32, max(n, pages*hugePage/4)+hugePage/4)
	values = values[-uintptr(unsafe.Pointer(&values[0]))%hugePage/4:]
	adviseHugePages(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), pages*hugePage))
	return values[:n:n]
}
