package model

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
)

// A safetensors file consists of the length of a JSON header, the header, and then the bytes of the tensors.

const (
	metadataKey    = "__metadata__"
	maxHeaderBytes = 100 << 20 // the format's own limit
)

// A storedTensor is one tensor of a safetensors file: its entry in the header, and its bytes.
type storedTensor struct {
	Element codec.Element `json:"dtype"`
	Shape   graph.Shape   `json:"shape"`
	Offsets [2]int        `json:"data_offsets"`

	data []byte
}

func (t storedTensor) read(values []float32) {
	for i, size := 0, t.Element.Bytes(); i < len(values); i++ {
		values[i] = float32(t.Element.Read(t.data[i*size:]))
	}
}

// A safetensorsHeader lists the tensors of a file that is being written, which lie one after another.
type safetensorsHeader struct {
	names   []string
	tensors []storedTensor
	end     int
}

func (h *safetensorsHeader) add(name string, element codec.Element, shape graph.Shape) {
	offsets := [2]int{h.end, h.end + element.Bytes()*shape.Size()}
	h.names, h.end = append(h.names, name), offsets[1]
	shape = append(graph.Shape{}, shape...) // A scalar's shape must be written as [], and not as null.
	h.tensors = append(h.tensors, storedTensor{Element: element, Shape: shape, Offsets: offsets})
}

// encode returns the bytes of the file that come before its first tensor.
func (h *safetensorsHeader) encode(metadata map[string]string) []byte {
	entries := map[string]any{metadataKey: metadata}
	for i, name := range h.names {
		entries[name] = h.tensors[i]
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

// A safetensors is a safetensors file split into its header and body. The file may come from an untrusted source.
type safetensors struct {
	header map[string]json.RawMessage
	body   []byte
}

func parseSafetensors(file []byte) (s safetensors, err error) {
	if len(file) >= 8 {
		size := binary.LittleEndian.Uint64(file)
		if size <= uint64(min(len(file)-8, maxHeaderBytes)) && json.Unmarshal(file[8:8+size], &s.header) == nil {
			s.body = file[8+size:]
			return s, nil
		}
	}
	return s, errors.New("the file is not a safetensors file; save a state_dict with safetensors.torch.save_file")
}

func (s safetensors) tensor(name string, shape graph.Shape) (t storedTensor, err error) {
	switch raw := s.header[name]; {
	case raw == nil:
		return t, fmt.Errorf("the file has no %.100q", name)
	case json.Unmarshal(raw, &t) != nil || t.Element.Bytes() == 0:
		return t, fmt.Errorf("the file's %.100q is damaged, or of an unknown type", name)
	case !slices.Equal(t.Shape, shape):
		return t, fmt.Errorf("the file's %.100q has the shape %.200s, and the model's has %v",
			name, fmt.Sprint(t.Shape), shape)
	case t.Offsets[0] < 0 || t.Offsets[0] > t.Offsets[1] || t.Offsets[1] > len(s.body) ||
		t.Offsets[1]-t.Offsets[0] != t.Element.Bytes()*shape.Size():
		return t, fmt.Errorf("the file's %.100q is cut off", name)
	}
	t.data = s.body[t.Offsets[0]:t.Offsets[1]]
	return t, nil
}

// metadata returns the value that the file's metadata holds under a key, or "" if there is none.
func (s safetensors) metadata(key string) string {
	var metadata map[string]string
	_ = json.Unmarshal(s.header[metadataKey], &metadata) // a file need not have any
	return metadata[key]
}

// card returns the Card of a file that Assay wrote, or nil if it has none.
func (s safetensors) card() (*Card, error) {
	if s.metadata(cardKey) == "" {
		return nil, nil
	}
	return parseCard(s.metadata(cardKey))
}

// StartFrom makes every tensor that is not marked in skipped start from its values in a safetensors file. The file
// may hold other tensors too. If Assay wrote the file, its columns and classes are matched with the model's by name.
func (m *Model) StartFrom(file []byte, skipped []bool) error {
	s, err := parseSafetensors(file)
	if err != nil {
		return err
	}
	earlier, err := s.card()
	if err != nil {
		return err
	}
	if earlier != nil {
		m.match, err = m.matchWith(earlier, skipped)
	}
	if err != nil {
		return err
	}
	return m.load(s, skipped, "; list it under skip to start it afresh")
}

// UseWeights makes an imported model start from all the weights of a safetensors file. If Assay wrote the file, the
// model also takes the file's Card, because the weights were trained with that card's scaling.
func (m *Model) UseWeights(file []byte) error {
	s, err := parseSafetensors(file)
	if err != nil {
		return err
	}
	card, err := s.card()
	if err != nil {
		return err
	}
	if card != nil {
		m.Card = *card
	}
	return m.load(s, make([]bool, len(m.Tensors)), "")
}

// load finds in the file every tensor that is not skipped, and records it in m.loaded. advice is appended to an error
// about one of those tensors.
func (m *Model) load(s safetensors, skipped []bool, advice string) (err error) {
	var wanted []string
	for i, t := range m.Tensors {
		if !skipped[i] {
			wanted = append(wanted, t.Name)
		}
	}
	s, err = s.unwrapped(wanted)
	if err != nil {
		return err
	}
	for _, b := range m.Buffers {
		t, err := s.tensor(b.Name, b.Shape)
		if err == nil && t.Element == b.Element && !bytes.Equal(t.data, b.Data) {
			return fmt.Errorf("the file's buffer %.100q differs from the model's, which is part of the graph; "+
				"export the model with that state loaded", b.Name)
		}
	}
	if err := m.checkAgainstBase(s); err != nil {
		return err
	}
	m.loaded = map[int]storedTensor{}
	for i, t := range m.Tensors {
		if skipped[i] {
			continue
		}
		m.loaded[i], err = s.tensor(t.Name, t.Shape)
		if err != nil {
			return fmt.Errorf("%w%s", err, advice)
		}
	}
	return nil
}
