// Package spelling finds the known word that a mistyped one was meant to be.
package spelling

import "strings"

// Nearest returns the known word that is most like the given one, whatever their case. It reports false if over half
// of the word would have to change.
func Nearest(word string, known []string) (nearest string, found bool) {
	const mostBytes = 64 // it bounds the work, which grows with the square of the length
	fold := func(text string) string { return strings.ToLower(text[:min(len(text), mostBytes)]) }
	word = fold(word)
	least := len(word)/2 + 1
	for _, candidate := range known {
		distance := Distance(word, fold(candidate))
		if distance < least {
			nearest, found, least = candidate, true, distance
		}
	}
	return nearest, found
}

// Distance counts the insertions, deletions, changes and swaps of neighbours that turn one text into another.
func Distance(a, b string) int {
	var before, above []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = above[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(above[j], row[j-1], before[j-2])
			default:
				row[j] = 1 + min(above[j], row[j-1], above[j-1])
			}
		}
		before, above = above, row
	}
	return above[len(b)]
}
