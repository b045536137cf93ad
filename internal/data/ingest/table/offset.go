package table

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/dataset"
)

// A float32 has 24 bits of precision, and a column whose values lie far from 0 wastes some of them. These thresholds
// are ratios of a column's distance from 0 to the width of its range.
const (
	centredRatio = 1 << 12 // Above this ratio, an input is centred.
	blurredRatio = 1 << 16 // Above this ratio, values that cannot be centred are refused.
	noiseRatio   = 1 << 46 // Above this ratio, the values differ only by float64's own rounding.
	// exactWholes is the magnitude up to which a float32 holds every whole number.
	exactWholes = 1 << 24
)

// A Span is the smallest and the largest of a set of numbers. The zero value is the span of no numbers.
type Span struct {
	Low, High float64
	any       bool
}

// Add widens the span to include a value.
func (s *Span) Add(value float64) {
	if !s.any {
		*s = Span{Low: value, High: value, any: true}
	}
	s.Low, s.High = min(s.Low, value), max(s.High, value)
}

// fartherThan reports whether the span's distance from 0 is more than ratio times its width. A span whose width is
// only rounding noise does not count.
func (s Span) fartherThan(ratio float64) bool {
	distance, width := max(s.Low, -s.High), s.High-s.Low
	return distance > ratio*width && distance < noiseRatio*width
}

// Blurs reports whether the numbers are so large, and so close together, that float32 tells few of them apart.
func (s Span) Blurs() bool { return s.fartherThan(blurredRatio) && max(s.Low, -s.High) > exactWholes }

func (s Span) String() string { return fmt.Sprintf("from %.15g to %.15g", s.Low, s.High) }

// widen adds a number from a training row to the column's spans, under each decimal mark for which it is valid.
func (c *column) widen(n number) {
	for mark, valid := range n.valid {
		if valid && math.Abs(n.value[mark]) <= math.MaxFloat32 {
			c.spans[mark].Add(n.value[mark])
		}
	}
}

// findOffsets centres each input whose values lie too close together for float32, as time stamps do.
func (t *Table) findOffsets() error {
	if t.config.Spec.Center != nil && !t.config.Spec.GetCenter() {
		return nil
	}
	if t.config.Spec.Missing != nil {
		if err := t.spanKeptRows(); err != nil {
			return err
		}
	}
	for _, label := range t.labels {
		if span := label.spans[label.mark]; label.numeric && !label.discrete && span.Blurs() && !t.labelIsUnknown {
			label.report(advise(fmt.Errorf("the label, column %q, runs %s, and a model's float32 output cannot tell "+
				"such values apart", label.name, span), subtractOffset), setting{})
		}
	}
	if t.allProblems() != nil {
		return nil // Open returns the problems.
	}
	input := 0
	for _, c := range t.inputs() {
		if c.discrete {
			input += len(c.categories)
			continue
		}
		if span := c.spans[c.mark]; span.fartherThan(centredRatio) {
			if t.Layout.Offsets == nil {
				t.Layout.Offsets = make([]float64, t.Layout.Inputs())
			}
			c.offset = (span.Low + span.High) / 2
			t.Layout.Offsets[input] = c.offset
			t.config.Note("column %q runs %s, which is too fine for float32, so it is centred", c.name, span)
		}
		input++
	}
	return nil
}

// spanKeptRows recomputes the spans from the kept training rows, so that a dropped row does not affect the dataset's
// hash.
func (t *Table) spanKeptRows() error {
	for _, c := range t.columns {
		c.spans = [2]Span{}
	}
	return t.survey("rows searched for ranges", func(split int, _ place, cells []string) {
		if split != int(dataset.Train) || !t.isKept(cells) {
			return
		}
		for i, c := range t.columns {
			if !c.discrete {
				c.widen(parseNumber(cells[i]))
			}
		}
	})
}
