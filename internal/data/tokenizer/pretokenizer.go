package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A preTokenizer splits words into smaller words, and may rewrite them. No word is empty. startsText reports whether
// the first word is at the very start of the text.
type preTokenizer func(words []string, startsText bool) ([]string, error)

// A preTokenizerSpec is the "pre_tokenizer" section of a tokenizer.json. Each type uses some of the fields.
type preTokenizerSpec struct {
	Type             string              `json:"type"`
	Steps            []*preTokenizerSpec `json:"pretokenizers"`
	AddPrefixSpace   *bool               `json:"add_prefix_space"`
	UseRegex         *bool               `json:"use_regex"`
	IndividualDigits bool                `json:"individual_digits"`
	Pattern          patternSpec         `json:"pattern"`
	Behavior         string              `json:"behavior"`
	Invert           bool                `json:"invert"`
	Replacement      string              `json:"replacement"`
	PrependScheme    string              `json:"prepend_scheme"`
	Split            *bool               `json:"split"`
}

// A patternSpec is a literal text or a regular expression.
type patternSpec struct{ String, Regex string }

// gpt2Words is the pattern by which the ByteLevel pre-tokenizer finds words.
var gpt2Words = patternSpec{Regex: `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`}

// unlessFalse returns the value of a setting whose default is true.
func unlessFalse(setting *bool) bool { return setting == nil || *setting }

// isByteLevel reports whether the pre-tokenizer rewrites words in the alphabet of byteSymbols.
func (s *preTokenizerSpec) isByteLevel() bool {
	return s != nil && (s.Type == "ByteLevel" || slices.ContainsFunc(s.Steps, (*preTokenizerSpec).isByteLevel))
}

// build returns the pre-tokenizer that the section describes. Without a section, words are left as they are.
func (s *preTokenizerSpec) build() (preTokenizer, error) {
	if s == nil {
		return chain(nil), nil
	}
	switch s.Type {
	case "Sequence":
		steps := make([]preTokenizer, len(s.Steps))
		errs := make([]error, len(s.Steps))
		for i, step := range s.Steps {
			steps[i], errs[i] = step.build()
		}
		return chain(steps), errors.Join(errs...)
	case "ByteLevel":
		return s.buildByteLevel()
	case "Split":
		if s.Behavior != "Isolated" { // Inverting changes nothing when both sides of each cut are kept.
			return nil, fmt.Errorf("the pre_tokenizer Split is not supported with the behavior %q", s.Behavior)
		}
		return isolateMatches(s.Pattern)
	case "Digits":
		return eachWord(func(word string) []string { return isolate(word, unicode.IsNumber, !s.IndividualDigits) }), nil
	case "BertPreTokenizer":
		punctuation := func(word string) []string { return isolate(word, isBertPunctuation, false) }
		return chain([]preTokenizer{eachWord(strings.Fields), eachWord(punctuation)}), nil
	case "Metaspace":
		if s.Replacement == "" {
			return nil, errors.New("the pre_tokenizer Metaspace has no replacement")
		}
		return s.metaspace, nil
	}
	return nil, fmt.Errorf("the pre_tokenizer %q is not supported", s.Type)
}

func (s *preTokenizerSpec) buildByteLevel() (preTokenizer, error) {
	var steps []preTokenizer
	if unlessFalse(s.AddPrefixSpace) {
		steps = append(steps, eachWord(func(word string) []string {
			return []string{" " + strings.TrimPrefix(word, " ")}
		}))
	}
	if unlessFalse(s.UseRegex) {
		words, err := isolateMatches(gpt2Words)
		if err != nil {
			return nil, err
		}
		steps = append(steps, words)
	}
	return chain(append(steps, eachWord(func(word string) []string { return []string{toByteSymbols(word)} }))), nil
}

// metaspace is the pre-tokenizer of SentencePiece models, which writes each space as a visible character.
func (s *preTokenizerSpec) metaspace(words []string, startsText bool) (result []string, _ error) {
	for i, word := range words {
		word = strings.ReplaceAll(word, " ", s.Replacement)
		prepend := s.PrependScheme != "never" && (s.PrependScheme != "first" || startsText && i == 0)
		if prepend && unlessFalse(s.AddPrefixSpace) && !strings.HasPrefix(word, s.Replacement) {
			word = s.Replacement + word
		}
		if !unlessFalse(s.Split) {
			result = append(result, word)
			continue
		}
		for k, part := range strings.Split(word, s.Replacement) {
			if k > 0 {
				result = append(result, s.Replacement+part)
			} else if part != "" {
				result = append(result, part)
			}
		}
	}
	return result, nil
}

// chain returns a pre-tokenizer that applies the given ones in order.
func chain(steps []preTokenizer) preTokenizer {
	return func(words []string, startsText bool) (_ []string, err error) {
		for i := 0; i < len(steps) && err == nil; i++ {
			words, err = steps[i](words, startsText)
		}
		return words, err
	}
}

// eachWord returns a pre-tokenizer that replaces each word with the result of split.
func eachWord(split func(word string) []string) preTokenizer {
	return func(words []string, _ bool) (result []string, _ error) {
		for _, word := range words {
			result = append(result, split(word)...)
		}
		return result, nil
	}
}

// isolate cuts a word around each character that matches. With runs, neighbouring matches stay together.
func isolate(word string, matches func(rune) bool, runs bool) (parts []string) {
	start, previous := 0, false
	for at, r := range word {
		current := matches(r)
		if at > 0 && (current != previous || current && !runs) {
			parts, start = append(parts, word[start:at]), at
		}
		previous = current
	}
	return append(parts, word[start:])
}

// isolateMatches returns a pre-tokenizer that cuts words around each match of a pattern. The patterns of Llama 3 and
// Qwen have a lookahead, which Go's own regular expressions lack.
func isolateMatches(pattern patternSpec) (preTokenizer, error) {
	expression, err := regexp2.Compile(pattern.Regex + regexp2.Escape(pattern.String))
	if err != nil {
		return nil, fmt.Errorf("the pre_tokenizer's pattern is not supported: %w", err)
	}
	expression.MatchTimeout = time.Minute // A pattern from a stranger's file may backtrack without end.
	return func(words []string, _ bool) (result []string, _ error) {
		for _, word := range words {
			matches, err := expression.FindAllStringIndex(word, -1)
			if err != nil {
				return nil, fmt.Errorf("the tokenizer's pattern failed on a text of %d characters: %.100s",
					utf8.RuneCountInString(word), err.Error())
			}
			start := 0
			for _, end := range append(slices.Concat(matches...), len(word)) {
				if end > start {
					result, start = append(result, word[start:end]), end
				}
			}
		}
		return result, nil
	}, nil
}
