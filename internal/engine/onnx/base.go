package onnx

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// The file of a captured module may only declare its frozen tensors. Their values are then in a base, which is stored
// and sent apart from the file.

// baseKey is the metadata key under which an exported file names the base that it was trained on.
const baseKey = "assay.base"

// A BaseTensor is one float32 tensor of a base, and its position in the file that holds the base beside an export.
type BaseTensor struct {
	Name   string
	Shape  graph.Shape
	Offset int
}

// declared returns those initializers of a file whose values are in a base.
func declared(file *onnxpb.Model) map[*onnxpb.Tensor]bool {
	roles, _ := rolesOf(file) // readCapture reports damaged metadata.
	found := map[*onnxpb.Tensor]bool{}
	for _, t := range file.GetGraph().GetInitializer() {
		if roles[t.GetName()] == baseRole && len(t.GetRawData()) == 0 {
			found[t] = true
		}
	}
	return found
}

// NeedsBase reports whether the model's file only declares its frozen tensors, so that UseBase must be called.
func (m *Model) NeedsBase() bool { return len(m.frozen) > 0 && len(m.frozen[0].GetRawData()) == 0 }

// UseBase binds the tensors that the file declares to those of the base with this id. The model's exports will read
// them as external data, from the file at location. Call UseBase before the model is shared.
func (m *Model) UseBase(id, location string, base []BaseTensor) error {
	if own := m.Metadata(baseKey); own == "" {
		m.file.MetadataProps = append(m.file.MetadataProps, &onnxpb.Entry{Key: new(baseKey), Value: &id})
	} else if own != id {
		return fmt.Errorf("the model was trained on the base %.12s, and this is the base %.12s", own, id)
	}
	indices := map[string]int{}
	for i, t := range base {
		indices[t.Name] = i
	}
	for _, t := range m.frozen {
		i, found := indices[t.GetName()]
		if !found || !slices.Equal(base[i].Shape, dimsOf(t)) {
			return fmt.Errorf("the base has no tensor %.100q of the shape %.100s", t.GetName(), fmt.Sprint(dimsOf(t)))
		}
		m.baseIndex[t] = i
		t.DataLocation, t.ExternalData = new(int32(1)), []*onnxpb.Entry{
			{Key: new("location"), Value: &location},
			{Key: new("offset"), Value: new(strconv.Itoa(base[i].Offset))},
			{Key: new("length"), Value: new(strconv.Itoa(4 * base[i].Shape.Size()))},
		}
	}
	return nil
}
