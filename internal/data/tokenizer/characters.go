package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// The tokenizers library takes BERT's classes of characters from Unicode 8, and its normal forms from Unicode 9. The
// models were trained with those tables, so a newer character must be treated as one that has no properties.
var inUnicode8, inUnicode9 = rangetable.Assigned("8.0.0"), rangetable.Assigned("9.0.0")

// bertIdeographs holds the Chinese characters that BERT treats as words of their own.
var bertIdeographs = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1},
	},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

// isBertControl reports whether BERT's normalizer deletes a character as invisible.
func isBertControl(r rune) bool {
	return !strings.ContainsRune("\t\n\r", r) && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) &&
		unicode.Is(inUnicode8, r)
}

// isBertAccent reports whether BERT's normalizer deletes a character when it strips accents.
func isBertAccent(r rune) bool {
	switch r { // These characters have changed their class since Unicode 8.
	case 0x1734:
		return true
	case 0x1885, 0x1886, 0xA9BD, 0x111C9:
		return false
	}
	return unicode.Is(unicode.Mn, r) && unicode.Is(inUnicode8, r)
}

// isBertPunctuation reports whether BERT's pre-tokenizer makes a character a word of its own. In ASCII, symbols such as
// $ and + count too.
func isBertPunctuation(r rune) bool {
	if r == 0x166D || r == 0x111C9 { // These two were punctuation in Unicode 8.
		return true
	}
	return unicode.IsPunct(r) && unicode.Is(inUnicode8, r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

// normalForm converts a text to a Unicode normal form, and leaves the characters alone that Unicode 9 lacks.
func normalForm(form norm.Form, text string) string {
	if form.QuickSpanString(text) == len(text) {
		return text
	}
	var result strings.Builder
	for _, run := range isolate(text, func(r rune) bool { return unicode.Is(inUnicode9, r) }, true) {
		if first, _ := utf8.DecodeRuneInString(run); !unicode.Is(inUnicode9, first) {
			result.WriteString(run)
			continue
		}
		// Package norm breaks a sequence of more than 30 combining marks with a joiner, and tokenizers does not.
		normal := form.String(run)
		if strings.Count(normal, norm.GraphemeJoiner) > strings.Count(run, norm.GraphemeJoiner) {
			normal = unboundedForm(form, run)
		}
		result.WriteString(normal)
	}
	return result.String()
}

// unboundedForm converts a text to a normal form one character at a time, with no limit on combining marks.
func unboundedForm(form norm.Form, text string) string {
	decomposition := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decomposition = norm.NFKD
	}
	class := func(r rune) int { return int(norm.NFD.PropertiesString(string(r)).CCC()) }
	var runes []rune
	for _, r := range text {
		runes = append(runes, []rune(decomposition.String(string(r)))...)
	}
	// Each sequence of combining marks is sorted by class. A character of class 0 is a starter, and ends a sequence.
	for start, end := 0, 0; end <= len(runes); end++ {
		if end == len(runes) || class(runes[end]) == 0 {
			slices.SortStableFunc(runes[start:end], func(a, b rune) int { return class(a) - class(b) })
			start = end + 1
		}
	}
	if form == decomposition {
		return string(runes)
	}
	var composed []rune
	starter := -1
	for _, r := range runes {
		// A character can join the last starter unless a mark of the same or a higher class stands between them.
		if last := len(composed) - 1; starter >= 0 && (starter == last || class(composed[last]) < class(r)) {
			if pair := []rune(norm.NFC.String(string([]rune{composed[starter], r}))); len(pair) == 1 {
				composed[starter] = pair[0]
				continue
			}
		}
		if class(r) == 0 {
			starter = len(composed)
		}
		composed = append(composed, r)
	}
	return string(composed)
}
