package model

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/graph"
)

func parametersOf(a Architecture, inputs, outputs int) Parameters {
	var g graph.Graph
	_, parameters := Build(&g, a, 0, g.Input(1, graph.Shape{1, inputs}), outputs)
	return parameters
}

func TestWeightsStartAsInPyTorch(t *testing.T) {
	parameters := parametersOf(MLP{Hidden: []int{100}}, 400, 50)
	weights := parameters.Initial(1)
	for i, fanIn := range []float64{400, 400, 100, 100} {
		values := weights[:parameters[i].Shape.Size()]
		weights = weights[len(values):]
		bound := 1 / math.Sqrt(fanIn)
		if low, high := float64(slices.Min(values))/bound, float64(slices.Max(values))/bound; low < -1.0001 || low > -0.8 || high < 0.8 || high > 1.0001 {
			t.Errorf("%s spans %g to %g of its bound", parameters[i].Name, low, high)
		}
	}
}

func TestSafetensors(t *testing.T) {
	parameters := parametersOf(MLP{Hidden: []int{2}}, 3, 1)
	weights := parameters.Initial(1)
	file := parameters.Safetensors(weights)
	size := binary.LittleEndian.Uint64(file)
	const want = `{"__metadata__":{"format":"pt"},` +
		`"fc1.bias":{"dtype":"F32","shape":[2],"data_offsets":[24,32]},"fc1.weight":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},` +
		`"fc2.bias":{"dtype":"F32","shape":[1],"data_offsets":[40,44]},"fc2.weight":{"dtype":"F32","shape":[1,2],"data_offsets":[32,40]}}`
	if got := strings.TrimRight(string(file[8:8+size]), " "); got != want || size%8 != 0 {
		t.Errorf("a header of %d bytes: %s", size, got)
	}
	if !bytes.Equal(file[8+size:], codec.Bytes(weights)) {
		t.Error("the tensors are not the weights")
	}
}
