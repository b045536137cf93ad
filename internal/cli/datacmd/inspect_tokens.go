package datacmd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	tables "github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/tokenizer"
	"github.com/assay/assay/internal/engine/dataset"
)

// tokensJSON is what assay dataset inspect --tokenizer --json prints.
type tokensJSON struct {
	Tokenizer      string    `json:"tokenizer"`
	Commit         string    `json:"commit"`
	Forms          []string  `json:"forms"`
	Context        int       `json:"context"`
	TrainRows      int       `json:"train_rows"`
	ValidationRows int       `json:"validation_rows"`
	TestRows       int       `json:"test_rows"`
	Tokens         int64     `json:"tokens"`
	TrainedTokens  int64     `json:"trained_tokens"`
	LongestRow     int       `json:"longest_row"`
	ClassNames     []string  `json:"class_names"`
	Notes          []string  `json:"notes"`
	Rows           []rowJSON `json:"rows"`
}

// A rowJSON is one row as the model reads it. For an encoder, Labels holds only the number of the row's class.
type rowJSON struct {
	Place    string  `json:"place"`
	InputIDs []int32 `json:"input_ids"`
	Labels   []int32 `json:"labels"`

	class string
}

// inspectTokens runs assay dataset inspect --tokenizer. It encodes every row of a source for a pretrained model, and
// shows the first few.
func (a *commands) inspectTokens(ctx context.Context, c ingest.Config, model string, show int) error {
	result, t, err := a.readTokens(ctx, c, model, show)
	if err != nil {
		return BlameInput(ctx, err)
	}
	return a.Report(result, func(table *app.Table) {
		describeTokens(table, result)
		for _, row := range result.Rows {
			table.Row("\n%s, %d tokens:", visible(row.Place), len(row.InputIDs))
			if row.class != "" {
				table.Row("%s\nclass: %s", markedText(t, row.InputIDs, nil), visible(row.class))
			} else {
				table.Row("%s", markedText(t, row.InputIDs, row.Labels))
			}
		}
	})
}

// readTokens encodes a source's rows for a model, and returns their summary with the first show of them.
func (a *commands) readTokens(ctx context.Context, c ingest.Config, model string,
	show int) (result tokensJSON, _ *tokenizer.Tokenizer, err error) {
	if show < 0 {
		return result, nil, fmt.Errorf("--show is %d, and must be 0 or more", show)
	}
	files, err := hub.Open(ctx, model, HubConfig(a.App))
	if err != nil {
		return result, nil, err
	}
	m, err := example.LoadModel(ctx, files)
	if err != nil {
		return result, nil, err
	}
	encoder, err := example.NewEncoder(m, c.Spec)
	if err != nil {
		return result, nil, err
	}
	summary, rows, notes := example.NewSummary(encoder), []rowJSON{}, []string{}
	c.Progress, c.Note = a.Progress.ShowCount, func(text string) { notes = append(notes, text) }
	err = ingest.ReadRecords(ctx, c, func(split dataset.Split, r record.Record) error {
		e, kept, err := summary.Add(split, r)
		if kept && len(rows) < show {
			rows = append(rows, rowJSON{Place: r.Place, InputIDs: e.IDs, Labels: e.Labels, class: e.Class})
		}
		return err
	})
	if err == nil {
		err = summary.Check()
	}
	classes := app.OrEmpty(summary.Classes())
	for i := 0; encoder.Classifies() && i < len(rows); i++ {
		rows[i].Labels = []int32{int32(slices.Index(classes, rows[i].class))}
	}
	return tokensJSON{
		Tokenizer: model, Commit: files.Commit, Forms: summary.Forms(), Context: encoder.Context,
		TrainRows:      summary.Rows[dataset.Train],
		ValidationRows: summary.Rows[dataset.Validation],
		TestRows:       summary.Rows[dataset.Test],
		Tokens:         summary.Tokens, TrainedTokens: summary.Trained, LongestRow: summary.Longest,
		ClassNames: classes, Notes: append(notes, summary.Notes()...), Rows: rows,
	}, m.Tokenizer, err
}

// describeTokens writes the summary of a dataset's tokens.
func describeTokens(t *app.Table, r tokensJSON) {
	t.Row("tokenizer\t%s", strings.TrimSuffix(fmt.Sprintf("%s, commit %.12s", r.Tokenizer, r.Commit), ", commit "))
	t.Row("rows\t%d training, %d validation, %d test", r.TrainRows, r.ValidationRows, r.TestRows)
	t.Row("read as\t%s", strings.Join(r.Forms, "; "))
	t.Row("context\t%d tokens, and the longest row has %d", r.Context, r.LongestRow)
	if len(r.ClassNames) > 0 {
		t.Row("tokens\t%d in the training rows", r.Tokens)
		t.Row("classes\t%s", visible(tables.List(r.ClassNames)))
	} else {
		t.Row("tokens\t%d in the training rows, of which %d are trained on, as marked by ⟦ ⟧",
			r.Tokens, r.TrainedTokens)
	}
	for _, note := range r.Notes {
		t.Row("note\t%s", visible(note))
	}
}

// markedText spells tokens as text, with ⟦ and ⟧ around those that are trained on. labels may be nil.
func markedText(t *tokenizer.Tokenizer, ids, labels []int32) string {
	var text strings.Builder
	inside := false
	for i, id := range ids {
		trained := i > 0 && labels != nil && labels[i] != example.Untrained
		if trained && !inside {
			text.WriteString("⟦")
		} else if inside && !trained {
			text.WriteString("⟧")
		}
		inside = trained
		text.WriteString(t.Piece(id))
	}
	if inside {
		text.WriteString("⟧")
	}
	return visible(text.String())
}

// visible writes the control characters of a user's text as escapes, so that the text cannot command the terminal. Line
// breaks are kept.
func visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsGraphic(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}
