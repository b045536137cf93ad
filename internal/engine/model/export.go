package model

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/onnx"
)

const (
	// cardKey is the metadata key under which the ONNX file and the safetensors file hold the Card, as JSON.
	cardKey = "assay"
	// firstFormat and cardFormat are the oldest and the current format of exported files. In firstFormat only the
	// ONNX file has a card, its graph does no scaling, and its batch size may be fixed.
	firstFormat, cardFormat = 1, 2
	// unfoldedKey is the metadata key under which a safetensors file holds the folded layers as they were trained.
	// Folding rounds the weights, so the model's hash could not be checked without this copy.
	unfoldedKey = "assay_unfolded"
)

// text returns the card as JSON, in the given file format.
func (c Card) text(format int) string {
	c.Format = format
	if format > firstFormat { // a reader would mistake these statistics for scaling that it has to apply
		c.Data.Mean, c.Data.Deviation = nil, nil
	}
	text, err := json.Marshal(c)
	if err != nil {
		panic(err) // the card's numbers are finite, so marshalling cannot fail
	}
	return string(text)
}

func parseCard(text string) (*Card, error) {
	var card Card
	if json.Unmarshal([]byte(text), &card) != nil {
		return nil, errors.New("the file does not say how its inputs are read; give a model that Assay wrote")
	}
	if card.Format != firstFormat && card.Format != cardFormat {
		return nil, fmt.Errorf("the file has format %d, and this version of Assay reads up to %d",
			card.Format, cardFormat)
	}
	if card.Data.Mean == nil {
		inputs := len(inputNames(card.Data.Columns))
		card.Data.Mean, card.Data.Deviation = make([]float32, inputs), slices.Repeat([]float32{1}, inputs)
	}
	return &card, card.validate()
}

func (c *Card) validate() error {
	if err := c.Data.Validate(); err != nil {
		return err
	}
	if c.Reading != nil {
		if err := c.Reading.Validate(&c.Data); err != nil {
			return err
		}
	}
	fits := func(shift, scale []float32, counts ...int) bool {
		return len(shift) == len(scale) && (len(scale) == 0 || slices.Contains(counts, len(scale)))
	}
	if !fits(c.Shift, c.Scale, 1, c.Data.Shape[0]) || !fits(c.LabelShift, c.LabelScale, c.Data.Targets) {
		return errors.New("the model's scaling does not fit the shape of the rows, or the number of labels")
	}
	for _, x := range slices.Concat(c.Shift, c.Scale, c.LabelShift, c.LabelScale) {
		if !(math.Abs(float64(x)) <= math.MaxFloat32) {
			return errors.New("the model's scaling is not finite")
		}
	}
	return nil
}

// FromSafetensors reads the weights back from a file that Safetensors wrote for this model, in the current or an
// older format. It reports false for any other file.
func (m *Model) FromSafetensors(file []byte) (weights []float32, ok bool) {
	s, err := parseSafetensors(file)
	if err != nil {
		return nil, false
	}
	weights = make([]float32, m.Size())
	copy(codec.Bytes(weights), s.body)
	unfolded, _ := base64.StdEncoding.DecodeString(s.metadata(unfoldedKey)) // the comparison below finds any flaw
	for _, part := range m.foldedParts(weights) {
		unfolded = unfolded[copy(part, unfolded):]
	}
	format := cardFormat
	if s.metadata(cardKey) == "" {
		format = firstFormat
	}
	expected, _ := m.safetensorsFrom(bytes.NewReader(codec.Bytes(weights)), format) // memory can always be read
	hash, _ := blob.SumOf(expected)
	return weights, hash == blob.Sum(file)
}

// ONNX returns the model as an ONNX file for inference. The file does all the scaling of inputs and labels itself.
func (m *Model) ONNX(weights []float32) []byte {
	weights, card := m.folded(weights)
	if card.Scale != nil && !card.Scales() {
		card.Data.Offsets, card.Shift, card.Scale = nil, nil, nil
	}
	scaling := onnx.Scaling{Offsets: card.Data.Offsets, LabelShift: card.LabelShift, LabelScale: card.LabelScale}
	card.Data.Offsets, card.LabelShift, card.LabelScale = nil, nil, nil
	if card.Reading != nil {
		scaling.Means = card.Reading.Means
	}
	if m.TakesFloats() { // a new job never scales the rows of a graph that takes integers
		scaling.Shift, scaling.Scale, card.Shift, card.Scale = card.Shift, card.Scale, nil, nil
	}
	return m.Export(weights, &m.Data, scaling, cardKey, card.text(cardFormat))
}

// IsONNX reports whether a file is the ONNX export of these weights, in the current or an older format.
func (m *Model) IsONNX(file []byte, weights []float32) bool {
	if bytes.Equal(file, m.ONNX(weights)) {
		return true
	}
	weights, card := m.folded(weights)
	return bytes.Equal(file, m.Encode(weights, cardKey, card.text(firstFormat)))
}

// FromONNX loads a model from an ONNX file that Assay exported. The model starts from the file's weights.
func FromONNX(file []byte) (*Model, error) {
	parsed, err := onnx.Parse(file)
	if err != nil {
		return nil, err
	}
	card, err := parseCard(parsed.Metadata(cardKey))
	if err != nil {
		return nil, err
	}
	if parsed.WrapperChanged() {
		return nil, errors.New("another program has changed the nodes that scale its rows; " +
			"give the model.onnx that Assay wrote")
	}
	if parsed.Wrapper.Offsets != nil {
		card.Data.Offsets = parsed.Wrapper.Offsets
	}
	return Import(parsed, *card)
}

// Import returns a model that starts from the weights of a parsed ONNX file. If Assay wrote the file, the model keeps
// the file's scaling of rows and of labels, unless the card has its own.
func Import(parsed *onnx.Model, c Card) (*Model, error) {
	own := parsed.Wrapper
	if c.LabelScale == nil && (c.Loss == "mse" || c.Loss == "l1") {
		c.LabelShift, c.LabelScale = own.LabelShift, own.LabelScale
	}
	if err := c.validate(); err != nil {
		return nil, err
	}
	if c.Scales() || own.Scale == nil && own.Offsets == nil {
		return &Model{Model: parsed, Card: c}, nil
	}
	if own.Offsets != nil && len(own.Offsets) != len(c.Data.Mean) {
		return nil, fmt.Errorf("the model takes a table of %d inputs", len(own.Offsets))
	}
	c.Shift, c.Scale = withoutRepeats(own.Shift, c.Data.Shape[0]), withoutRepeats(own.Scale, c.Data.Shape[0])
	if err := c.validate(); err != nil {
		return nil, err
	}
	// Rows arrive with the dataset's offsets subtracted, but the graph was trained with the file's offsets
	// subtracted. The shift makes up the difference.
	if c.Data.Columns != nil && !slices.Equal(own.Offsets, c.Data.Offsets) {
		file := dataset.Layout{Offsets: own.Offsets}
		shift, scale := make([]float32, c.Data.Inputs()), slices.Repeat([]float32{1}, c.Data.Inputs())
		for i := range shift {
			if c.Scale != nil {
				shift[i], scale[i] = c.Shift[i%len(c.Shift)], c.Scale[i%len(c.Scale)]
			}
			shift[i] += float32(file.Offset(i) - c.Data.Offset(i))
		}
		c.Shift, c.Scale = shift, scale
	}
	return &Model{Model: parsed, Card: c}, c.validate()
}

// Scales reports whether the card's Shift and Scale do more than add the dataset's offsets back.
func (c *Card) Scales() bool {
	for i := range c.Scale {
		if c.Scale[i] != 1 || c.Shift[i] != float32(-c.Data.Offset(i)) {
			return true
		}
	}
	return false
}

// withoutRepeats shortens a list in which each of the entries is repeated equally often, by keeping the first value
// of each run. A list of any other length is returned unchanged.
func withoutRepeats(values []float32, entries int) []float32 {
	if len(values) <= entries || len(values)%entries != 0 {
		return values
	}
	var firsts []float32
	for run := range slices.Chunk(values, len(values)/entries) {
		firsts = append(firsts, run[0])
	}
	return firsts
}
