package dataset

import (
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
)

// Prompts names the form in which the prompts of a dataset's examples were written.
type Prompts string

// These are the forms of prompts.
const (
	ChatPrompts   Prompts = "chat"   // in the model's chat template
	AlpacaPrompts Prompts = "alpaca" // under Alpaca's headings
	PlainPrompts  Prompts = "plain"  // as the rows have them
)

// Tokenized says how text became the tokens of a dataset. It moves no bit of a model. It lets a job refuse data that
// was made for another model, and save its model with the chat template that it was trained with.
type Tokenized struct {
	// Tokenizer is the hash of tokenizer.json.
	Tokenizer blob.Hash `json:"tokenizer"`
	Prompts   Prompts   `json:"prompts"`
	// Template is the hash of the chat template, if Prompts is ChatPrompts.
	Template blob.Hash `json:"template,omitzero"`
}

func (m *Manifest) validateTokenized() error {
	if t := m.Tokenized; t != nil {
		if m.Storage != Tokens || !slices.Contains([]Prompts{ChatPrompts, AlpacaPrompts, PlainPrompts}, t.Prompts) {
			return errors.New("only a dataset of tokens may name a tokenizer, and with a known form of prompts")
		}
	}
	return nil
}
