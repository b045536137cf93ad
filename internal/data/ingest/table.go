package ingest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// columnOptions lists the options that apply to a table in any format.
const columnOptions = "label label_kind missing ignore categorical numeric spellings center unseen_classes join " +
	"slots_by "

// tableOptions returns the options that apply to the format of any of a table's files, separated by spaces. It also
// returns what messages call the first file.
func tableOptions(files []unpack.File, spec *assayv1.DatasetSpec) (options, noun string) {
	seen := map[table.Format]bool{}
	for _, f := range files {
		head, _ := f.Head() // If this fails, opening the file reports the same error.
		if stored := table.FormatOf(f, head, spec.GetCharset()); !seen[stored] {
			seen[stored], options, noun = true, options+stored.Options()+" ", cmp.Or(noun, stored.String())
		}
	}
	return options, noun
}

func (r *reading) openTable(files []unpack.File) (*source, error) {
	splits, err := r.bySplit(files)
	options, noun := tableOptions(files, r.Spec)
	stored := format{noun: noun, options: columnOptions + options}
	if err := cmp.Or(err, stored.checkOptions(r.Spec)); err != nil {
		return nil, err
	}
	r.noteParts(splits)
	t, err := table.Open(splits, table.Config{Spec: r.Spec, GuessLabel: r.GuessLabel, Note: r.note, Step: r.step})
	if err != nil {
		return nil, err
	} else if t.UnlabelledTest {
		r.noteUnlabelled(listFiles(splits[dataset.Test]))
	}
	if r.Summary != nil {
		if r.Summary.Summary, err = t.Summarize(r.ShownRows); err != nil {
			return nil, err
		}
	}
	src := &source{layout: t.Layout}
	// The mean and deviation are placeholders. measure sets them once the training rows are known.
	src.layout.Mean = make([]float32, t.Layout.Inputs())
	src.layout.Deviation = slices.Repeat([]float32{1}, t.Layout.Inputs())
	for split, rows := range t.Rows {
		if t.Cut[split] {
			r.noteCut(dataset.Split(split))
		}
		if rows > 0 {
			src.splits[split] = rowStream{rows, func(emit func([]byte) error) error {
				return t.Each(dataset.Split(split), func(row []float32) error { return emit(codec.Bytes(row)) })
			}}
		} else if len(splits[split]) > 0 && (split != int(dataset.Test) || !t.UnlabelledTest) {
			return nil, fmt.Errorf("%s has no rows", splits[split][0].Name)
		}
	}
	if r.Spec.SlotsBy != nil {
		src.parties = newParties(t.PartyFiles())
		src.splits[dataset.Train].each = func(emit func([]byte) error) error {
			return t.EachWithParty(func(party string, row []float32) error {
				return cmp.Or(src.parties.add(party), emit(codec.Bytes(row)))
			})
		}
	}
	return src, nil
}
