package jobcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/textmodel"
)

// classify prints the class that an encoder finds likeliest for a text. If input names a file, classify does so for the
// text in the given column of each row.
func (a *commands) classify(ctx context.Context, m *textmodel.Model, input, column string, flags rowFlags) error {
	if info, err := os.Stat(input); err == nil && info.Mode().IsRegular() || record.IsFileName(input) {
		return a.classifyFile(ctx, m, input, column, flags)
	}
	row, cut, err := classifyText(m, input, input, flags.top)
	if err != nil {
		return err
	} else if cut > 0 {
		a.Progress.Note("the model reads %d tokens, so the last %d of the text are left out", m.Context(), cut)
	}
	if flags.csv {
		return a.writePredictions([]prediction{row.withID(input, flags)}, predictionNames{"text", nil, m.Classes})
	}
	return a.Report(map[string]any{"predictions": []prediction{row}}, func(t *app.Table) {
		for i, c := range row.Chances {
			if i == 0 || flags.topText != "" {
				t.Row("%s\t%.1f%%", c.Class, 100*c.Probability)
			}
		}
	})
}

// classifyFile prints the class of each row of a file. It reads the whole file first, so that a bad row is found before
// any time is spent on the others.
func (a *commands) classifyFile(ctx context.Context, m *textmodel.Model, path, column string, flags rowFlags) error {
	var places, texts, ids []string
	names := predictionNames{id: "row", classes: m.Classes}
	if err := ingest.ReadRecords(ctx, flags.source(path), func(_ dataset.Split, r record.Record) error {
		if idColumn := cmp.Or(flags.id, r.IDColumn()); len(ids) == 0 && idColumn != "" {
			names.id, flags.id = idColumn, idColumn
		}
		id, hasID := r.Spell(flags.id)
		if flags.id == "" {
			id = strconv.Itoa(len(ids) + 1)
		} else if !hasID && flags.csv {
			return fmt.Errorf("%s has no id in column %q; set --id to a column that every row has", r.Place, flags.id)
		}
		ids = append(ids, id)
		text, err := example.TextIn(r, column)
		places, texts = append(places, r.Place), append(texts, text)
		return err
	}); err != nil {
		return datacmd.BlameInput(ctx, err)
	}
	predictions, cutRows := make([]prediction, len(texts)), 0
	for i, text := range texts {
		a.Progress.ShowCount("rows classified", int64(i), int64(len(texts)))
		row, cut, err := classifyText(m, places[i], text, flags.top)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		predictions[i], cutRows = row.withID(ids[i], flags), cutRows+min(cut, 1)
	}
	a.Progress.Clear()
	if cutRows > 0 {
		a.Progress.Note("rows cut to the %d tokens that the model reads: %d", m.Context(), cutRows)
	}
	return a.reportPredictions(predictions, names, flags)
}

// withID returns a classifier's prediction with an id, and without the probabilities that the flags do not ask for.
func (p prediction) withID(id string, flags rowFlags) prediction {
	p.ID = id
	if !flags.probabilities {
		p.allProbabilities = nil
	}
	return p
}

// classifyText returns an encoder's prediction for a text, under the given name, and the number of the text's tokens
// that did not fit in the model's context.
func classifyText(m *textmodel.Model, name, text string, top int) (_ prediction, cut int, _ error) {
	label, cut, err := m.Classify(text)
	if err != nil {
		return prediction{}, 0, err
	}
	answer := predict.NewAnswer(name, "", []predict.Label{label}, m.Classes, top)
	return prediction{answer, label.Probabilities}, cut, nil
}
