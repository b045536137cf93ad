package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is a text that becomes one token wherever it occurs, without passing through the model.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`  // whether the token is looked for in the normalized text
	SingleWord bool   `json:"single_word"` // whether the token matches only as a whole word
	StripLeft  bool   `json:"lstrip"`      // whether the token absorbs the white space before it
	StripRight bool   `json:"rstrip"`      // whether the token absorbs the white space after it

	pattern string // the text that is looked for
}

// addedTokens holds added tokens by the first byte of their patterns, with the longest patterns first.
type addedTokens [256][]addedToken

// add makes a token match the given text.
func (a *addedTokens) add(pattern string, token addedToken) {
	if pattern == "" {
		return
	}
	token.pattern = pattern
	at, _ := slices.BinarySearchFunc(a[pattern[0]], len(pattern), func(other addedToken, length int) int {
		return length - len(other.pattern)
	})
	a[pattern[0]] = slices.Insert(a[pattern[0]], at, token)
}

// A segment of a text is either an added token, or the text between two added tokens.
type segment struct {
	text    string
	id      int32
	isToken bool
}

// split cuts a text at its added tokens. Where several tokens start at one place, the longest wins.
func (a *addedTokens) split(text string) (segments []segment) {
	taken := 0 // the end of the last segment
	for at := 0; at < len(text); {
		candidates := a[text[at]]
		i := slices.IndexFunc(candidates, func(t addedToken) bool { return strings.HasPrefix(text[at:], t.pattern) })
		if i < 0 {
			at++
			continue
		}
		token := candidates[i]
		start, end := at, at+len(token.pattern)
		at = end
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		if token.StripLeft {
			start = len(strings.TrimRightFunc(text[:start], unicode.IsSpace))
		}
		if token.StripRight {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
		if start > taken {
			segments = append(segments, segment{text: text[taken:start]})
		}
		segments, taken = append(segments, segment{id: token.ID, isToken: true}), end
	}
	if taken < len(text) {
		segments = append(segments, segment{text: text[taken:]})
	}
	return segments
}

// touchesWord reports whether the text before a token ends in a word, or the text after the token starts with one.
func touchesWord(before, after string) bool {
	isWord := func(r rune) bool {
		return unicode.In(r, unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc,
			unicode.Join_Control)
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWord(last) || isWord(first)
}
