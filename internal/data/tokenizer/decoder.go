package tokenizer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A decoderSpec is the "decoder" section of a tokenizer.json, or one step of it.
type decoderSpec struct {
	Type     string                  `json:"type"`
	Decoders []decoderSpec           `json:"decoders"`
	Pattern  struct{ String string } `json:"pattern"`
	Content  string                  `json:"content"`
	Start    int                     `json:"start"`
	Stop     int                     `json:"stop"`

	Replacement    string `json:"replacement"`
	PrependScheme  string `json:"prepend_scheme"`
	AddPrefixSpace *bool  `json:"add_prefix_space"`
}

// A decodingStep rewrites a stream of texts, which start as the tokens of the vocabulary. It may hold some of them back
// until a later call. ended is true on the last call, when nothing may be held back.
type decodingStep func(texts []string, ended bool) []string

// A Decoder turns tokens into text as they are generated. It holds back the bytes of a character that is not complete
// yet, so all that it returns is valid UTF-8. Joined together, its results are what the tokenizers library decodes.
type Decoder struct {
	tokenizer *Tokenizer
	steps     []decodingStep
	// isFused is true once a step has made one text of all tokens, so that later steps get that text in parts.
	isFused bool
}

// NewDecoder returns a Decoder that is at the start of a text. It refuses by name a step that it does not implement.
func (t *Tokenizer) NewDecoder() (*Decoder, error) {
	if t.decoder == nil {
		return nil, errors.New("tokenizer.json has no decoder, so its tokens cannot be turned into text")
	}
	d := &Decoder{tokenizer: t}
	return d, d.addSteps(*t.decoder)
}

func (d *Decoder) addSteps(s decoderSpec) error {
	switch {
	case s.Type == "Sequence":
		for _, inner := range s.Decoders {
			if err := d.addSteps(inner); err != nil {
				return err
			}
		}
	case s.Type == "Fuse":
		d.isFused = true
	case s.Type == "Strip" && d.isFused && s.Stop == 0 && s.Content != "":
		d.steps = append(d.steps, stripStart(s.Content, s.Start))
	case s.Type == "ByteLevel" && !d.isFused:
		d.steps, d.isFused = append(d.steps, joinByteSymbols()), true
	case s.Type == "ByteFallback" && !d.isFused:
		d.steps = append(d.steps, joinByteTokens())
	case s.Type == "Replace" && !d.isFused && s.Pattern.String != "":
		d.steps = append(d.steps, replaceInTokens(s.Pattern.String, s.Content, s.Content))
	case s.Type == "Metaspace" && !d.isFused && s.Replacement != "":
		inFirst := ""
		if s.PrependScheme == "never" || s.AddPrefixSpace != nil && !*s.AddPrefixSpace {
			inFirst = " "
		}
		d.steps = append(d.steps, replaceInTokens(s.Replacement, inFirst, " "))
	default:
		return fmt.Errorf("the decoder of tokenizer.json has the step %.40q in a form that is not supported", s.Type)
	}
	return nil
}

// Add returns the text that one more token completes, which may be empty. An id that the tokenizer lacks has no text.
func (d *Decoder) Add(id int32) string {
	t := d.tokenizer
	if id < 0 || int(id) >= len(t.tokens) || t.tokens[id] == "" {
		return ""
	}
	text := t.tokens[id]
	if t.added[id].Normalized { // The token stands for what it matches, which may start with a space.
		text = t.normalize(text)
	}
	return d.run([]string{text}, false)
}

// End returns the text that is still held back, with U+FFFD for a character that was never completed.
func (d *Decoder) End() string { return d.run(nil, true) }

func (d *Decoder) run(texts []string, ended bool) string {
	for _, step := range d.steps {
		texts = step(texts, ended)
	}
	return strings.Join(texts, "")
}

// replaceInTokens returns a step that replaces old by inFirst in the first token, and by inOthers in every later one.
func replaceInTokens(old, inFirst, inOthers string) decodingStep {
	replacement := inFirst
	return func(texts []string, _ bool) []string {
		for i, text := range texts {
			texts[i], replacement = strings.ReplaceAll(text, old, replacement), inOthers
		}
		return texts
	}
}

// stripStart returns a step that removes up to most copies of a character from the start of the whole text.
func stripStart(character string, most int) decodingStep {
	return func(texts []string, _ bool) []string {
		for i := range texts {
			for most > 0 && strings.HasPrefix(texts[i], character) {
				texts[i], most = texts[i][len(character):], most-1
			}
			if texts[i] != "" {
				most = 0
			}
		}
		return texts
	}
}

// joinByteTokens returns a step that turns each run of tokens such as <0xC3> into text. If a run is not valid UTF-8,
// every byte of it becomes U+FFFD, so a run is held back until it has ended.
func joinByteTokens() decodingStep {
	var run []byte
	return func(texts []string, ended bool) (joined []string) {
		endRun := func() {
			if !utf8.Valid(run) {
				joined = append(joined, strings.Repeat("\uFFFD", len(run)))
			} else if len(run) > 0 {
				joined = append(joined, string(run))
			}
			run = run[:0]
		}
		for _, text := range texts {
			if len(text) == len("<0x00>") && strings.HasPrefix(text, "<0x") && strings.HasSuffix(text, ">") {
				if value, err := strconv.ParseUint(text[3:5], 16, 8); err == nil {
					run = append(run, byte(value))
					continue
				}
			}
			endRun()
			joined = append(joined, text)
		}
		if ended {
			endRun()
		}
		return joined
	}
}

// joinByteSymbols returns a step that turns tokens in the alphabet of byteSymbols into text. Each longest start of a
// character that is then broken off becomes one U+FFFD, as Unicode recommends.
func joinByteSymbols() decodingStep {
	isForeign := func(symbol rune) bool { _, isByte := symbolBytes[symbol]; return !isByte }
	pending := ""
	return func(texts []string, ended bool) []string {
		for _, text := range texts {
			if !strings.ContainsFunc(text, isForeign) { // An added token may be written as plain text.
				text = fromByteSymbols(text)
			}
			pending += text
		}
		var complete strings.Builder
		for pending != "" && (ended || utf8.FullRuneInString(pending)) {
			character, size := utf8.DecodeRuneInString(pending)
			for size < len(pending) && !utf8.FullRuneInString(pending[:size+1]) {
				size++
			}
			complete.WriteRune(character)
			pending = pending[size:]
		}
		return []string{complete.String()}
	}
}
