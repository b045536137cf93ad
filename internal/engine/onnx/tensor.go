package onnx

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// These are ONNX's numbers for the element types that this package writes.
const (
	floatType  = 1
	int64Type  = 7
	boolType   = 9
	doubleType = 11
)

var elements = map[int32]codec.Element{
	floatType: codec.F32, 2: codec.U8, 3: codec.I8, 5: codec.I16, 6: codec.I32, int64Type: codec.I64,
	boolType: codec.Bool, 10: codec.F16, doubleType: codec.F64, 16: codec.BF16,
}

func shapeOf(t *onnxpb.Tensor) (graph.Shape, error) {
	shape, size := graph.Shape{}, 1.0 // size is a float, so that the product cannot wrap around
	for _, d := range t.GetDims() {
		size *= float64(d)
		if d < 0 || d > MaxBytes || size > MaxBytes {
			return nil, errors.New("the tensor's shape is negative, or too large")
		}
		shape = append(shape, int(d))
	}
	return shape, nil
}

// normalize checks a tensor, and moves its values to raw_data, whichever field held them.
func normalize(t *onnxpb.Tensor) error {
	shape, err := shapeOf(t)
	size := elements[t.GetDataType()].Bytes()
	switch {
	case err != nil:
		return err
	case size == 0:
		return fmt.Errorf("the tensor's type, number %d, is not supported", t.GetDataType())
	case t.GetDataLocation() != 0:
		return errors.New("the tensor's values are in another file; " +
			"upload the model with the assay command, which brings them along")
	}
	for _, typed := range []any{t.GetFloatData(), t.GetInt64Data(), t.GetDoubleData()} {
		t.RawData, _ = binary.Append(t.GetRawData(), binary.LittleEndian, typed) // values of a fixed size cannot fail
	}
	for _, v := range t.GetInt32Data() { // int32_data holds the narrower types too
		t.RawData = binary.LittleEndian.AppendUint32(t.GetRawData(), uint32(v))[:len(t.GetRawData())+min(size, 4)]
	}
	t.FloatData, t.Int64Data, t.DoubleData, t.Int32Data = nil, nil, nil, nil
	if len(t.GetRawData()) != size*shape.Size() {
		return fmt.Errorf("the tensor has %d bytes, which do not fill the shape %v", len(t.GetRawData()), shape)
	}
	return nil
}

// numbers returns the values of a normalized tensor.
func numbers(t *onnxpb.Tensor) []float64 {
	element := elements[t.GetDataType()]
	size := element.Bytes()
	values := make([]float64, len(t.GetRawData())/size)
	for i := range values {
		values[i] = element.Read(t.GetRawData()[i*size:])
	}
	return values
}

// dimsOf returns the shape of a normalized tensor.
func dimsOf(t *onnxpb.Tensor) graph.Shape {
	shape, _ := shapeOf(t)
	return shape
}
