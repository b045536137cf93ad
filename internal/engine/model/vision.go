package model

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/onnx"
)

// MLP is dense layers with ReLU between them, named fc1, fc2 and so on. With no
// hidden layer it is the linear model.
type MLP struct{ Hidden []int }

func (m MLP) build(b *builder, outputs int) error {
	m.stack(b, onnx.Input, b.Data.Inputs(), outputs)
	return nil
}

func (m MLP) stack(b *builder, x string, inputs, outputs int) {
	x = b.op("Flatten", x)
	for i, width := range m.Hidden {
		x, inputs = b.op("Relu", b.linear(fmt.Sprint("fc", i+1), x, inputs, width, byFanIn(inputs), byFanIn(inputs))), width
	}
	b.head(fmt.Sprint("fc", len(m.Hidden)+1), x, inputs, outputs)
}

// image returns the shape of the data's images.
func (b *builder) image() (channels, height, width int, err error) {
	if shape := b.Data.Shape; len(shape) == 3 {
		return shape[0], shape[1], shape[2], nil
	}
	return 0, 0, 0, fmt.Errorf("it takes images of shape [channels height width], and the data's rows have the shape %v", b.Data.Shape)
}

// CNN is, for each count of channels, a 3x3 convolution, ReLU and 2x2 max-pooling, named
// conv1, conv2 and so on. An MLP follows.
type CNN struct{ Channels, Hidden []int }

func (c CNN) build(b *builder, outputs int) error {
	channels, height, width, err := b.image()
	if err != nil {
		return err
	}
	x := onnx.Input
	for i, filters := range c.Channels {
		if height, width = height/2, width/2; min(height, width) == 0 {
			return fmt.Errorf("images of shape %v are too small to be halved %d times", b.Data.Shape, len(c.Channels))
		}
		name, from := fmt.Sprint("conv", i+1), byFanIn(9*channels)
		x = b.Node("Conv", window(3, 1), x, b.parameter(name+".weight", from, filters, channels, 3, 3), b.parameter(name+".bias", from, filters))
		x, channels = b.op("Relu", b.Node("MaxPool", window(2, 2), x)), filters // the two commute, and this way is less work
	}
	MLP{c.Hidden}.stack(b, x, channels*height*width, outputs)
	return nil
}

// ResNet is torchvision's, with its names. It starts as with zero_init_residual there, each
// block as the identity, without which a deep one is slow to get going. See He, Zhang, Ren and
// Sun, "Deep Residual Learning for Image Recognition", 2015.
type ResNet struct {
	Depth int // 18, 34 or 50
	Width int // of the first layer: 64 in torchvision
}

// A residualUnit is a convolution, and how the scale of its normalisation starts.
type residualUnit struct {
	filters, size, stride int
	scale                 start
}

func (r ResNet) build(b *builder, outputs int) error {
	channels, _, _, err := b.image()
	if err != nil {
		return err
	}
	unit := func(conv, norm, x string, inputs, filters, size, stride int, scale start) string {
		weight := b.parameter(conv+".weight", normal(math.Sqrt(2/float64(filters*size*size))), filters, inputs, size, size)
		return b.batchNorm(norm, b.Node("Conv", window(size, stride), x, weight), filters, scale)
	}
	x := b.Node("MaxPool", window(3, 2), b.op("Relu", unit("conv1", "bn1", onnx.Input, channels, r.Width, 7, 2, ones)))
	channels = r.Width
	blocks := []int{3, 4, 6, 3}
	if r.Depth == 18 {
		blocks = []int{2, 2, 2, 2}
	}
	for layer, count := range blocks {
		for block := range count {
			name, width, stride := fmt.Sprintf("layer%d.%d.", layer+1, block), r.Width<<layer, 1
			if layer > 0 && block == 0 {
				stride = 2
			}
			convs := []residualUnit{{width, 3, stride, ones}, {width, 3, 1, zeros}}
			if r.Depth == 50 {
				convs = []residualUnit{{width, 1, 1, ones}, {width, 3, stride, ones}, {4 * width, 1, 1, zeros}}
			}
			y, filters := x, channels
			for i, c := range convs {
				if i > 0 {
					y = b.op("Relu", y)
				}
				y, filters = unit(fmt.Sprint(name, "conv", i+1), fmt.Sprint(name, "bn", i+1), y, filters, c.filters, c.size, c.stride, c.scale), c.filters
			}
			if stride > 1 || filters != channels {
				x = unit(name+"downsample.0", name+"downsample.1", x, channels, filters, 1, stride, ones)
			}
			x, channels = b.op("Relu", b.op("Add", y, x)), filters
		}
	}
	b.head("fc", b.op("Flatten", b.op("GlobalAveragePool", x)), channels, outputs)
	return nil
}
