package jobcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/sys/spreadsheet"
	"github.com/assay/assay/internal/sys/usererr"
)

// rowFlags holds the flags of assay predict that say how rows are read, and how their predictions are printed.
type rowFlags struct {
	csv, probabilities bool
	id, topText        string
	top                int // the number of classes to rank, which check sets
	source             func(path string) ingest.Config
}

// spellingOptions lists the options for reading a table that assay predict also takes.
var spellingOptions = []string{"delimiter", "decimal", "quotes", "header", "skip_lines", "charset", "sheet"}

func (f *rowFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().
		BoolVar(&f.csv, "csv", false, "print a table for a spreadsheet, with each input's id and its prediction")
	cmd.Flags().BoolVar(&f.probabilities, "probabilities", false, "with --csv, add the probability of every class")
	cmd.Flags().StringVar(&f.id, "id", "", "the `column` that identifies each row (default: one with a name like id)")
	cmd.Flags().StringVar(&f.topText, "top", "",
		"show this `number` of the likeliest classes, or all (default 1, and 5 in JSON)")
	f.source = datacmd.SourceFlags(cmd, spellingOptions...)
}

// check parses --top, and returns an error for flags that contradict each other.
func (f *rowFlags) check(json bool) (err error) {
	switch {
	case f.csv && json:
		return usererr.Errorf("give --csv or --json, and not both")
	case f.probabilities && !f.csv:
		return usererr.Errorf("--probabilities needs --csv; without that, give --top all")
	case f.topText != "" && f.csv:
		return usererr.Errorf("--top does not apply to --csv; --probabilities adds every class")
	}
	f.top, err = predict.ParseTop(cmp.Or(f.topText, strconv.Itoa(predict.UsualTop)))
	if err != nil {
		return usererr.Errorf("--top %w", err)
	}
	return nil
}

// A prediction is a model's output for one input row.
type prediction struct {
	predict.Answer
	// allProbabilities holds the probability of every class, if --probabilities asks for them.
	allProbabilities []float32
}

// predictionNames holds the names of the columns of a CSV file of predictions.
type predictionNames struct {
	id              string
	labels, classes []string
}

// predictRows prints a model's prediction for each image, table row or array row at path.
func (a *commands) predictRows(ctx context.Context, p *predict.Predictor, path string, flags rowFlags) error {
	if flags.probabilities && (len(p.Data.Classes) == 0 || p.Data.Targets != 1) {
		return usererr.Errorf("--probabilities is only for a model that gives each row one class")
	}
	if flags.topText != "" && (len(p.Data.Classes) == 0 || p.Data.Targets != 1) {
		return usererr.Errorf("--top is only for a model that gives each row one class")
	}
	predictions, names := []prediction{}, predictionNames{classes: p.Data.Classes}
	if p.Reading != nil {
		names.labels = p.Reading.Labels
	}
	c := ingest.InputConfig{
		Path: path, Layout: &p.Data, Reading: p.Reading, Spec: flags.source(path).Spec, ID: flags.id,
		Note: a.Progress.Note,
	}
	if err := ingest.Inputs(ctx, c, func(input ingest.Input) error {
		labels, err := p.Row(input.Values)
		if err != nil {
			return fmt.Errorf("%s: %w", input.Name, err)
		}
		row := prediction{Answer: predict.NewAnswer(input.Name, input.ID.Value, labels, names.classes, flags.top)}
		if flags.probabilities {
			row.allProbabilities = labels[0].Probabilities[:len(names.classes)]
		}
		predictions, names.id = append(predictions, row), input.ID.Column
		return nil
	}); err != nil {
		return usererr.Wrap(err)
	}
	return a.reportPredictions(predictions, names, flags)
}

// reportPredictions prints one line for each prediction.
func (a *commands) reportPredictions(predictions []prediction, names predictionNames, flags rowFlags) error {
	if flags.csv {
		return a.writePredictions(predictions, names)
	}
	return a.Report(map[string]any{"predictions": predictions}, func(t *app.Table) {
		for _, row := range predictions {
			cells := []string{row.Input}
			for i, class := range row.Classes {
				cells = append(cells, fmt.Sprintf("%s\t%.1f%%", class, 100*row.Probabilities[i]))
			}
			for i := 1; flags.topText != "" && i < len(row.Chances); i++ {
				cells = append(cells, fmt.Sprintf("%s\t%.1f%%", row.Chances[i].Class, 100*row.Chances[i].Probability))
			}
			for _, v := range row.Values {
				cells = append(cells, fmt.Sprintf("%.6g", v))
			}
			t.Row("%s", strings.Join(cells, "\t"))
		}
	})
}

// writePredictions prints predictions as CSV. Each row has the input's id and its labels, as a competition asks.
func (a *commands) writePredictions(predictions []prediction, names predictionNames) error {
	a.Reported = true
	w := spreadsheet.NewWriter(a.Stdout)
	spell := func(value float32) string { return strconv.FormatFloat(float64(value), 'f', -1, 32) }
	for i, row := range predictions {
		if i == 0 {
			_ = w.Write(names.header(row)) // Flush reports a failure.
		}
		_ = w.Write(slices.Concat([]string{row.ID}, row.Classes, app.Mapped(row.Values, spell),
			app.Mapped(row.allProbabilities, spell)))
	}
	return w.Flush()
}

// header returns the first row of a CSV file of predictions like the given one.
func (n predictionNames) header(like prediction) []string {
	header, count := []string{n.id}, len(like.Classes)+len(like.Values)
	for i := range count {
		switch {
		case len(n.labels) == count:
			header = append(header, n.labels[i])
		case count == 1:
			header = append(header, "label")
		default:
			header = append(header, fmt.Sprint("label ", i+1))
		}
	}
	for i := range like.allProbabilities {
		header = append(header, "probability of "+n.classes[i])
	}
	return header
}
