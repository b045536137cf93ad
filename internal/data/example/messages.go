package example

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/chat"
)

// roles maps the speakers that datasets name to the roles that chat templates know. A message of an unknown speaker is
// an error, since an answer under another name would silently go untrained.
var roles = map[string]string{
	"system": "system", "developer": "developer", "tool": "tool", "ipython": "ipython",
	"user": "user", "human": "user",
	chat.Assistant: chat.Assistant, "gpt": chat.Assistant, "model": chat.Assistant,
}

// conversation returns the messages in a column, with the row's system prompt and tools.
func (r row) conversation(column string) (c chat.Conversation, err error) {
	c.Messages, err = r.messages(column)
	if err == nil {
		c.Messages, err = r.withSystem(c.Messages)
	}
	if err == nil {
		c.Tools, err = r.optionalList("tools", "the tools' schemas")
	}
	return c, err
}

// withSystem puts the row's column "system" before some messages, unless they start with a system prompt of their own.
func (r row) withSystem(messages []chat.Message) ([]chat.Message, error) {
	system, err := r.optionalText("system")
	if system == "" || messages[0].Role == "system" {
		return messages, err
	}
	return slices.Insert(messages, 0, chat.Say("system", system)), nil
}

// holdsMessages reports whether a column is a list of messages, as opposed to a text.
func (r row) holdsMessages(column string) bool {
	var objects []row
	return r.list(column, &objects, "") == nil && len(objects) > 0 && (objects[0].has("role") || objects[0].has("from"))
}

// messages returns the messages in a column, of which there is at least one.
func (r row) messages(column string) ([]chat.Message, error) {
	var objects []row
	if err := r.list(column, &objects, `messages such as {"role": "user", "content": "..."}`); err != nil {
		return nil, err
	} else if len(objects) == 0 {
		return nil, fmt.Errorf("%.80q has no messages", column)
	}
	messages := make([]chat.Message, len(objects))
	for i, object := range objects {
		var err error
		messages[i], err = parseMessage(object)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	return messages, nil
}

// parseMessage checks one message, and gives it the role and the content that chat templates expect. ShareGPT calls
// those two members from and value.
func parseMessage(object row) (chat.Message, error) {
	maps.DeleteFunc(object, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	roleName, contentName := "role", "content"
	if object["role"] == nil && object["from"] != nil {
		roleName, contentName = "from", "value"
	}
	var speaker string
	if json.Unmarshal(object[roleName], &speaker) != nil {
		return chat.Message{}, fmt.Errorf("%q is missing or is not text; set it to system, user, assistant or tool",
			roleName)
	}
	role := roles[strings.ToLower(strings.TrimSpace(speaker))]
	if role == "" {
		return chat.Message{}, fmt.Errorf("%q is %.40q, and must be system, user, assistant or tool", roleName, speaker)
	}
	content, err := contentText(object[contentName])
	hasCalls, callsErr := settleCalls(object)
	switch {
	case callsErr != nil:
		return chat.Message{}, callsErr
	case err != nil:
		return chat.Message{}, fmt.Errorf("%q %w", contentName, err)
	case !hasCalls && (object[contentName] == nil || role == chat.Assistant && strings.TrimSpace(content) == ""):
		return chat.Message{}, fmt.Errorf("%q is missing or empty; fill it in, or remove the message", contentName)
	}
	for _, name := range []string{"weight", "train", "loss"} { // Other trainers mask a turn by these members.
		value := string(object[name])
		if role == chat.Assistant && !slices.Contains([]string{"", "1", "1.0", "true"}, value) {
			return chat.Message{}, fmt.Errorf("the message has the %s %.20s, and every turn of the assistant is "+
				"trained on alike; put turns that are only context under prompt, and the rest under completion",
				name, value)
		}
	}
	delete(object, roleName)
	delete(object, contentName)
	object["role"], _ = json.Marshal(role) // Strings always encode.
	object["content"], _ = json.Marshal(content)
	encoded, err := json.Marshal(object)
	return chat.Message{Role: role, JSON: encoded, CallsTools: hasCalls}, err
}

// settleCalls leaves a message's tool_calls as a list that is not empty, or removes that member. It reports whether the
// message calls a tool.
func settleCalls(object row) (hasCalls bool, err error) {
	if object["function_call"] != nil {
		return false, errors.New(`chat templates do not read "function_call"; write the call under "tool_calls"`)
	}
	calls, err := object.optionalList("tool_calls", "calls")
	if calls == nil {
		delete(object, "tool_calls") // Some templates take even an empty list for a call.
		return false, err
	}
	object["tool_calls"] = calls
	return true, nil
}

// contentText returns the text of a message's content, which is a text or a list of parts that each have a text.
func contentText(content json.RawMessage) (text string, _ error) {
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct {
		Type string
		Text *string
	}
	if json.Unmarshal(content, &parts) != nil {
		return "", errors.New("must be text")
	}
	for _, part := range parts {
		if part.Type != "text" {
			return "", fmt.Errorf("has a part of the type %.40q, and only text is supported", cmp.Or(part.Type, "none"))
		} else if part.Text == nil {
			return "", errors.New(`has a part without "text"`)
		}
		text += *part.Text
	}
	return text, nil
}
