package dataset

import (
	"slices"

	"github.com/assay/assay/internal/engine/random"
)

// An Augmentation varies training images at random. The zero Augmentation leaves them unchanged.
type Augmentation struct {
	// Flip mirrors half of the images from left to right.
	Flip bool
	// Crop shifts each image by up to this many pixels in each direction, and fills the gap with zeros.
	Crop int
}

// Apply augments a batch of images in place. shape is one image's shape, and image i uses block i of the random stream.
func (a Augmentation) Apply(images []float32, shape []int, s random.Stream) {
	if a == (Augmentation{}) {
		return
	}
	height, width := shape[1], shape[2]
	before := make([]float32, shape[0]*height*width)
	for i := range len(images) / len(before) {
		image, draw, span := images[i*len(before):][:len(before)], s.Block(uint32(i)), uint32(2*a.Crop+1)
		down, right := int(draw[0]%span)-a.Crop, int(draw[1]%span)-a.Crop
		copy(before, image)
		clear(image)
		for line := range shape[0] * height {
			row := image[line*width:][:width]
			if from := line%height - down; from >= 0 && from < height && max(right, -right) < width {
				copy(row[max(right, 0):], before[(line-down)*width:][max(-right, 0):width])
			}
			if a.Flip && draw[2]&1 == 1 {
				slices.Reverse(row)
			}
		}
	}
}
