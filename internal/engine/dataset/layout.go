package dataset

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// These limits apply to one row of a dataset.
const (
	MaxRowValues = 1 << 22 // the limit on a row's inputs, and separately on its targets
	MaxClasses   = 1 << 16
	maxAxes      = 8
)

// A Storage says how the values of a dataset's rows are stored in a shard.
type Storage string

// These are the kinds of storage. With Pixels and Float32, a row is its inputs followed by its targets. The targets are
// float32 values, which hold class numbers or real values.
const (
	Pixels  Storage = "pixels"  // one byte for each input, to be divided by 255
	Float32 Storage = "float32" // one float32 for each input, used unchanged
	// Text stores a row as one byte for each input, plus one more. Each input's target is the byte that follows it, out
	// of 256 classes.
	Text Storage = "text"
	// Tokens stores a row as the tokens of one or more examples, for a pretrained model. See tokenBytes.
	Tokens Storage = "tokens"
)

// A Layout describes the shape, storage and labels that all rows of a dataset share. A trained model carries it, so
// that new inputs can be read as the training rows were.
type Layout struct {
	// Shape is the shape of one row's inputs. For images it is channels, height, width.
	Shape   []int    `json:"shape"`
	Storage Storage  `json:"storage"`
	Classes []string `json:"classes,omitempty"` // empty for real targets and for text
	// Targets is the number of labels in a row. A row with several class labels is a sequence, with one label for each
	// position.
	Targets int `json:"targets"`
	// Only a table has Columns, Mean and Deviation. Columns are in the order of the inputs. Mean and Deviation are each
	// input's mean and standard deviation over the training rows; a constant input has a deviation of 1.
	Columns   []Column  `json:"columns,omitempty"`
	Mean      []float32 `json:"mean,omitempty"`
	Deviation []float32 `json:"deviation,omitempty"`
	// Offsets is empty, or has one value for each input of a table. The offset is subtracted from the input in
	// float64, before the input is narrowed to float32. Mean and Deviation describe the inputs after that.
	Offsets []float64 `json:"offsets,omitempty"`
	// Levels is empty, or holds the two samples of a 16-bit image file that become the bytes 0 and 255. Without Levels,
	// such a sample keeps its upper 8 bits.
	Levels []int `json:"levels,omitempty"`
	// ImageColumn names the column that the images were read from, if they came from Parquet files with several.
	ImageColumn string `json:"image_column,omitempty"`
	// Vocabulary is above every id in a dataset of tokens, and is 0 for other datasets.
	Vocabulary int `json:"vocabulary,omitempty"`
	// Fields, unless empty, cuts a row's inputs into named tensors. Only such a dataset may have no labels.
	Fields []Field `json:"fields,omitempty"`
}

// A Column is a column of a table. A numeric column gives one input, and a text column one input for each category.
type Column struct {
	Name       string   `json:"name"`
	Categories []string `json:"categories,omitempty"`
}

// NoCategory is the category of an empty cell in a text column, when missing values are filled in.
const NoCategory = "(missing)"

// Inputs returns the number of input values in a row.
func (l *Layout) Inputs() int {
	n := 1
	for _, d := range l.Shape {
		n *= d
	}
	return n
}

// Offset returns the amount that was subtracted from an input before it was stored.
func (l *Layout) Offset(input int) float64 {
	if l.Offsets == nil {
		return 0
	}
	return l.Offsets[input]
}

// FormatInput formats a stored input with its offset added back, as it appeared in the user's file.
func (l *Layout) FormatInput(input int, stored float32) string {
	if l.Offset(input) == 0 {
		return fmt.Sprintf("%.6g", stored)
	}
	return fmt.Sprintf("%.13g", float64(stored)+l.Offset(input))
}

// ClassCount returns the number of classes, or 0 for real targets.
func (l *Layout) ClassCount() int {
	if l.Storage == Text {
		return 256
	} else if l.Storage == Tokens && len(l.Classes) == 0 {
		return l.Vocabulary
	}
	return len(l.Classes)
}

// InputBytes returns the size of a row's inputs in a shard.
func (l *Layout) InputBytes() int {
	if l.Storage == Float32 || l.Storage == Tokens {
		return 4 * l.Inputs()
	}
	return l.Inputs()
}

// RowBytes returns the size of a row in a shard.
func (l *Layout) RowBytes() int {
	if l.Storage == Text {
		return l.Inputs() + 1
	}
	return l.InputBytes() + 4*l.Targets
}

// fitsInRow reports whether a shape, which may come from an untrusted source, is within a row's limits on axes and
// on values.
func fitsInRow(shape []int) bool {
	values := 1.0 // a float, so that the product cannot wrap around
	for _, d := range shape {
		values *= float64(max(d, 0))
	}
	return len(shape) <= maxAxes && values >= 1 && values <= MaxRowValues
}

// Validate checks a layout that may come from an untrusted source.
func (l *Layout) Validate() error {
	columns := 0
	for _, c := range l.Columns {
		columns += max(len(c.Categories), 1)
	}
	switch {
	case len(l.Shape) == 0 || !fitsInRow(l.Shape):
		return fmt.Errorf("a row has shape %.200s, and must have 1 to %d values on up to %d axes",
			fmt.Sprint(l.Shape), MaxRowValues, maxAxes)
	case !slices.Contains([]Storage{Pixels, Float32, Text, Tokens}, l.Storage):
		return fmt.Errorf("the dataset has the unknown storage %.40q", l.Storage)
	case l.Targets < 0 || l.Targets == 0 && (l.Fields == nil || l.Classes != nil) || l.Targets > MaxRowValues:
		return fmt.Errorf("a row has %d labels, and must have 1 to %d", l.Targets, MaxRowValues)
	case len(l.Classes) > MaxClasses:
		return fmt.Errorf("there are %d classes, and the limit is %d", len(l.Classes), MaxClasses)
	case l.Storage == Text && (len(l.Shape) != 1 || l.Targets != l.Shape[0] || l.Classes != nil):
		return errors.New("text must have one axis, a target for each input, and no named classes")
	case columns != 0 && (columns != l.Inputs() || len(l.Shape) != 1) ||
		len(l.Mean) != columns || len(l.Deviation) != columns:
		return errors.New("a table must have a column, a mean and a deviation for each input")
	case l.Levels != nil && (len(l.Levels) != 2 || !slices.IsSorted([]int{0, l.Levels[0], l.Levels[1], 1 << 17})):
		return errors.New("the levels of 16-bit images must be two samples in rising order")
	case l.Offsets != nil && len(l.Offsets) != columns:
		return errors.New("only a table may have offsets, and it must have one for each input")
	case slices.ContainsFunc(l.Offsets, func(offset float64) bool { return !(math.Abs(offset) <= math.MaxFloat32) }):
		return errors.New("a column's offset must lie within the range of float32")
	case slices.ContainsFunc(l.Deviation, func(d float32) bool { return d <= 0 }):
		return errors.New("a column's deviation must be above 0")
	}
	return errors.Join(l.validateFields(), l.validateTokens())
}
