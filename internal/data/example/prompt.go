package example

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/assay/assay/internal/data/chat"
)

// AlpacaTemplate returns a chat template that writes a question as an Alpaca row is written for a model that has no
// template. A model that was tuned on such rows is saved with it, so that it is asked in the way that it was taught.
func (m *Model) AlpacaTemplate() string {
	prefix := ""
	for _, id := range m.Tokenizer.Prefix {
		prefix += m.Tokenizer.Token(id)
	}
	return prefix + `{% for message in messages %}` +
		`{% if message['role'] == 'system' %}{{ message['content'] + '\n\n' }}` +
		`{% elif message['role'] == 'user' %}` +
		`{{ '### Instruction:\n' + message['content'] + '\n\n### Response:\n' }}` +
		`{% else %}{{ message['content'] + eos_token }}{% endif %}{% endfor %}`
}

// ChatPrompt returns the tokens that ask the model for the next message of a chat. They are the tokens that come before
// that message in a training row of the same chat.
func (m *Model) ChatPrompt(messages []chat.Message) ([]int32, error) {
	if m.Template == nil {
		return nil, errors.New("the model has no chat template")
	}
	text, err := m.Template.Render(chat.Conversation{Messages: messages}, true)
	if err != nil {
		return nil, err
	}
	return m.Tokenizer.Encode(text) // The template writes the BOS itself if the model wants one.
}

// PlainPrompt returns the tokens of a text that the model is to continue. They start with the tokenizer's prefix,
// exactly once.
func (m *Model) PlainPrompt(text string) ([]int32, error) {
	ids, err := m.Tokenizer.Encode(text)
	if prefix := m.Tokenizer.Prefix; commonPrefix(ids, prefix) < len(prefix) {
		ids = slices.Concat(prefix, ids)
	}
	return ids, err
}

// ClassifierInput returns the tokens that an encoder reads for a text, and the number of the text's tokens that did not
// fit in context. A long text is cut inside the tokenizer's prefix and suffix.
func (m *Model) ClassifierInput(text string, context int) (ids []int32, cut int, err error) {
	t := m.Tokenizer
	ids, err = t.Encode(text)
	kept := max(min(len(ids), context-len(t.Prefix)-len(t.Suffix)), 0)
	return slices.Concat(t.Prefix, ids[:kept], t.Suffix), len(ids) - kept, err
}

// StopTokens returns the tokens that end the model's answer, without repeats. They are the end token, those that the
// model's configuration names, and the token with which the chat template ends a turn of the assistant.
func (m *Model) StopTokens() (stops []int32) {
	named, _ := m.Tokenizer.Encode(m.EOS) // ParseModel has encoded it already.
	for _, id := range slices.Concat(m.configuredStops, named, m.turnEnder()) {
		if id >= 0 && !slices.Contains(stops, id) {
			stops = append(stops, id)
		}
	}
	return stops
}

// turnEnder returns the token that ends a turn of the assistant in the chat template, or nothing if there is none.
func (m *Model) turnEnder() []int32 {
	if m.Template == nil {
		return nil
	}
	sample := chat.Conversation{Messages: []chat.Message{chat.Say("user", "Hello"), chat.Say(chat.Assistant, "Hi")}}
	text, turns, err := m.Template.Mark(sample, 0, func(string) bool { return false })
	if err != nil || len(turns) == 0 {
		return nil
	}
	ids, _ := m.Tokenizer.Encode(text[:turns[0].End]) // A text that fails gives no tokens.
	return ids[max(len(ids)-1, 0):]
}

// tokenIDs decodes a member such as eos_token_id, which is an id or a list of ids. Any other value gives no ids.
func tokenIDs(member json.RawMessage) (ids []int32) {
	var one *int32
	if json.Unmarshal(member, &one) == nil && one != nil {
		return []int32{*one}
	}
	if json.Unmarshal(member, &ids) != nil {
		return nil
	}
	return ids
}
