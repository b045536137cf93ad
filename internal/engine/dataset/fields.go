package dataset

import (
	"errors"
	"fmt"
	"slices"
)

// These limits apply to the fields of a row.
const (
	maxFields         = 64
	maxFieldNameBytes = 100
)

// A Field is one of the named tensors in a row. The fields lie one after another, each in row-major order.
type Field struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"` // empty for a single number
}

// Size returns the number of values in the field.
func (f Field) Size() int { return (&Layout{Shape: f.Shape}).Inputs() }

// ShapeOfFields returns the shape of a row that holds these fields. A single field keeps its own shape, so that images
// can still be flipped and cropped.
func ShapeOfFields(fields []Field) []int {
	if len(fields) == 1 && len(fields[0].Shape) > 0 {
		return fields[0].Shape
	}
	size := 0
	for _, f := range fields {
		size += f.Size()
	}
	return []int{size}
}

func (l *Layout) validateFields() error {
	if l.Fields == nil {
		return nil
	} else if len(l.Fields) > maxFields {
		return fmt.Errorf("a row has %d named inputs, and the limit is %d", len(l.Fields), maxFields)
	}
	for i, f := range l.Fields {
		switch {
		case f.Name == "" || len(f.Name) > maxFieldNameBytes:
			return fmt.Errorf("the name of an input must have 1 to %d bytes", maxFieldNameBytes)
		case slices.ContainsFunc(l.Fields[:i], func(other Field) bool { return other.Name == f.Name }):
			return fmt.Errorf("two inputs are named %q", f.Name)
		case !fitsInRow(f.Shape):
			return fmt.Errorf("the input %q has the shape %.200s, and must have 1 to %d values on up to %d axes",
				f.Name, fmt.Sprint(f.Shape), MaxRowValues, maxAxes)
		}
	}
	if l.Storage != Float32 || l.Columns != nil || !slices.Equal(l.Shape, ShapeOfFields(l.Fields)) {
		return errors.New("named inputs must be stored as float32, and must fill the row")
	}
	return nil
}
