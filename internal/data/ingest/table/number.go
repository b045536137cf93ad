package table

import (
	"slices"
	"strconv"
	"strings"
)

// A number holds both readings of a cell: with a decimal point, and with a decimal comma. For example, "1,234" is
// valid both ways, with different values.
type number struct {
	value [2]float64
	valid [2]bool
}

// These constants name the two decimal marks, and index the arrays of a number.
const (
	point = iota
	comma
)

// markNames holds the name of each decimal mark, as the decimal option spells it.
var markNames = []string{point: "point", comma: "comma"}

func (n number) any() bool { return n.valid[point] || n.valid[comma] }
func (n number) ambiguous() bool {
	return n.valid[point] && n.valid[comma] && n.value[point] != n.value[comma]
}

func parseNumber(cell string) (n number) {
	var points, commas, lastPoint int
	for i := range len(cell) {
		switch b := cell[i]; {
		case b >= '0' && b <= '9', b == '-', b == '+', b == 'e', b == 'E':
		case b == '.':
			points, lastPoint = points+1, i
		case b == ',', b == ' ', b == '\'':
			commas++
		case b >= 0x80:
			if plain := strings.Map(plainDigit, cell); plain != cell {
				return parseNumber(plain)
			}
			return n
		default: // Without this case, ParseFloat would accept hex, "inf" and "nan".
			return n
		}
	}
	switch {
	case cell == "":
	case commas == 0 && points == 0:
		n.value[point], n.valid[point] = parsePlain(cell)
		n.value[comma], n.valid[comma] = n.value[point], n.valid[point]
	// This is the usual case: a single point that cannot be a thousands separator.
	case commas == 0 && points == 1 && len(cell)-lastPoint != 4:
		n.value[point], n.valid[point] = parsePlain(cell)
	default:
		n.value[point], n.valid[point] = parseGrouped(cell, ".", ", '")
		n.value[comma], n.valid[comma] = parseGrouped(cell, ",", ". '")
	}
	return n
}

// plainDigit maps the Unicode minus sign, the Swiss apostrophe and full-width digits and signs to ASCII.
func plainDigit(r rune) rune {
	switch {
	case r == '−':
		return '-'
	case r == '’':
		return '\''
	case r >= '＋' && r <= '９':
		return r - '０' + '0'
	}
	return r
}

func parsePlain(text string) (float64, bool) {
	value, err := strconv.ParseFloat(text, 64)
	if value == 0 {
		value = 0 // This turns -0 into 0.
	}
	return value, err == nil
}

// parseGrouped parses a number with the given decimal mark. It accepts one kind of separator, and only between groups
// of three digits.
func parseGrouped(cell, mark, separators string) (float64, bool) {
	whole, fraction, hasMark := strings.Cut(cell, mark)
	if at := strings.IndexAny(whole, separators); at >= 0 {
		groups := strings.Split(whole, whole[at:at+1])
		lead := strings.TrimLeft(groups[0], "+-")
		isBadGroup := func(group string) bool { return len(group) != 3 }
		if lead == "" || len(lead) > 3 || lead[0] == '0' || slices.ContainsFunc(groups[1:], isBadGroup) {
			return 0, false
		}
		whole = strings.Join(groups, "")
		if strings.ContainsAny(whole, ".eE") {
			return 0, false
		}
	}
	if hasMark {
		whole += "." + fraction
	}
	return parsePlain(whole)
}

func isNumber(cell string) bool { return parseNumber(cell).any() }

// isAmount reports whether a cell is a number with a currency sign, a percent sign, or an accountant's parentheses or
// trailing minus. Such a cell is neither a category nor a missing value.
func isAmount(cell string) bool {
	bare := strings.TrimRight(strings.Trim(cell, "$€£¥%() "), "-")
	return bare != cell && isNumber(bare)
}

var missingWords = []string{"", "na", "n/a", "nan", "null", "none", "?", "-", "--", ".", "<na>", "#n/a"}

// isMissing reports whether a cell is one of the usual ways to write a missing value.
func isMissing(cell string) bool {
	return len(cell) <= 4 &&
		slices.ContainsFunc(missingWords, func(word string) bool { return strings.EqualFold(word, cell) })
}

// noNumberWords lists what else programs write in a column of numbers where they have no finite one.
var noNumberWords = strings.Fields(`inf +inf -inf infinity +infinity -infinity -nan nat nil n.a. missing \N – — ` +
	`#div/0! #value! #num! #ref! #name? #null!`)

// meansNoNumber reports whether a cell stands for the lack of a number, and so is not text of the user's.
func meansNoNumber(cell string) bool {
	return isMissing(cell) || len(cell) <= 9 &&
		slices.ContainsFunc(noNumberWords, func(word string) bool { return strings.EqualFold(word, cell) })
}

// isCanonical reports whether a name is a number in the form that formatNumber gives.
func isCanonical(name string) bool {
	value, ok := parsePlain(name)
	return ok && isNumber(name) && formatNumber(value) == name
}

// formatNumber returns the canonical name of a numeric category, so that 1, 1.0 and 1e0 are the same category.
func formatNumber(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }
