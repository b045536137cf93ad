package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// A match adapts weights that were trained on other data to the order of a built-in model's columns and classes. The
// zero match changes nothing.
type match struct {
	// inputs and classes give the index that each input and each class had in the earlier data. Each is nil if the
	// order has not changed.
	inputs, classes []int
	// offsets has, for each input, how much more this data has subtracted from it than the earlier data had.
	offsets []float64
}

// inputNames returns a name for each input of a table, quoted so that it can also appear in an error.
func inputNames(columns []dataset.Column) (names []string) {
	for _, column := range columns {
		if column.Categories == nil {
			names = append(names, fmt.Sprintf("%q", column.Name))
		}
		for _, category := range column.Categories {
			names = append(names, fmt.Sprintf("%q = %q", column.Name, category))
		}
	}
	return names
}

func classNames(classes []string) (names []string) {
	for _, class := range classes {
		names = append(names, fmt.Sprintf("%q", class))
	}
	return names
}

// order returns the index in earlier of each of names, or nil if there is nothing to reorder. If the lists do not
// hold the same names, the error quotes a name that only one of them has.
func order(what string, earlier, names []string) ([]int, error) {
	if earlier == nil || names == nil || slices.Equal(earlier, names) {
		return nil, nil
	}
	unused := map[string]int{}
	for i, name := range earlier {
		unused[name] = i
	}
	var (
		places []int
		added  string
	)
	for _, name := range names {
		place, found := unused[name]
		if !found && added == "" {
			added = name
		}
		places = append(places, place)
		delete(unused, name)
	}
	lost := slices.IndexFunc(earlier, func(name string) bool { _, isUnused := unused[name]; return isUnused })
	switch {
	case added != "" && lost >= 0:
		return nil, fmt.Errorf("the earlier model was trained with the %s %.200s, which the data lacks, "+
			"and without %.200s", what, earlier[lost], added)
	case added != "":
		return nil, fmt.Errorf("the earlier model was trained without the %s %.200s", what, added)
	case lost >= 0:
		return nil, fmt.Errorf("the earlier model was trained with the %s %.200s, which the data lacks",
			what, earlier[lost])
	case len(earlier) != len(names):
		return nil, fmt.Errorf("the earlier model was trained with a %s of the same name as another", what)
	}
	return places, nil
}

// reordered returns the error for columns or classes that changed their order, in a model that cannot follow the
// change. The error names the first difference.
func reordered(what string, earlier, names []string, places []int) error {
	i := 0
	for places[i] == i {
		i++
	}
	return fmt.Errorf("the earlier model was trained with the %s %.200s where the data has %.200s",
		what, earlier[i], names[i])
}

// matchWith compares the model's columns and classes with those that some earlier weights were trained on. The
// comparison is left out for a first or last layer that is marked in skipped.
func (m *Model) matchWith(earlier *Card, skipped []bool) (found match, err error) {
	first, last := m.Ends()
	if first >= 0 && !skipped[first] {
		found.inputs, found.offsets, err = m.matchColumns(earlier)
		if err != nil {
			return match{}, fmt.Errorf("%w; give the table the earlier columns, "+
				"or list %.100q under skip to start that layer afresh", err, moduleOf(m.Tensors[first].Name))
		}
	}
	if last >= 0 && !skipped[last] {
		found.classes, err = m.matchClasses(earlier, m.Tensors[last].Shape[0])
		if err != nil {
			return match{}, fmt.Errorf("%w; give the data the earlier classes, "+
				"or list %.100q under skip to start that layer afresh", err, moduleOf(m.Tensors[last].Name))
		}
	}
	return found, nil
}

// moduleOf returns the name of the layer that a tensor of weights belongs to.
func moduleOf(tensor string) string { return strings.TrimSuffix(tensor, ".weight") }

func (m *Model) matchColumns(earlier *Card) (places []int, offsets []float64, err error) {
	was, is := inputNames(earlier.Data.Columns), inputNames(m.Data.Columns)
	places, err = order("column", was, is)
	if err != nil {
		return nil, nil, err
	}
	if places != nil && m.initializers == nil {
		return nil, nil, reordered("column", was, is, places)
	}
	if m.initializers == nil { // an imported model takes raw or standardised values, so the offsets do not matter
		return nil, nil, nil
	}
	for i := range is {
		place := i
		if places != nil {
			place = places[i]
		}
		offsets = append(offsets, m.Data.Offset(i)-earlier.Data.Offset(place))
	}
	if !slices.ContainsFunc(offsets, func(offset float64) bool { return offset != 0 }) {
		offsets = nil
	}
	return places, offsets, nil
}

// matchClasses returns the index that each of the model's classes had in the earlier data, or nil if the order is the
// same. outputs is the length of the first axis of the last layer's weights.
func (m *Model) matchClasses(earlier *Card, outputs int) ([]int, error) {
	was, is := classNames(earlier.Data.Classes), classNames(m.Data.Classes)
	if shared := min(len(was), len(is)); m.initializers == nil && slices.Equal(was[:shared], is[:shared]) {
		return nil, nil // an ONNX model may have more outputs than the data has classes
	}
	places, err := order("class", was, is)
	if places != nil && (m.initializers == nil || outputs != len(is)*m.Data.Targets) {
		return nil, reordered("class", was, is, places)
	}
	return places, err
}

// CheckOrigin refuses an ONNX file that Assay trained on other columns, or on the same classes in another order.
func (m *Model) CheckOrigin() error {
	earlier, err := parseCard(m.Metadata(cardKey))
	if err != nil {
		return nil // Assay did not write the file, so the file says nothing about its data
	}
	was, is := inputNames(earlier.Data.Columns), inputNames(m.Data.Columns)
	places, err := order("column", was, is)
	if places != nil {
		err = reordered("column", was, is, places)
	}
	if err != nil {
		return fmt.Errorf("%w; give the table the earlier columns, in their order", err)
	}
	was, is = classNames(earlier.Data.Classes), classNames(m.Data.Classes)
	places, _ = order("class", was, is) // other classes are a new task for the last layer
	if places != nil {
		return fmt.Errorf("%w; give the classes their earlier order", reordered("class", was, is, places))
	}
	return nil
}

// fitLoaded adapts the tensors that were read from a file to this model's columns, classes and scaling, in place.
func (m *Model) fitLoaded(parts [][]float32) {
	last := len(parts) - 1
	if m.match.inputs != nil {
		permute(parts[0], m.match.inputs, 1)
	}
	if m.match.offsets != nil {
		eachWeight(parts[0], parts[1], func(w *float32, input int) float64 {
			return float64(float64(*w) * m.match.offsets[input])
		})
	}
	if m.match.classes != nil {
		permute(parts[last-1], m.match.classes, len(parts[last-1])/len(parts[last]))
		permute(parts[last], m.match.classes, 1)
	}
	m.unfold(parts)
}

// permute reorders values in place. Each entry is width values long, and within each run of len(places) entries,
// entry i becomes the former entry places[i].
func permute(values []float32, places []int, width int) {
	for run := range slices.Chunk(values, len(places)*width) {
		was := slices.Clone(run)
		for i, place := range places {
			copy(run[i*width:][:width], was[place*width:])
		}
	}
}
