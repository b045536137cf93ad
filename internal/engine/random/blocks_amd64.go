package random

import "golang.org/x/sys/cpu"

// groupWords is the number of words that blocksAVX2 computes at once.
const groupWords = 32

// blocksAVX2 fills dst with the blocks from a counter on. The length of dst must be a positive multiple of groupWords.
//
//go:noescape
func blocksAVX2(dst []uint32, counter *[4]uint32, keys *[10][2]uint32)

// vectorBlocks fills as much of dst as SIMD instructions can, and returns the number of words that it has filled.
func vectorBlocks(dst []uint32, counter [4]uint32, keys *[10][2]uint32) int {
	n := len(dst) / groupWords * groupWords
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	blocksAVX2(dst[:n], &counter, keys)
	return n
}
