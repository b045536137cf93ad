package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites a text before the text is split into words.
type normalizer func(text string) string

// A normalizerSpec is the "normalizer" section of a tokenizer.json. Each type uses some of the fields.
type normalizerSpec struct {
	Type         string            `json:"type"`
	Steps        []*normalizerSpec `json:"normalizers"`
	Prepend      string            `json:"prepend"`
	Pattern      patternSpec       `json:"pattern"`
	Content      string            `json:"content"`
	CleanText    bool              `json:"clean_text"`
	SpaceChinese bool              `json:"handle_chinese_chars"`
	StripAccents *bool             `json:"strip_accents"` // If this is unset, it follows Lowercase.
	Lowercase    bool              `json:"lowercase"`
}

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

// build returns the normalizer that the section describes. Without a section, text is left as it is.
func (s *normalizerSpec) build() (normalizer, error) {
	if s == nil {
		return func(text string) string { return text }, nil
	}
	if form, isForm := normalForms[s.Type]; isForm {
		return func(text string) string { return normalForm(form, text) }, nil
	}
	switch s.Type {
	case "Sequence":
		steps, errs := make([]normalizer, len(s.Steps)), make([]error, len(s.Steps))
		for i, step := range s.Steps {
			steps[i], errs[i] = step.build()
		}
		return func(text string) string {
			for _, step := range steps {
				text = step(text)
			}
			return text
		}, errors.Join(errs...)
	case "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case "Replace":
		if s.Pattern.String == "" {
			return nil, errors.New("the normalizer Replace is supported only with a literal pattern")
		}
		return strings.NewReplacer(s.Pattern.String, s.Content).Replace, nil
	case "Lowercase":
		return lowercase, nil
	case "BertNormalizer":
		return s.bert, nil
	}
	return nil, fmt.Errorf("the normalizer %q is not supported", s.Type)
}

// bert is BERT's normalizer.
func (s *normalizerSpec) bert(text string) string {
	var cleaned strings.Builder
	for _, r := range text {
		switch {
		case s.CleanText && (r == unicode.ReplacementChar || isBertControl(r)):
		case s.CleanText && unicode.IsSpace(r):
			cleaned.WriteByte(' ')
		case s.SpaceChinese && unicode.Is(bertIdeographs, r):
			cleaned.WriteString(" " + string(r) + " ")
		default:
			cleaned.WriteRune(r)
		}
	}
	text = cleaned.String()
	if s.StripAccents == nil && s.Lowercase || s.StripAccents != nil && *s.StripAccents {
		text = strings.Map(func(r rune) rune {
			if isBertAccent(r) {
				return -1
			}
			return r
		}, normalForm(norm.NFD, text))
	}
	if s.Lowercase {
		text = lowercase(text)
	}
	return text
}

// lowercase converts each character to lower case by itself, so a final sigma is not treated specially. Only the
// dotted capital I becomes two characters.
func lowercase(text string) string { return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) }
