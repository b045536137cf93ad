package model

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
)

func build(t testing.TB, a Architecture, outputs int, shape ...int) *Model {
	m, err := Build(a, Card{Data: dataset.Layout{Shape: shape, Storage: dataset.Float32, Targets: 1}}, outputs)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWeightsStartAsInPyTorch(t *testing.T) {
	m := build(t, CNN{Channels: []int{100}, Hidden: []int{100}}, 50, 9, 4, 4)
	for i, values := range m.Split(m.Initial(1)) {
		bound := 1 / math.Sqrt([]float64{81, 400, 100}[i/2])
		low, high := float64(slices.Min(values))/bound, float64(slices.Max(values))/bound
		if low < -1.0001 || low > -0.8 || high < 0.8 || high > 1.0001 {
			t.Errorf("%s spans %g to %g of its bound", m.Tensors[i].Name, low, high)
		}
	}
}

// The expected parameter counts are those that torchvision publishes.
func TestResNetsHaveTorchvisionsParameters(t *testing.T) {
	for depth, want := range map[int]int{18: 11_689_512, 34: 21_797_672, 50: 25_557_032} {
		got := 0
		for _, tensor := range build(t, ResNet{depth, 64}, 1000, 3, 224, 224).Tensors {
			if !tensor.Statistic {
				got += tensor.Shape.Size()
			}
		}
		if got != want {
			t.Errorf("ResNet-%d has %d, want %d", depth, got, want)
		}
	}
}

func TestSafetensors(t *testing.T) {
	m := build(t, MLP{Hidden: []int{2}}, 1, 3)
	weights := m.Initial(1)
	file := m.Safetensors(weights)
	size := binary.LittleEndian.Uint64(file)
	const want = `{"__metadata__":{"assay":"{\"format\":2,\"data\":{\"shape\":[3],\"storage\":\"float32\",` +
		`\"targets\":1},\"loss\":\"\"}","format":"pt"},` +
		`"fc1.bias":{"dtype":"F32","shape":[2],"data_offsets":[24,32]},` +
		`"fc1.weight":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},` +
		`"fc2.bias":{"dtype":"F32","shape":[1],"data_offsets":[40,44]},` +
		`"fc2.weight":{"dtype":"F32","shape":[1,2],"data_offsets":[32,40]}}`
	if got := strings.TrimRight(string(file[8:8+size]), " "); got != want || size%8 != 0 {
		t.Errorf("a header of %d bytes: %s", size, got)
	}
	if got, ok := m.FromSafetensors(file); !ok || !slices.Equal(got, weights) {
		t.Error("the tensors are not the weights")
	}
}

func TestStartingFromAFile(t *testing.T) {
	trained, fresh := build(t, MLP{Hidden: []int{2}}, 5, 3), build(t, MLP{Hidden: []int{2}}, 4, 3)
	file, own := trained.Safetensors(trained.Initial(7)), fresh.Initial(1)
	const mismatch = `"fc2.weight" has the shape [5 2], and the model's has [4 2]`
	if err := fresh.StartFrom(file, make([]bool, 4)); err == nil || !strings.Contains(err.Error(), mismatch) {
		t.Errorf("with another head: %v", err)
	}
	head, err := fresh.Select([]string{"fc2"})
	if err == nil {
		err = fresh.StartFrom(file, head)
	}
	if err != nil || !slices.Equal(fresh.Initial(1), slices.Concat(trained.Initial(7)[:8], own[8:])) {
		t.Errorf("with the head skipped: %v", err)
	}
	if _, err := fresh.Select([]string{"fc"}); err == nil {
		t.Error("a part of a module's name selected something")
	}

	const halves = `{"fc1.weight":{"dtype":"F16","shape":[1,3],"data_offsets":[0,6]},` +
		`"fc1.bias":{"dtype":"BF16","shape":[1],"data_offsets":[6,8]}}`
	linear := build(t, MLP{}, 1, 3)
	body := []byte{0, 0x3c, 0, 0xc1, 1, 0, 0x40, 0x40}
	err = linear.StartFrom(slices.Concat([]byte{byte(len(halves)), 7: 0}, []byte(halves), body), make([]bool, 2))
	if got := linear.Initial(1); err != nil || !slices.Equal(got, []float32{1, -2.5, 0x1p-24, 3}) {
		t.Errorf("half-precision weights: %v, %v", got, err)
	}
}

func FuzzSafetensors(f *testing.F) {
	m := build(f, MLP{}, 2, 3)
	f.Add(m.Safetensors(m.Initial(1)))
	f.Fuzz(func(t *testing.T, file []byte) {
		if weights, ok := m.FromSafetensors(file); ok && len(weights) != m.Size() {
			t.Errorf("it gave %d weights", len(weights))
		}
		if fresh := build(t, MLP{}, 2, 3); fresh.StartFrom(file, make([]bool, 2)) == nil {
			fresh.Initial(1)
		}
	})
}
