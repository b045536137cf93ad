package model

import (
	"bytes"
	"encoding/binary"
	"encoding/json"

	"github.com/assay/assay/internal/codec"
)

// Safetensors returns the weights as a safetensors file: the length of a JSON
// header, the header, and then exactly the bytes that the model's hash covers.
func (ps Parameters) Safetensors(weights []float32) []byte {
	return append(ps.header(), codec.Bytes(weights)...)
}

// Tensors returns those bytes of a file that Safetensors wrote for these parameters.
func (ps Parameters) Tensors(file []byte) (tensors []byte, ok bool) {
	return bytes.CutPrefix(file, ps.header())
}

func (ps Parameters) header() []byte {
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
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}
