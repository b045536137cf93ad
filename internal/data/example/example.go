// Package example turns the rows of a dataset into the tokens that a pretrained model reads, and marks the tokens that
// it is trained on.
//
// A row may be a chat, a prompt with its completion, a plain text, or ready token ids. Whatever its form, the token
// that ends an answer is trained on, and no text gets its first token (BOS) twice.
package example

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/chat"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/data/ingest/table"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Untrained is the label of a token that the model is not trained on. It is the value that transformers uses.
const Untrained = -100

// defaultContext is the most tokens in a row, unless the job or the model says otherwise.
const defaultContext = 1024

// An Example is one row of a dataset as a model reads it.
type Example struct {
	// IDs holds the row's tokens, cut to the context.
	IDs []int32
	// Labels holds for each token either the id that the model must predict in that place, or Untrained. It is nil for
	// an encoder.
	Labels []int32
	// Class is the name of the row's class, for an encoder.
	Class string
	// Cut is the number of tokens that did not fit in the context.
	Cut int
	// Fused is true if the prompt's last tokens differ from those that the prompt has without its completion.
	Fused bool
	// Form names the layout of the row, such as "messages" or "Alpaca".
	Form string
}

// Trained returns the number of tokens that the model learns to predict. The first token never counts, since nothing
// comes before it.
func (e Example) Trained() (n int) {
	for i, label := range e.Labels {
		if i > 0 && label != Untrained {
			n++
		}
	}
	return n
}

// An Encoder turns rows into examples for one model. It is not safe for concurrent use.
type Encoder struct {
	// Context is the most tokens that an example has.
	Context int

	model   *Model
	spec    *assayv1.DatasetSpec
	special []string // the tokenizer's special tokens
}

// NewEncoder returns an Encoder that reads rows by the options in spec. It refuses options that do not fit the model.
func NewEncoder(m *Model, spec *assayv1.DatasetSpec) (*Encoder, error) {
	positions := cmp.Or(m.Positions, int(spec.GetContext()), defaultContext)
	e := &Encoder{
		Context: cmp.Or(int(spec.GetContext()), min(positions, defaultContext)),
		model:   m, spec: spec, special: m.Tokenizer.SpecialTokens(),
	}
	least := max(len(m.Tokenizer.Prefix)+len(m.Tokenizer.Suffix)+1, 2)
	forGenerating := spec.Prompt != nil || spec.Completion != nil || spec.TrainOn != nil || spec.ChatTemplate != nil
	switch {
	case e.Context > positions || e.Context < least:
		return nil, fmt.Errorf("context is %d, and the model reads %d to %d tokens", e.Context, least, positions)
	case e.Classifies() && forGenerating:
		return nil, errors.New("the model is an encoder, which classifies text and generates none; " +
			"set text and label, and remove prompt, completion, train_on and chat_template")
	case !e.Classifies() && (spec.Label != nil || spec.LabelKind != nil):
		return nil, errors.New("label and label_kind are for an encoder such as BERT, and this model generates text; " +
			"name the columns with prompt and completion instead")
	case spec.GetLabelKind() == "real":
		return nil, errors.New("label_kind is real, and an encoder is trained only on classes")
	case !e.Classifies() && spec.Text != nil && (spec.Prompt != nil || spec.Completion != nil):
		return nil, errors.New("text cannot stand beside prompt or completion; keep one")
	case spec.GetChatTemplate() && m.Template == nil:
		return nil, errors.New("chat_template is true, and the model has no chat template")
	}
	return e, nil
}

// Classifies reports whether the model is an encoder, whose examples have classes in place of labels.
func (e *Encoder) Classifies() bool { return e.model.EOS == "" }

// Encode turns one row into an example. An error names the row's place. The example has no trained token if all of
// them lie beyond the context, and the caller must then leave it out and tell the user.
func (e *Encoder) Encode(r record.Record) (Example, error) {
	example, err := e.encode(newRow(r.Fields, e.spec.GetIgnore()))
	if err != nil {
		return Example{}, fmt.Errorf("%s: %w", r.Place, err)
	}
	return example, nil
}

func (e *Encoder) encode(r row) (Example, error) {
	if e.Classifies() {
		return e.classified(r)
	}
	f, err := e.formOf(r)
	if err != nil {
		return Example{}, err
	}
	example, err := f.encode(e, r)
	if err != nil {
		return Example{}, err
	}
	if e.spec.GetTrainOn() == "all" {
		example.Labels = slices.Clone(example.IDs)
	}
	if example.Trained() == 0 {
		return Example{}, errors.New("the row has nothing to train on, such as a message of the assistant; " +
			"mend it, or remove it")
	}
	kept := min(len(example.IDs), e.Context)
	example.Form, example.Cut = f.name, len(example.IDs)-kept
	example.IDs, example.Labels = example.IDs[:kept], example.Labels[:kept]
	return example, nil
}

// classified encodes a text and its class for an encoder. A long text is cut inside its special tokens.
func (e *Encoder) classified(r row) (Example, error) {
	text, err := r.text(cmp.Or(e.spec.GetText(), "text"), "text")
	if err != nil {
		return Example{}, err
	}
	class, err := r.text(cmp.Or(e.spec.GetLabel(), "label"), "label")
	if err != nil {
		return Example{}, err
	}
	class = table.Tidy(class) // Classes that look alike are one class.
	if whole := strings.TrimSuffix(class, ".0"); strings.Trim(whole, "-0123456789") == "" {
		class = whole // pandas writes the class 1 as 1.0 in a column that has gaps.
	}
	ids, cut, err := e.model.ClassifierInput(text, e.Context)
	return Example{IDs: ids, Class: class, Cut: cut, Form: "text and label"}, err
}

// plain encodes a prompt and its completion without a chat template. It ends the completion with the end token, and
// starts the prompt with the tokenizer's own prefix, unless the row has them already.
func (e *Encoder) plain(prompt, completion string) (Example, error) {
	if strings.HasSuffix(strings.TrimSpace(completion), e.model.EOS) {
		completion = completion[:strings.LastIndex(completion, e.model.EOS)]
	}
	text := prompt + completion + e.model.EOS
	example, err := e.tokenize(text, []chat.Span{{Start: len(prompt), End: len(text)}})
	alone, _ := e.model.Tokenizer.Encode(prompt) // tokenize has reported any failure.
	example.Fused = commonPrefix(example.IDs, alone) < len(alone)
	if prefix := e.model.Tokenizer.Prefix; commonPrefix(example.IDs, prefix) < len(prefix) {
		example.IDs = slices.Concat(prefix, example.IDs)
		example.Labels = slices.Concat(slices.Repeat([]int32{Untrained}, len(prefix)), example.Labels)
	}
	return example, err
}

// chatted encodes a conversation, and trains on the assistant's turns from the message with the index first on. The
// template writes the BOS itself if the model wants one, so none is added.
func (e *Encoder) chatted(c chat.Conversation, first int) (Example, error) {
	if !e.UsesTemplate() {
		return Example{}, errors.New("the row is a chat, and no chat template is in use; choose a model that has " +
			"one, such as an Instruct model, and leave chat_template unset")
	}
	text, turns, err := e.model.Template.Mark(c, first, func(start string) bool {
		ids, err := e.model.Tokenizer.Encode(start)
		return err == nil && len(ids) > e.Context
	})
	if err != nil {
		return Example{}, err
	}
	return e.tokenize(text, turns)
}

// UsesTemplate reports whether chats, prompts and completions are written in the model's chat template.
func (e *Encoder) UsesTemplate() bool {
	return e.model.Template != nil && (e.spec.ChatTemplate == nil || e.spec.GetChatTemplate())
}

// tokenize encodes a text as a whole, and trains on the tokens of the given spans. Each span ends with a special token.
// A token that reaches from before a span into it is trained on, since the model must write that token.
func (e *Encoder) tokenize(text string, spans []chat.Span) (Example, error) {
	t := e.model.Tokenizer
	ids, err := t.Encode(text)
	if err != nil {
		return Example{}, err
	}
	labels := slices.Repeat([]int32{Untrained}, len(ids))
	for _, span := range spans {
		before, beforeErr := t.Encode(text[:span.Start])
		through, throughErr := t.Encode(text[:span.End])
		if err := errors.Join(beforeErr, throughErr); err != nil {
			return Example{}, err
		}
		start, end := commonPrefix(ids, before), commonPrefix(ids, through)
		// The text before the span may have other tokens when the span follows it. Those tokens are not trained on.
		rest := ""
		for _, id := range before[start:] {
			rest += t.Piece(id)
		}
		for start < end && rest != "" && strings.HasPrefix(rest, t.Piece(ids[start])) {
			rest, start = rest[len(t.Piece(ids[start])):], start+1
		}
		copy(labels[start:], ids[start:max(start, end)])
	}
	return Example{IDs: ids, Labels: labels}, nil
}

// commonPrefix returns the number of tokens with which both lists start.
func commonPrefix(a, b []int32) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
