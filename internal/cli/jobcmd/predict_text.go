package jobcmd

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/textmodel"
	"github.com/assay/assay/internal/sys/usererr"
)

// prompting holds the flags of assay predict that only a pretrained model takes.
type prompting struct {
	base, system, column string
	raw                  bool
	topP                 float64
}

// promptingFlags lists the names of the flags in prompting.
var promptingFlags = []string{"base", "system", "text", "raw", "top-p"}

// predictText runs the pretrained model or the adapter at source on one text.
func (a *commands) predictText(ctx context.Context, machine training.Machine, source, input string, s sampling,
	p prompting, rows rowFlags,
) error {
	if !slices.Contains(a.Typed, "temperature") {
		s.temperature = 0
	}
	if err := s.check(input); err != nil {
		return err
	} else if !(p.topP > 0 && p.topP <= 1) {
		return usererr.Errorf("--top-p is %g, and must be above 0 and at most 1", p.topP)
	}
	tuned, base, err := modelfolder.Load(ctx, source, p.base, datacmd.HubConfig(a.App))
	if err != nil {
		return datacmd.BlameInput(ctx, err)
	}
	defer base.Close()
	a.Progress.Clear()
	m, err := textmodel.New(source, tuned, base.Base(), machine)
	if err != nil {
		return usererr.Wrap(err)
	}
	defer m.Close()
	if tuned.Model.Config.Encoder {
		return a.classify(ctx, m, input, p.column, rows)
	} else if rows.csv || rows.topText != "" {
		return errNoRowsOfText
	}
	prompt, err := m.Prompt(textmodel.Question(p.system, input), p.raw)
	if err != nil {
		return usererr.Wrap(err)
	}
	return a.generate(ctx, m, prompt, s, p)
}

// generate prints the model's continuation of a prompt, as it is written.
func (a *commands) generate(ctx context.Context, m *textmodel.Model, prompt textmodel.Prompt, s sampling, p prompting,
) error {
	var writeErr error
	show := func(text string) (more bool) {
		if !a.JSON && writeErr == nil {
			_, writeErr = io.WriteString(a.Stdout, text)
		}
		return writeErr == nil && ctx.Err() == nil
	}
	draws := predict.Sampling{Temperature: s.temperature, TopP: p.topP, Seed: s.seed}
	result, err := m.Generate(prompt, int(s.length), draws, show)
	if a.JSON {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		return a.Report(result, nil)
	}
	a.Reported = true
	show("\n")
	if err := cmp.Or(err, writeErr, ctx.Err()); err != nil {
		return err
	}
	if result.FinishReason == "length" {
		a.Progress.Note("the answer is cut off after %d tokens, by --length or by the most that the model reads",
			len(result.OutputIDs))
	}
	return nil
}
