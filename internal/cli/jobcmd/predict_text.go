package jobcmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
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

// A textModel is a pretrained model that is ready to run.
type textModel struct {
	*predict.Text
	tuned *modelfolder.Tuned
	text  *example.Model
}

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
	m := textModel{tuned: tuned}
	m.text, err = example.ParseModel(source, tuned.Files)
	if err != nil {
		return usererr.Wrap(err)
	}
	m.Text = predict.NewText(tuned.Model, tuned.Weights, base.Base(), machine)
	defer m.Close()
	if tuned.Model.Config.Encoder {
		return a.classify(ctx, m, input, p.column, rows)
	} else if rows.csv || rows.topText != "" {
		return errNoRowsOfText
	}
	prompt, err := m.prompt(input, p)
	if err != nil {
		return usererr.Wrap(err)
	}
	return a.generate(ctx, m, prompt, s, p)
}

// isChat reports whether a prompt is put in the model's chat template.
func (m textModel) isChat(p prompting) bool { return m.text.Template != nil && !p.raw }

// prompt returns the tokens that the model continues.
func (m textModel) prompt(input string, p prompting) (ids []int32, err error) {
	switch {
	case m.isChat(p):
		ids, err = m.text.ChatPrompt(p.system, input)
	case p.system != "": // Training puts a row's system prompt in front of a plain prompt in the same way.
		ids, err = m.text.PlainPrompt(p.system + "\n\n" + input)
	default:
		ids, err = m.text.PlainPrompt(input)
	}
	if most := m.tuned.Model.Config.Positions; err == nil && (len(ids) >= most || len(ids) == 0) {
		return nil, fmt.Errorf("the prompt has %d tokens, and the model can continue 1 to %d", len(ids), most-1)
	}
	return ids, err
}

// generationJSON is what assay predict --json prints for a pretrained model that generates.
type generationJSON struct {
	// Text is what the model has written, without the prompt and without the token that ended it.
	Text string `json:"text"`
	// FinishReason is "stop" if the model ended its answer, and "length" if it ran out of tokens first.
	FinishReason string  `json:"finish_reason"`
	PromptIDs    []int32 `json:"prompt_ids"`
	// OutputIDs includes the token that ended the answer.
	OutputIDs       []int32 `json:"output_ids"`
	TokensPerSecond float64 `json:"tokens_per_second"`
}

// generate prints the model's continuation of a prompt, as it is written.
func (a *commands) generate(ctx context.Context, m textModel, prompt []int32, s sampling, p prompting) error {
	decoder, err := m.text.Tokenizer.NewDecoder()
	if err != nil {
		return usererr.Wrap(err)
	}
	if !m.isChat(p) { // The continuation is not the start of a text, whose first space some decoders drop.
		for _, id := range prompt {
			decoder.Add(id)
		}
		decoder.End()
	}
	result := generationJSON{FinishReason: "length", PromptIDs: prompt, OutputIDs: []int32{}}
	var writeErr error
	show := func(text string) {
		result.Text += text
		if !a.JSON && writeErr == nil {
			_, writeErr = io.WriteString(a.Stdout, text)
		}
	}
	stops, began := m.text.StopTokens(), time.Now()
	draws := predict.Sampling{Temperature: s.temperature, TopP: p.topP, Seed: s.seed}
	err = m.Generate(prompt, int(s.length), draws, func(token int32) bool {
		result.OutputIDs = append(result.OutputIDs, token)
		if slices.Contains(stops, token) {
			result.FinishReason = "stop"
			return false
		}
		show(decoder.Add(token))
		return writeErr == nil && ctx.Err() == nil
	})
	show(decoder.End())
	result.TokensPerSecond = float64(len(result.OutputIDs)) / max(time.Since(began), 1).Seconds()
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
