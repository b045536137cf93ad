// Package random is the only source of randomness in training. It implements Philox4x32-10, a counter-based generator.
// Any value can be computed directly from its position, so nothing depends on what was drawn before, or on which thread
// asks.
//
// The generator is part of the arithmetic version, and must not be used for secrets.
package random

import "math/bits"

// A Purpose distinguishes the random streams that share a seed, a round and a slot.
type Purpose uint32

// The numbers of these purposes are part of the arithmetic version.
const (
	InitialWeights Purpose = 1
	SampleOrder    Purpose = 2
	IngestOrder    Purpose = 3
	GradientNoise  Purpose = 4
	Dropout        Purpose = 5
	Augmentation   Purpose = 6
	UpdateRounding Purpose = 7
	ChangeRounding Purpose = 8
	SlotNoise      Purpose = 9
)

// Nth returns the nth variant of a purpose, for a caller that needs many independent streams.
func (p Purpose) Nth(n int) Purpose { return p | Purpose(n)<<8 }

// A Stream is a reproducible sequence of random 32-bit words, which its fields determine completely.
type Stream struct {
	Seed        uint64
	Round, Slot uint32
	Purpose     Purpose
}

// Block returns words 4i to 4i+3 of the stream.
func (s Stream) Block(i uint32) (block [4]uint32) {
	s.Blocks(block[:], i)
	return block
}

// Blocks fills dst, whose length must be a multiple of 4, with the stream's words from word 4*first on.
func (s Stream) Blocks(dst []uint32, first uint32) {
	var keys [10][2]uint32
	for i := range keys {
		keys[i] = [2]uint32{uint32(s.Seed) + uint32(i)*0x9e3779b9, uint32(s.Seed>>32) + uint32(i)*0xbb67ae85}
	}
	filled := vectorBlocks(dst, [4]uint32{first, s.Round, s.Slot, uint32(s.Purpose)}, &keys)
	dst, first = dst[filled:], first+uint32(filled/4)
	for ; len(dst) >= 4; dst, first = dst[4:], first+1 {
		// The ten rounds are written out, since the compiler unrolls no loop.
		a, b, c, d := first, s.Round, s.Slot, uint32(s.Purpose)
		a, b, c, d = mix(a, b, c, d, &keys[0])
		a, b, c, d = mix(a, b, c, d, &keys[1])
		a, b, c, d = mix(a, b, c, d, &keys[2])
		a, b, c, d = mix(a, b, c, d, &keys[3])
		a, b, c, d = mix(a, b, c, d, &keys[4])
		a, b, c, d = mix(a, b, c, d, &keys[5])
		a, b, c, d = mix(a, b, c, d, &keys[6])
		a, b, c, d = mix(a, b, c, d, &keys[7])
		a, b, c, d = mix(a, b, c, d, &keys[8])
		dst[0], dst[1], dst[2], dst[3] = mix(a, b, c, d, &keys[9])
	}
}

// mix is one round of Philox.
func mix(a, b, c, d uint32, key *[2]uint32) (_, _, _, _ uint32) {
	first, second := 0xd2511f53*uint64(a), 0xcd9e8d57*uint64(c)
	return uint32(second>>32) ^ (b ^ key[0]), uint32(second), uint32(first>>32) ^ (d ^ key[1]), uint32(first)
}

// Uniform fills dst with uniform values in [-bound, bound), using one random word for each.
func (s Stream) Uniform(dst []float32, bound float32) {
	var words [256]uint32
	for from := 0; from < len(dst); from += len(words) {
		part := dst[from:min(from+len(words), len(dst))]
		s.Blocks(words[:(len(part)+3)&^3], uint32(from/4))
		for i := range part {
			part[i] = float32(float32(int32(words[i])>>8)*0x1p-23) * bound
		}
	}
}

// A Permutation is a shuffle of 0 to n-1 that needs no table. It is a Feistel network over the next power of four,
// applied again until its result is below n.
type Permutation struct {
	n    uint64
	half int // the number of bits in each half of the network
	keys [8]uint32
}

// Permutation returns the stream's shuffle of 0 to n-1.
func (s Stream) Permutation(n int) Permutation {
	p := Permutation{n: uint64(n), half: (bits.Len64(uint64(n-1)) + 1) / 2}
	for i := range p.keys {
		p.keys[i] = s.Block(uint32(i / 4))[i%4]
	}
	return p
}

// At returns the value at position i of the permutation. i must be below the permutation's length.
func (p Permutation) At(i int) int {
	mask := uint32(1)<<p.half - 1
	for x := uint64(i); ; {
		left, right := uint32(x>>p.half), uint32(x)&mask
		for _, key := range p.keys {
			left, right = right, (left+scramble(right+key))&mask
		}
		x = uint64(left)<<p.half | uint64(right)
		if x < p.n {
			return int(x)
		}
	}
}

// scramble is the Feistel round function: it mixes every bit of x into every bit of the result.
func scramble(x uint32) uint32 {
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}
