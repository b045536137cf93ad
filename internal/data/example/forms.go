package example

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/chat"
)

// AlpacaForm is the Form of an example that came from an Alpaca row.
const AlpacaForm = "Alpaca"

// A form is one of the layouts in which people keep a row of text.
type form struct {
	name    string
	columns []string // the columns by which a row of this form is known
	encode  func(*Encoder, row) (Example, error)
}

var (
	pairForm = form{"prompt and completion", []string{"prompt", "completion"}, (*Encoder).pair}
	textForm = form{"text", []string{"text"}, (*Encoder).text}

	// structuredForms lists every form of row except plain text. Datasets of these forms often have a text column too,
	// which repeats the other columns in some other model's format.
	structuredForms = []form{
		{"messages", []string{"messages"}, func(e *Encoder, r row) (Example, error) { return e.chat(r, "messages") }},
		{"ShareGPT", []string{"conversations"}, func(e *Encoder, r row) (Example, error) {
			return e.chat(r, "conversations")
		}},
		pairForm,
		{AlpacaForm, []string{"instruction", "output"}, (*Encoder).alpaca},
		{"input_ids", []string{"input_ids"}, (*Encoder).ready},
	}
)

// formOf returns the form that the options name, or else the form that a row's columns show.
func (e *Encoder) formOf(r row) (form, error) {
	if e.spec.Prompt != nil || e.spec.Completion != nil {
		return pairForm, nil
	} else if e.spec.Text != nil {
		return textForm, nil
	}
	var fitting, partial []form
	for _, f := range structuredForms {
		if !slices.ContainsFunc(f.columns, func(column string) bool { return !r.has(column) }) {
			fitting = append(fitting, f)
		} else if slices.ContainsFunc(f.columns, r.has) {
			partial = append(partial, f)
		}
	}
	switch {
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) > 1:
		return form{}, fmt.Errorf("the row has both %q and %q; list the column that is not wanted under ignore",
			fitting[0].columns[0], fitting[1].columns[0])
	case len(partial) > 0: // Reading the text column instead would silently train this row in another format.
		return form{}, fmt.Errorf("the row needs values for %s, and has %s; fill it in, "+
			"or name the columns with prompt and completion, or with text",
			strings.Join(partial[0].columns, " and "), r.columns())
	case r.has("text"):
		return textForm, nil
	case r.has("role") && r.has("content"), r.has("from") && r.has("value"):
		return form{}, errors.New(`the row is a single message, or a bare list of them; write each chat as one row, ` +
			`as in {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}`)
	}
	return form{}, fmt.Errorf("the row has %s, and needs messages, conversations, prompt and completion, instruction "+
		"and output, text, or input_ids; name other columns with prompt and completion, or with text; "+
		"set skip_lines if a title stands above a table's header", r.columns())
}

// text encodes a plain text, all of which is trained on.
func (e *Encoder) text(r row) (Example, error) {
	text, err := r.text(cmp.Or(e.spec.GetText(), "text"), "text")
	if err != nil {
		return Example{}, err
	}
	return e.plain("", text)
}

// chat encodes the conversation in a column.
func (e *Encoder) chat(r row, column string) (Example, error) {
	c, err := r.conversation(column)
	if err != nil {
		return Example{}, err
	}
	return e.chatted(c, 0)
}

// pair encodes a prompt and its completion, which are either two texts or two lists of messages.
func (e *Encoder) pair(r row) (Example, error) {
	promptColumn := cmp.Or(e.spec.GetPrompt(), "prompt")
	completionColumn := cmp.Or(e.spec.GetCompletion(), "completion")
	if r.holdsMessages(promptColumn) {
		c, promptErr := r.conversation(promptColumn)
		answer, completionErr := r.messages(completionColumn)
		if err := cmp.Or(promptErr, completionErr); err != nil {
			return Example{}, err
		}
		first := len(c.Messages)
		c.Messages = append(c.Messages, answer...)
		return e.chatted(c, first)
	}
	prompt, promptErr := r.text(promptColumn, "prompt")
	completion, completionErr := r.text(completionColumn, "completion")
	if err := cmp.Or(promptErr, completionErr); err != nil {
		return Example{}, err
	} else if r.holdsMessages(completionColumn) {
		return Example{}, fmt.Errorf("%.80q is a list of messages, so %.80q must be one too",
			completionColumn, promptColumn)
	}
	return e.exchange(r, prompt, completion)
}

// exchange encodes a question and its answer, after the row's system prompt if it has one. They become a chat if a
// template is in use.
func (e *Encoder) exchange(r row, question, answer string) (Example, error) {
	if !e.UsesTemplate() {
		system, err := r.optionalText("system")
		if err != nil {
			return Example{}, err
		} else if system != "" {
			question = system + "\n\n" + question
		}
		return e.plain(question, answer)
	}
	for _, token := range e.special {
		if e.spec.ChatTemplate == nil && (strings.Contains(question, token) || strings.Contains(answer, token)) {
			return Example{}, fmt.Errorf("the row holds the special token %s, so it may be formatted already; "+
				"set chat_template to false if it is, or to true to apply the model's template anyway", token)
		}
	}
	messages, err := r.withSystem([]chat.Message{chat.Say("user", question), chat.Say(chat.Assistant, answer)})
	if err != nil {
		return Example{}, err
	}
	return e.chatted(chat.Conversation{Messages: messages}, 0)
}

// alpaca encodes an instruction, its optional input, and its output. A model without a chat template gets each part
// under a heading.
func (e *Encoder) alpaca(r row) (Example, error) {
	instruction, instructionErr := r.text("instruction", "")
	input, inputErr := r.optionalText("input")
	output, outputErr := r.text("output", "")
	if err := cmp.Or(instructionErr, inputErr, outputErr); err != nil {
		return Example{}, err
	} else if history := r.get("history"); history != nil && string(history) != "[]" {
		return Example{}, errors.New(`the row has a "history" of earlier turns; write the whole chat as messages, ` +
			"or list history under ignore")
	}
	if e.UsesTemplate() {
		if input != "" {
			instruction += "\n\n" + input
		}
		return e.exchange(r, instruction, output)
	}
	prompt := "### Instruction:\n" + instruction + "\n\n"
	if input != "" {
		prompt += "### Input:\n" + input + "\n\n"
	}
	return e.exchange(r, prompt+"### Response:\n", output)
}

// ready checks a row that is already tokenized. Without labels or one of TRL's masks, every token is trained on.
// Tokens whose attention_mask is 0 are padding, and are removed.
func (e *Encoder) ready(r row) (Example, error) {
	var ids, labels, mask, completionMask, assistantMask []int32
	for _, list := range []struct {
		column string
		into   *[]int32
	}{
		{"input_ids", &ids}, {"labels", &labels}, {"attention_mask", &mask},
		{"completion_mask", &completionMask}, {"assistant_masks", &assistantMask},
	} {
		if !r.has(list.column) {
			continue
		}
		var values []*int32 // A null among the numbers must not be read as the token 0.
		if err := r.list(list.column, &values, "whole numbers"); err != nil {
			return Example{}, err
		} else if slices.Contains(values, nil) {
			return Example{}, fmt.Errorf("%s holds a null", list.column)
		} else if list.into != &ids && len(values) != len(ids) {
			return Example{}, fmt.Errorf("%s has %d values, and input_ids has %d; they must line up",
				list.column, len(values), len(ids))
		}
		for _, value := range values {
			*list.into = append(*list.into, *value)
		}
	}
	if labels == nil {
		labels = slices.Clone(ids)
	}
	var example Example
	size := e.model.Tokenizer.Size()
	for i, id := range ids {
		for _, value := range []int32{id, labels[i]} {
			if (value < 0 || int(value) >= size) && (value == id || value != Untrained) {
				return Example{}, fmt.Errorf("in input_ids or labels, place %d holds the token %d, "+
					"and the tokenizer's ids go from 0 to %d; only a label may also be %d",
					i+1, value, size-1, Untrained)
			}
		}
		if completionMask != nil && completionMask[i] == 0 || assistantMask != nil && assistantMask[i] == 0 {
			labels[i] = Untrained
		}
		if mask == nil || mask[i] != 0 {
			example.IDs, example.Labels = append(example.IDs, id), append(example.Labels, labels[i])
		}
	}
	return example, nil
}
