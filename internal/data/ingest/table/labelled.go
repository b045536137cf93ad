package table

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// Labelled is like Inputs, for a table that has labels. Each row that visit gets ends in its labels, which are numbers
// of the model's classes, or real values.
func Labelled(files []unpack.File, c InputConfig, visit func(row []float32) error) error {
	r := &inputReader{InputConfig: c, labelled: true}
	return r.read(files, func(_ ID, row []float32) error { return visit(row) })
}

// findLabels returns the label columns of a sheet, given the model's input columns. Unless the option label names them,
// they are those of training, or else all that the model does not take.
func (r *inputReader) findLabels(s *sheet, inputs []dataset.Column) (labels []dataset.Column, err error) {
	var found []int
	for _, name := range r.Reading.Labels {
		found = append(found, s.lookUp(name)...)
	}
	targets := r.Layout.Targets
	switch {
	case r.Spec.GetLabel() != "":
		found, err = (&Table{config: Config{Spec: r.Spec}}).namedLabels(s)
		if err != nil {
			return nil, err
		}
	case len(found) == targets:
	case s.headed && len(r.Reading.Labels) > 0 && r.Reading.Labels[0] != "":
		return nil, advise(fmt.Errorf("%s lacks the label %s, which the model was trained to predict",
			s.file, List(r.Reading.Labels)), chooseLabel.among(s.choices()))
	default:
		found = otherColumns(s, inputs, targets)
	}
	if len(found) != targets {
		return nil, advise(fmt.Errorf("%s does not show which %d of its columns the model predicts", s.file, targets),
			chooseLabel.among(s.choices()))
	}
	for _, i := range found {
		name := s.columns[i].name
		if slices.ContainsFunc(inputs, func(c dataset.Column) bool { return c.Name == name }) {
			return nil, advise(fmt.Errorf("column %q is an input of the model, and no label", name), otherLabel)
		}
		labels = append(labels, dataset.Column{Name: name, Categories: r.Layout.Classes})
	}
	return labels, nil
}

// otherColumns returns the columns of a sheet that are not among a model's inputs. If their names do not tell, the
// labels are taken to be the last columns.
func otherColumns(s *sheet, inputs []dataset.Column, targets int) (others []int) {
	isInput := map[string]bool{}
	for _, c := range inputs {
		isInput[c.Name] = true
	}
	for i, h := range s.columns {
		if !isInput[h.name] && !h.index {
			others = append(others, i)
		}
	}
	if len(others) == len(s.columns) && (inputs == nil || !s.headed) {
		return others[max(len(others)-targets, 0):]
	}
	return others
}

// positionAmongInputs returns the place of a model's ith column in a sheet whose columns are matched by position. The
// inputs stand in order around the labels.
func positionAmongInputs(s *sheet, columns []*column, i int) int {
	var labels []int
	for k := len(columns) - 1; k >= 0 && columns[k].isLabel; k-- {
		if at, found := s.positions[columns[k].name]; found {
			labels = append(labels, at)
		}
	}
	slices.Sort(labels)
	for _, at := range labels {
		if at <= i {
			i++
		}
	}
	return i
}

// keeps reports whether a row is used. A labelled row that lacks a value is left out where training would have left it
// out too, and is an error if it can be neither left out nor filled in.
func (r *inputReader) keeps(p place, cells []string) (_ bool, err error) {
	fills := r.Reading.Means != nil
	for i := 0; r.labelled && i < len(r.columns); i++ {
		c, cell := r.columns[i], cells[i]
		switch {
		case cell != "" && (c.discrete && !c.numeric || !meansNoNumber(cell)):
		case r.Spec.GetMissing() == "drop", c.isLabel && fills:
			return false, nil
		case !fills:
			err = cmp.Or(err, advise(c.errorAt(p, "%s", c.lacks(cell)), dropUnlabelled))
		}
	}
	return err == nil, err
}

// label returns the value of a label's cell.
func (r *inputReader) label(c *column, p place, cell string) (float32, error) {
	if !c.discrete {
		value, ok := c.number(cell)
		if !ok {
			return 0, advise(c.errorAt(p, "%s", c.lacks(cell)), mendCell)
		}
		return float32(value), nil
	}
	class, ok := c.index(cell)
	if !ok {
		return 0, c.errorAt(p, "%w", UnknownClass(cell, r.Layout.Classes))
	}
	return float32(class), nil
}

// UnknownClass returns the error for a row to be scored whose class is not among those of the model.
func UnknownClass(name string, classes []string) error {
	return advise(fmt.Errorf("the model has no class %.40q%s, and knows %s",
		name, NearClass(name, classes), List(classes)), spellAsModel, leaveOutClass)
}
