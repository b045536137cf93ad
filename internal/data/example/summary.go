package example

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// maxClasses is the most classes that the rows for an encoder may have.
const maxClasses = 1 << 16

// A Summary counts the examples of a dataset as they are encoded. Every row is either counted as kept, or is named in
// a note.
type Summary struct {
	// Rows is the number of rows that are kept, in each split.
	Rows [dataset.Test + 1]int
	// Tokens and Trained count all tokens of the training rows, and those of them that are trained on.
	Tokens, Trained int64
	// Longest is the number of tokens in the longest row, before it was cut.
	Longest int

	encoder             *Encoder
	forms               map[string]bool
	classes             map[string]bool
	cut, leftOut, fused rowList
}

// A rowList counts some rows, and remembers the places of the first few.
type rowList struct {
	count  int
	places []string
}

func (l *rowList) add(place string) {
	const mostNamed = 3
	l.count++
	if l.count <= mostNamed {
		l.places = append(l.places, place)
	}
}

func (l *rowList) String() string {
	if more := l.count - len(l.places); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(l.places, ", "), more)
	}
	return strings.Join(l.places, ", ")
}

// NewSummary returns an empty Summary of the rows that e encodes.
func NewSummary(e *Encoder) *Summary {
	return &Summary{encoder: e, forms: map[string]bool{}, classes: map[string]bool{}}
}

// Add encodes a row and counts it. kept is false for a row whose trained tokens all lie beyond the context.
func (s *Summary) Add(split dataset.Split, r record.Record) (example Example, kept bool, err error) {
	example, err = s.encoder.Encode(r)
	if err != nil {
		return example, false, err
	}
	s.forms[example.Form], s.Longest = true, max(s.Longest, len(example.IDs)+example.Cut)
	if s.encoder.Classifies() {
		s.classes[example.Class] = true
		if len(s.classes) > maxClasses {
			return example, false, fmt.Errorf("%s: the rows have more than %d classes, which is the limit; "+
				"check that label names the right column", r.Place, maxClasses)
		}
	} else if example.Trained() == 0 {
		s.leftOut.add(r.Place)
		return example, false, nil
	}
	if example.Cut > 0 {
		s.cut.add(r.Place)
	}
	if example.Fused {
		s.fused.add(r.Place)
	}
	s.Rows[split]++
	if split == dataset.Train {
		s.Tokens, s.Trained = s.Tokens+int64(len(example.IDs)), s.Trained+int64(example.Trained())
	}
	return example, true, nil
}

// Check returns an error if the rows that were added leave the model nothing to learn, or have odd classes.
func (s *Summary) Check() error {
	if s.Rows[dataset.Train] == 0 {
		return fmt.Errorf("no training row has a trained token among its first %d; raise context, "+
			"since the longest row has %d tokens", s.encoder.Context, s.Longest)
	} else if s.encoder.Classifies() && len(s.classes) < 2 {
		return errors.New("all rows have the same class; check that label names the right column")
	}
	return s.checkClasses()
}

// checkClasses refuses classes that look like mistakes or like measurements, unless the option label_kind is set.
func (s *Summary) checkClasses() error {
	spec, classes := s.encoder.spec, s.Classes()
	if spec.LabelKind != nil {
		return nil
	}
	column := cmp.Or(spec.GetLabel(), "label")
	for _, class := range classes {
		if _, err := strconv.ParseFloat(class, 64); err == nil && strings.Contains(class, ".") {
			return fmt.Errorf("the label, column %q, has the fraction %.40s, and an encoder is trained only on "+
				"classes; round the labels, or set label_kind to classes if that is meant", column, class)
		}
	}
	return table.RefuseOddClasses(column, classes, "remove those rows", "spell them alike")
}

// Forms returns the names of the layouts that the rows had, in sorted order.
func (s *Summary) Forms() []string { return slices.Sorted(maps.Keys(s.forms)) }

// Classes returns the names of the classes in the order of their numbers. Whole numbers come first, by their values.
func (s *Summary) Classes() []string {
	return slices.SortedFunc(maps.Keys(s.classes), func(a, b string) int {
		x, xErr := strconv.Atoi(a)
		y, yErr := strconv.Atoi(b)
		switch {
		case xErr == nil && yErr == nil:
			return cmp.Or(cmp.Compare(x, y), cmp.Compare(a, b))
		case xErr == nil:
			return -1
		case yErr == nil:
			return 1
		}
		return cmp.Compare(a, b)
	})
}

// Notes tells the user which rows were cut or left out, and which have a prompt that fuses with its completion.
func (s *Summary) Notes() (notes []string) {
	if s.leftOut.count > 0 {
		notes = append(notes, fmt.Sprintf("rows left out, since all their trained tokens lie beyond the context "+
			"of %d: %d (%s)", s.encoder.Context, s.leftOut.count, &s.leftOut))
	}
	if s.cut.count > 0 {
		notes = append(notes, fmt.Sprintf("rows cut to the context of %d tokens, so that their ends are not "+
			"trained on: %d (%s)", s.encoder.Context, s.cut.count, &s.cut))
	}
	if s.fused.count > 0 {
		notes = append(notes, fmt.Sprintf("rows whose prompt ends in other tokens when the completion follows it, so "+
			"that the model is not trained on the prompt as it will be asked: %d (%s); end each prompt with a mark "+
			"such as a colon, and start each completion with a space", s.fused.count, &s.fused))
	}
	return notes
}
