// Package chat renders conversations with a model's chat template, as apply_chat_template in transformers does, and
// finds the assistant's turns in the rendered text.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// today is the date that a template gets when it asks for today's. The real date would change a dataset's hash from
// one day to the next. Llama 3's templates print this one when they have no clock.
var today = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// A Message is one turn of a conversation.
type Message struct {
	// Role is the speaker, such as system, user, assistant or tool.
	Role string
	// JSON is the whole message as an object, with its role, its content, and any other members such as tool_calls.
	JSON json.RawMessage
	// CallsTools is true if the message has tool_calls.
	CallsTools bool
}

// Say returns a message that has only a role and a text.
func Say(role, content string) Message {
	object, _ := json.Marshal(struct { // Strings always encode.
		Role    string `json:"role"`
		Content string `json:"content"`
	}{role, content})
	return Message{Role: role, JSON: object}
}

// A Conversation is a list of messages, with the tools that the assistant may call.
type Conversation struct {
	Messages []Message
	// Tools is a JSON list of the tools' schemas, or nil.
	Tools json.RawMessage
}

// A Template is a model's chat template, which is written in Jinja.
type Template struct {
	compiled   *jinja.Template
	variables  map[string]jinja.Value
	enders     []string // the tokens that may end a turn
	eos        string
	showsTools bool // whether the template looks at the variable tools
	showsCalls bool // whether the template looks at the tool_calls of messages
}

// Parse compiles a chat template. named holds the tokens that the template may refer to, by names such as bos_token
// and eos_token. special lists all of the tokenizer's special tokens.
func Parse(source string, named map[string]string, special []string) (*Template, error) {
	source, texts, err := extractTexts(source)
	if err != nil {
		return nil, fmt.Errorf("the chat template cannot be read: %w", err)
	}
	compiled, err := jinja.Compile(toJSONFilter.ReplaceAllString(source, "|"+toJSONName))
	if err != nil {
		return nil, fmt.Errorf("the chat template cannot be read: %w", err)
	}
	t := &Template{compiled: compiled, enders: special, eos: named["eos_token"], variables: map[string]jinja.Value{
		"strftime_now": jinja.NewCallable("strftime_now", formatToday),
		toJSONName:     jinja.NewCallable("tojson", toJSON),
		checkDepthName: jinja.NewCallable(checkDepthName, checkDepth),
		"tools":        jinja.None(),
		"documents":    jinja.None(),
	}}
	t.showsTools, t.showsCalls = strings.Contains(source, "tools"), strings.Contains(source, "tool_calls")
	maps.Copy(texts, named)
	for name, text := range texts {
		t.variables[name] = jinja.NewString(text)
	}
	if t.eos != "" {
		t.enders = append([]string{t.eos}, special...)
	}
	return t, nil
}

// formatToday is the function that templates know as strftime_now.
func formatToday(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 1 || !args[0].IsString() {
		return jinja.Undefined(), errors.New("strftime_now takes one format")
	}
	return jinja.NewString(strftime.Format(args[0].AsString(), today)), nil
}

// Render returns a conversation as the model reads it. With prompt, the text ends with what starts a new turn of the
// assistant.
func (t *Template) Render(c Conversation, prompt bool) (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The library panics on some values of an unexpected type.
			err = fmt.Errorf("the chat template fails on this conversation: %v", cause)
		}
	}()
	// The values are decoded for each call, since a template may change them.
	variables, messages := maps.Clone(t.variables), make([]jinja.Value, len(c.Messages))
	for i, message := range c.Messages {
		messages[i], err = decode(message.JSON)
		if err != nil {
			return "", err
		}
	}
	if c.Tools != nil {
		variables["tools"], err = decode(c.Tools)
		if err != nil {
			return "", err
		}
	}
	variables["messages"], variables["add_generation_prompt"] = jinja.NewList(messages), jinja.NewBool(prompt)
	text, err = t.compiled.RenderValues(variables)
	if errors.Is(err, errTooDeep) { // The library's own error names each of the nested calls.
		return "", errTooDeep
	} else if err != nil {
		return "", fmt.Errorf("the chat template refuses this conversation: %w", err)
	}
	return text, nil
}
