package table

import (
	"slices"
	"strconv"
	"strings"
)

// A number is a cell read with a point for the decimal mark, and with a comma. 1,234 is a
// number both ways, and not the same one.
type number struct {
	value [2]float64
	valid [2]bool
}

// The decimal marks, as indices into a number.
const (
	point = iota
	comma
)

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
		default: // ParseFloat would also take hex, inf and nan
			return n
		}
	}
	switch {
	case cell == "":
	case commas == 0 && points == 0:
		n.value[point], n.valid[point] = parsePlain(cell)
		n.value[comma], n.valid[comma] = n.value[point], n.valid[point]
	case commas == 0 && points == 1 && len(cell)-lastPoint != 4: // the usual case, which cannot be thousands
		n.value[point], n.valid[point] = parsePlain(cell)
	default:
		n.value[point], n.valid[point] = parseGrouped(cell, ".", ", '")
		n.value[comma], n.valid[comma] = parseGrouped(cell, ",", ". '")
	}
	return n
}

// plainDigit undoes typography: the minus sign, the Swiss apostrophe and full-width forms.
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
		value = 0 // and not -0, which is another spelling of it
	}
	return value, err == nil
}

// parseGrouped takes separators only where they can stand between thousands.
func parseGrouped(cell, mark, separators string) (float64, bool) {
	whole, fraction, hasMark := strings.Cut(cell, mark)
	if at := strings.IndexAny(whole, separators); at >= 0 {
		groups := strings.Split(whole, whole[at:at+1])
		lead := strings.TrimLeft(groups[0], "+-")
		if lead == "" || len(lead) > 3 || lead[0] == '0' || slices.ContainsFunc(groups[1:], func(g string) bool { return len(g) != 3 }) {
			return 0, false
		}
		if whole = strings.Join(groups, ""); strings.ContainsAny(whole, ".eE") {
			return 0, false
		}
	}
	if hasMark {
		whole += "." + fraction
	}
	return parsePlain(whole)
}

func isNumber(cell string) bool { return parseNumber(cell).any() }

// isAmount reports whether a cell is a number in the dress of money, a percentage or an
// accountant's minus. It is neither a category nor a gap.
func isAmount(cell string) bool {
	bare := strings.TrimRight(strings.Trim(cell, "$€£¥%() "), "-")
	return bare != cell && isNumber(bare)
}

var missingWords = []string{"", "na", "n/a", "nan", "null", "none", "?", "-", "--", ".", "<na>", "#n/a"}

// isMissing reports whether a cell is one of the usual ways to write that there is no number.
func isMissing(cell string) bool {
	return len(cell) <= 4 && slices.ContainsFunc(missingWords, func(word string) bool { return strings.EqualFold(word, cell) })
}

// formatNumber names a category that is a number, so that 1, 1.0 and 1e0 are the same one.
func formatNumber(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }
