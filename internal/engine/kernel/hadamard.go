package kernel

// HadamardSize is the number of values that Hadamard transforms.
const HadamardSize = 1024

// Hadamard sets dst to the Walsh-Hadamard transform of src, which it overwrites. Each stage replaces pairs of values by
// their sum and their difference: first neighbours, then values 2 apart, and so on up to 512.
func (e *Engine) Hadamard(dst, src *[HadamardSize]float32) {
	// A pass does two stages on neighbours, and deals its results out so that the next stages are on neighbours too.
	// Five passes restore the order.
	for range 5 {
		if e.simd != nil {
			e.simd.hadamardPass(unescaped(dst), unescaped(src))
		} else {
			hadamardPass(dst, src)
		}
		dst, src = src, dst
	}
}

func hadamardPass(dst, src *[HadamardSize]float32) {
	const quarter = HadamardSize / 4
	for i := range quarter {
		a, b, c, d := src[4*i], src[4*i+1], src[4*i+2], src[4*i+3]
		ab, aLessB, cd, cLessD := a+b, a-b, c+d, c-d
		dst[i], dst[quarter+i], dst[2*quarter+i], dst[3*quarter+i] = ab+cd, aLessB+cLessD, ab-cd, aLessB-cLessD
	}
}
