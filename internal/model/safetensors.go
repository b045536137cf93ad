package model

import (
	"encoding/binary"
	"encoding/json"

	"github.com/assay/assay/internal/codec"
)

// Safetensors returns the weights as a safetensors file: the length of a JSON
// header, the header, and then exactly the bytes that the model's hash covers.
func (ps Parameters) Safetensors(weights []float32) []byte {
	type tensor struct {
		Dtype   string `json:"dtype"`
		Shape   []int  `json:"shape"`
		Offsets [2]int `json:"data_offsets"`
	}
	entries := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	offset := 0
	for _, p := range ps {
		end := offset + 4*p.Shape.Size()
		entries[p.Name] = tensor{"F32", p.Shape, [2]int{offset, end}}
		offset = end
	}
	header, err := json.Marshal(entries)
	if err != nil {
		panic(err) // strings and integers cannot fail
	}
	for len(header)%8 != 0 { // so that a reader can map the tensors in place
		header = append(header, ' ')
	}
	file := binary.LittleEndian.AppendUint64(make([]byte, 0, 8+len(header)+offset), uint64(len(header)))
	return append(append(file, header...), codec.Bytes(weights)...)
}
