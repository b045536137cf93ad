//go:build !amd64

package random

// vectorBlocks fills nothing, since only x86-64 has a SIMD routine for Philox.
func vectorBlocks([]uint32, [4]uint32, *[10][2]uint32) int { return 0 }
