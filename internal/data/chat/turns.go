package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Assistant is the role of the model's own messages.
const Assistant = "assistant"

// placeholder stands in for a message's content while its place is looked for. Its first and last characters are from
// Unicode's private use area, so that no real content starts or ends like it.
const placeholder = "\U0010FFF0" + placeholderWord + "\U0010FFF1"

// placeholderWord is the part of the placeholder that survives in a template that writes its messages as ASCII JSON.
const placeholderWord = "assay_placeholder"

// A Span is the bytes of a text from Start up to End.
type Span struct{ Start, End int }

// Mark renders a conversation, and finds each turn of the assistant from the message with the index first on. A turn's
// span covers the assistant's text and the token that ends the turn.
//
// Most templates do not mark those turns, and some rewrite earlier turns when a later one follows. So Mark renders the
// whole conversation again with a placeholder for the turn, and sees which part of the text has changed. That is
// slow for a long chat, so Mark stops once isFull reports that the text through some turn fills the model's context.
func (t *Template) Mark(c Conversation, first int,
	isFull func(start string) bool) (text string, turns []Span, err error) {
	text, err = t.Render(c, false)
	if err == nil {
		err = t.checkShown(c)
	}
	if err != nil {
		return "", nil, err
	}
	for i := first; i < len(c.Messages); i++ {
		if c.Messages[i].Role != Assistant {
			continue
		}
		turn, err := t.findContent(c, i, text)
		if err != nil {
			return "", nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		end, ended := t.findEnder(text, turn.End)
		switch {
		case ended:
			turn.End = end
		case i == len(c.Messages)-1 && t.eos != "":
			// Some templates end a turn only by starting the next one.
			text = text[:turn.End] + t.eos
			turn.End = len(text)
		default:
			return "", nil, fmt.Errorf("message %d: the chat template puts no special token after the assistant's "+
				"text, so the model could not learn where to stop", i+1)
		}
		turns = append(turns, turn)
		if isFull(text[:turn.End]) {
			break
		}
	}
	return text, turns, nil
}

// checkShown returns an error if the template would silently leave out a conversation's tools, a call of a tool, or the
// first message of some speaker.
func (t *Template) checkShown(c Conversation) error {
	if c.Tools != nil && !t.showsTools {
		return errors.New("the chat template would leave the row's tools out; " +
			"choose a model that supports tools, or list tools under ignore")
	}
	checked := map[string]bool{"user": true, Assistant: true} // Every template knows these two.
	for i, message := range c.Messages {
		if message.CallsTools && !t.showsCalls {
			return fmt.Errorf("message %d calls a tool, and the chat template would leave that call out; "+
				"choose a model that supports tools", i+1)
		} else if checked[message.Role] {
			continue
		}
		checked[message.Role] = true
		// A template that refuses the placeholder has not ignored the message.
		if probed, err := t.probe(c, i); err == nil && !strings.Contains(probed, placeholderWord) {
			return fmt.Errorf("message %d: the chat template would leave out a message of the role %s",
				i+1, message.Role)
		}
	}
	return nil
}

// probe renders a conversation with the placeholder as the whole of the message that has the index i.
func (t *Template) probe(c Conversation, i int) (string, error) {
	c.Messages = slices.Clone(c.Messages)
	c.Messages[i] = Say(c.Messages[i].Role, placeholder)
	return t.Render(c, false)
}

// findContent returns the part of a conversation's text that comes from the message with the index i.
func (t *Template) findContent(c Conversation, i int, text string) (Span, error) {
	probed, err := t.probe(c, i)
	if err != nil { // A template may insist that the result of a tool follows a call, which the placeholder lacks.
		return t.findByPrefix(c, i, text)
	}
	before, after, found := strings.Cut(probed, placeholder)
	if !found {
		return Span{}, errors.New("the chat template leaves this message out")
	}
	start := commonPrefix(text, before)
	if start < len(before) {
		// The message's reasoning or its call of a tool has changed what leads into it. The model must write all of
		// that, so the span starts where the prompt for the turn would end.
		header := t.header(c, i)
		if at := strings.LastIndex(text[:start], header); header != "" && at >= 0 {
			start = at + len(header)
		}
	}
	return Span{start, len(text) - commonSuffix(text[start:], after)}, nil
}

// header returns what the template adds to the messages before the index i to ask for the assistant's turn, such as
// "<|im_start|>assistant\n". It returns "" if that cannot be told.
func (t *Template) header(c Conversation, i int) string {
	c.Messages = c.Messages[:i]
	plain, plainErr := t.Render(c, false)
	prompt, promptErr := t.Render(c, true)
	header, extends := strings.CutPrefix(prompt, plain)
	if plainErr != nil || promptErr != nil || !extends {
		return ""
	}
	return header
}

// findByPrefix is like findContent, but renders the conversation up to the message and then through it. That works only
// for a template that does not rewrite earlier turns.
func (t *Template) findByPrefix(c Conversation, i int, text string) (Span, error) {
	prompt, promptErr := t.Render(Conversation{Messages: c.Messages[:i], Tools: c.Tools}, true)
	through, throughErr := t.Render(Conversation{Messages: c.Messages[:i+1], Tools: c.Tools}, false)
	if promptErr != nil || throughErr != nil || !strings.HasPrefix(through, prompt) ||
		!strings.HasPrefix(text, through) {
		return Span{}, errors.New("the chat template does not show where this message starts and ends")
	}
	content := strings.TrimRightFunc(through[len(prompt):], unicode.IsSpace)
	for _, ender := range t.enders {
		if rest, ends := strings.CutSuffix(content, ender); ends {
			content = rest
			break
		}
	}
	return Span{len(prompt), len(prompt) + len(content)}, nil
}

// findEnder returns the end of the special token that follows a position in a text, after white space at most. The
// position may also be inside the token, as when a call of a tool ends with <|eom_id|> in place of <|eot_id|>.
func (t *Template) findEnder(text string, at int) (end int, found bool) {
	next := len(text) - len(strings.TrimLeftFunc(text[at:], unicode.IsSpace))
	for _, ender := range t.enders {
		from := max(at-len(ender)+1, 0)
		if i := strings.Index(text[from:min(next+len(ender), len(text))], ender); i >= 0 {
			return from + i + len(ender), true
		}
	}
	return 0, false
}

// commonPrefix returns the number of bytes with which both texts start.
func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// commonSuffix returns the number of bytes with which both texts end.
func commonSuffix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
