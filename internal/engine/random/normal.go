package random

import (
	"math"

	"github.com/assay/assay/internal/engine/kernel"
)

// AddNormal adds Gaussian noise with the given standard deviation to dst. It uses the Box-Muller transform, in which
// two random words give two values. No value lies beyond 5.8 standard deviations.
func (s Stream) AddNormal(dst []float32, deviation float32) {
	var words [256]uint32
	for i := 0; i < len(dst); i += 2 {
		at := i % len(words)
		if at == 0 {
			s.Blocks(words[:min(len(words), (len(dst)-i+3)&^3)], uint32(i/4))
		}
		a, b := words[at], words[at+1]
		radius := math.Sqrt(-2 * float64(kernel.Log(float32(a>>8+1)*0x1p-24)))
		cos := kernel.CosPi((float64(b>>1) + 0.5) / (1 << 31))
		sin := math.Sqrt(1 - float64(cos*cos))
		if b&1 == 1 {
			sin = -sin
		}
		dst[i] += float32(deviation * float32(radius*cos))
		if i+1 < len(dst) {
			dst[i+1] += float32(deviation * float32(radius*sin))
		}
	}
}
