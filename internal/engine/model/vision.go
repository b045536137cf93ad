package model

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/onnx"
)

// MLP is a multi-layer perceptron: dense layers named fc1, fc2 and so on, with ReLU between them. With no hidden
// layer it is the linear model.
type MLP struct{ Hidden []int }

func (m MLP) build(b *builder, outputs int) error {
	m.stack(b, onnx.Input, b.Data.Inputs(), outputs)
	return nil
}

func (m MLP) stack(b *builder, x string, inputs, outputs int) {
	x = b.op("Flatten", x)
	for i, width := range m.Hidden {
		x = b.linear(fmt.Sprint("fc", i+1), x, inputs, width, byFanIn(inputs), byFanIn(inputs))
		x, inputs = b.op("Relu", x), width
	}
	b.head(fmt.Sprint("fc", len(m.Hidden)+1), x, inputs, outputs)
}

// image returns the shape of the data's images.
func (b *builder) image() (channels, height, width int, err error) {
	if shape := b.Data.Shape; len(shape) == 3 {
		return shape[0], shape[1], shape[2], nil
	}
	return 0, 0, 0, fmt.Errorf(
		"the model takes images of shape [channels height width], and the data's rows have the shape %v", b.Data.Shape)
}

// CNN is a small convolutional network. For each entry of Channels it has a 3x3 convolution (named conv1, conv2 and
// so on), ReLU and 2x2 max-pooling. An MLP with the Hidden layers follows.
type CNN struct{ Channels, Hidden []int }

// tooSmall returns the error for images that the network's pooling would shrink to nothing.
func (c CNN) tooSmall(shape []int) error {
	const mostChannels = 4
	if shape[0] > mostChannels && shape[2] <= mostChannels {
		return fmt.Errorf("the rows have the shape %v, which looks like [height width channels], and the model takes "+
			"[channels height width]; read the dataset with channels_last set to true", shape)
	}
	return fmt.Errorf("images of shape %v are too small to be halved %d times", shape, len(c.Channels))
}

func (c CNN) build(b *builder, outputs int) error {
	channels, height, width, err := b.image()
	if err != nil {
		return err
	}
	x := onnx.Input
	for i, filters := range c.Channels {
		height, width = height/2, width/2
		if min(height, width) == 0 {
			return c.tooSmall(b.Data.Shape)
		}
		name, from := fmt.Sprint("conv", i+1), byFanIn(9*channels)
		weight := b.parameter(name+".weight", from, filters, channels, 3, 3)
		x = b.Node("Conv", window(3, 1), x, weight, b.parameter(name+".bias", from, filters))
		// ReLU and max-pooling commute, and pooling first is less work.
		x, channels = b.op("Relu", b.Node("MaxPool", window(2, 2), x)), filters
	}
	MLP{c.Hidden}.stack(b, x, channels*height*width, outputs)
	return nil
}

// ResNet is torchvision's residual network, with the same tensor names. Each block starts as the identity, as under
// torchvision's zero_init_residual, because a deep network otherwise learns slowly at first. See He, Zhang, Ren and
// Sun, "Deep Residual Learning for Image Recognition", 2015.
type ResNet struct {
	Depth int // 18, 34 or 50
	Width int // the number of channels of the first layer, which is 64 in torchvision
}

// A residualUnit describes one convolution of a ResNet block, and the initial scale of the BatchNorm after it.
type residualUnit struct {
	filters, size, stride int
	scale                 initializer
}

func (r ResNet) build(b *builder, outputs int) error {
	channels, _, _, err := b.image()
	if err != nil {
		return err
	}
	unit := func(conv, norm, x string, inputs int, u residualUnit) string {
		deviation := math.Sqrt(2 / float64(u.filters*u.size*u.size))
		weight := b.parameter(conv+".weight", normal(deviation), u.filters, inputs, u.size, u.size)
		return b.batchNorm(norm, b.Node("Conv", window(u.size, u.stride), x, weight), u.filters, u.scale)
	}
	x := unit("conv1", "bn1", onnx.Input, channels, residualUnit{filters: r.Width, size: 7, stride: 2, scale: ones})
	x = b.Node("MaxPool", window(3, 2), b.op("Relu", x))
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
				y = unit(fmt.Sprint(name, "conv", i+1), fmt.Sprint(name, "bn", i+1), y, filters, c)
				filters = c.filters
			}
			if stride > 1 || filters != channels {
				shortcut := residualUnit{filters: filters, size: 1, stride: stride, scale: ones}
				x = unit(name+"downsample.0", name+"downsample.1", x, channels, shortcut)
			}
			x, channels = b.op("Relu", b.op("Add", y, x)), filters
		}
	}
	b.head("fc", b.op("Flatten", b.op("GlobalAveragePool", x)), channels, outputs)
	return nil
}
