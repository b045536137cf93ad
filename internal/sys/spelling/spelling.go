// Package spelling finds the known word that a user meant by a mistyped word.
package spelling

import (
	"strings"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the known word that is most like the given word, ignoring case. It reports false if more than half
// of the given word would have to change.
func Nearest(word string, known []string) (nearest string, found bool) {
	const maxBytes = 64 // Words are cut to this length, because the work grows with the square of the length.
	fold := func(text string) string { return strings.ToLower(text[:min(len(text), maxBytes)]) }
	word = fold(word)
	least := utf8.RuneCountInString(word)/2 + 1
	for _, candidate := range known {
		distance := Distance(word, fold(candidate))
		if distance < least {
			nearest, found, least = candidate, true, distance
		}
	}
	return nearest, found
}

// Distance returns the edit distance between two strings: the fewest insertions, deletions, substitutions and swaps
// of adjacent characters that turn a into b.
func Distance(a, b string) int { return edlib.OSADamerauLevenshteinDistance(a, b) }
