package onnx

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// ONNX's numbers for the types that this package itself writes.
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
	shape, size := graph.Shape{}, 1.0 // a float cannot wrap around
	for _, d := range t.GetDims() {
		if size *= float64(d); d < 0 || d > MaxBytes || size > MaxBytes {
			return nil, errors.New("its shape is negative, or too large")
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
		return fmt.Errorf("its type, number %d, is not supported", t.GetDataType())
	case t.GetDataLocation() != 0:
		return errors.New("its values are in another file; upload the model with the assay command, which brings them along")
	}
	for _, typed := range []any{t.GetFloatData(), t.GetInt64Data(), t.GetDoubleData()} {
		t.RawData, _ = binary.Append(t.GetRawData(), binary.LittleEndian, typed) // these have fixed sizes
	}
	for _, v := range t.GetInt32Data() { // which holds the narrower types too
		t.RawData = binary.LittleEndian.AppendUint32(t.GetRawData(), uint32(v))[:len(t.GetRawData())+min(size, 4)]
	}
	if t.FloatData, t.Int64Data, t.DoubleData, t.Int32Data = nil, nil, nil, nil; len(t.GetRawData()) != size*shape.Size() {
		return fmt.Errorf("it has %d bytes, which do not fill the shape %v", len(t.GetRawData()), shape)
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
