package table

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
)

// ByFile is the value of the option slots_by that makes each training file a party. In a table of one training file, it
// may also be the name of a column.
const ByFile = "file"

// findParties finds the column that the option slots_by names in each training sheet, and leaves that column out of the
// inputs. It does nothing if the option is unset, or if the files are the parties.
func (t *Table) findParties(sheets []*sheet) error {
	spec, name := t.config.Spec, t.config.Spec.GetSlotsBy()
	if name == "" || name == ByFile && (len(sheets) > 1 || sheets[0].lookUp(name) == nil) {
		return nil
	}
	for _, s := range sheets {
		found, err := s.find("slots_by", name)
		if err != nil {
			return err
		}
		label, _ := s.find("label", spec.GetLabel()) // choose reports a label that is not found
		if len(found) > 1 || slices.Contains(label, found[0]) {
			return fmt.Errorf("slots_by names %.80q, and must name one column that is not the label", name)
		} else if err := s.unreadableError(found[0]); err != nil {
			return err
		}
		t.partyColumns = append(t.partyColumns, found[0])
	}
	t.config.Spec = proto.CloneOf(spec)
	t.config.Spec.Ignore = append(t.config.Spec.Ignore, name)
	return nil
}

// PartyFiles returns the names of the training files if those are the parties, and otherwise nil.
func (t *Table) PartyFiles() (names []string) {
	if t.partyColumns == nil {
		for _, v := range t.views[dataset.Train] {
			names = append(names, v.file)
		}
	}
	return names
}

// EachWithParty is like Each for the training split, and also gives the name of each row's party. It must be the last
// pass over that split.
func (t *Table) EachWithParty(visit func(party string, row []float32) error) error {
	for i, column := range t.partyColumns {
		v := &t.views[dataset.Train][i]
		v.picks = append(slices.Clip(v.picks), column)
	}
	return t.eachKept(dataset.Train, func(p place, cells []string, row []float32) error {
		if t.partyColumns == nil {
			return visit(p.file, row)
		} else if party := cells[len(t.columns)]; party != "" {
			return visit(party, row)
		}
		return advise(fmt.Errorf("%s: %s has no value in the column %.80q, which slots_by names",
			p.file, p, t.config.Spec.GetSlotsBy()), giveAParty)
	})
}
