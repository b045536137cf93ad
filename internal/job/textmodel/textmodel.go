// Package textmodel runs a pretrained model on text, for assay predict and the HTTP API. It joins the model's
// arithmetic, which knows only tokens, to its tokenizer and chat template.
package textmodel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/internal/data/chat"
	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/sys/usererr"
)

// A Model is a pretrained model that is ready to run. It is not safe for concurrent use, and must be closed after use.
type Model struct {
	*modelfolder.Tuned
	// MostTokens is the most tokens of a prompt and its answer together. It may be lowered.
	MostTokens int

	text   *example.Model
	tokens *predict.Text
}

// New makes a model ready to run on a machine. name stands for the model in errors.
func New(name string, tuned *modelfolder.Tuned, base *graph.Base, machine training.Machine) (*Model, error) {
	text, err := example.ParseModel(name, tuned.Files)
	if err != nil {
		return nil, err
	}
	tokens := predict.NewText(tuned.Model, tuned.Weights, base, machine)
	return &Model{Tuned: tuned, MostTokens: tuned.Model.Config.Positions, text: text, tokens: tokens}, nil
}

// Close frees the model's device memory.
func (m *Model) Close() { m.tokens.Close() }

// A Message is one turn of a chat. Its role is system, user or assistant.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Question returns the messages of a chat that has one question, after a system prompt unless that is empty.
func Question(system, question string) []Message {
	if system == "" {
		return []Message{{"user", question}}
	}
	return []Message{{"system", system}, {"user", question}}
}

// A Prompt is the tokens that a model continues.
type Prompt struct {
	IDs []int32
	// IsChat is set if the tokens were written with the model's chat template.
	IsChat bool
}

// Prompt returns the prompt that asks for the next message of a chat. If raw is set, or if the model has no chat
// template, the messages must be those of a Question, and are taken as a plain text.
func (m *Model) Prompt(messages []Message, raw bool) (p Prompt, err error) {
	p.IsChat = m.text.Template != nil && !raw
	switch {
	case p.IsChat:
		var turns []chat.Message
		for _, message := range messages {
			turns = append(turns, chat.Say(message.Role, message.Content))
		}
		p.IDs, err = m.text.ChatPrompt(turns)
	case len(messages) == 1:
		p.IDs, err = m.text.PlainPrompt(messages[0].Content)
	case len(messages) == 2 && messages[0].Role == "system":
		// Training puts a row's system prompt in front of a plain prompt in the same way.
		p.IDs, err = m.text.PlainPrompt(messages[0].Content + "\n\n" + messages[1].Content)
	default:
		err = errors.New("the model has no chat template, so it takes one question at a time")
	}
	if err == nil && (len(p.IDs) >= m.MostTokens || len(p.IDs) == 0) {
		err = fmt.Errorf("the prompt has %d tokens, and the model can continue 1 to %d", len(p.IDs), m.MostTokens-1)
	}
	return p, err
}

// A Generation is a model's answer, as assay predict --json and the HTTP API give it.
type Generation struct {
	// Text is what the model has written, without the prompt and without the token that ended it.
	Text string `json:"text"`
	// FinishReason is "stop" if the model ended its answer, and "length" if it ran out of tokens first.
	FinishReason string  `json:"finish_reason"`
	PromptIDs    []int32 `json:"prompt_ids"`
	// OutputIDs includes the token that ended the answer.
	OutputIDs       []int32 `json:"output_ids"`
	TokensPerSecond float64 `json:"tokens_per_second"`
}

// Generate continues a prompt by at most length tokens. It passes the text to show as it is written, in pieces that may
// be empty, and stops early if show returns false.
func (m *Model) Generate(p Prompt, length int, draws predict.Sampling, show func(piece string) (more bool),
) (Generation, error) {
	result := Generation{FinishReason: "length", PromptIDs: p.IDs, OutputIDs: []int32{}}
	decoder, err := m.text.Tokenizer.NewDecoder()
	if err != nil {
		return result, usererr.Wrap(err)
	}
	if !p.IsChat { // The continuation is not the start of a text, whose first space some decoders drop.
		for _, id := range p.IDs {
			decoder.Add(id)
		}
		decoder.End()
	}
	add := func(piece string) bool {
		result.Text += piece
		return show(piece)
	}
	stops, began := m.text.StopTokens(), time.Now()
	// The last token is drawn and never read, so it needs no position.
	err = m.tokens.Generate(p.IDs, min(length, m.MostTokens-len(p.IDs)+1), draws, func(token int32) bool {
		result.OutputIDs = append(result.OutputIDs, token)
		if slices.Contains(stops, token) {
			result.FinishReason = "stop"
			return false
		}
		return add(decoder.Add(token))
	})
	add(decoder.End())
	result.TokensPerSecond = float64(len(result.OutputIDs)) / max(time.Since(began), 1).Seconds()
	return result, err
}

// Context returns the most tokens that a classifier reads.
func (m *Model) Context() int { return min(cmp.Or(m.text.Positions, m.MostTokens), m.MostTokens) }

// Classify returns an encoder's prediction for a text, and the number of the text's tokens that did not fit in the
// model's context.
func (m *Model) Classify(text string) (_ predict.Label, cut int, _ error) {
	ids, cut, err := m.text.ClassifierInput(text, m.Context())
	if err != nil {
		return predict.Label{}, 0, usererr.Wrap(err)
	}
	probabilities, err := m.tokens.Classify(ids)
	if err != nil {
		return predict.Label{}, 0, err
	}
	best := max(slices.Index(probabilities, slices.Max(probabilities)), 0)
	label := predict.Label{Class: m.Classes[best], Value: probabilities[best], Probabilities: probabilities}
	return label, cut, nil
}
