package ingest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// labelColumnNames lists what the column of an image's label is usually called, with the surest names first. The names
// are as plainName gives them.
var labelColumnNames = [][]string{
	{"label", "labels", "target", "class"},
	{"classname", "labelname", "category", "categoryname"},
	{"classid", "labelid", "categoryid", "classindex", "y"},
}

// plainName returns a column's name in lower case, and without what separates its words.
func plainName(name string) string {
	return strings.NewReplacer("_", "", "-", "", " ", "", ".", "").Replace(strings.ToLower(name))
}

// onlyNamed returns the one column among the candidates whose name is in a list, or -1.
func onlyNamed(names []string, candidates []int, list []string) int {
	found := slices.DeleteFunc(slices.Clone(candidates), func(i int) bool {
		return !slices.Contains(list, plainName(names[i]))
	})
	if len(found) != 1 {
		return -1
	}
	return found[0]
}

// namedAsLabel returns the column among the candidates whose name marks it as the label, or -1.
func namedAsLabel(names []string, candidates []int) int {
	for _, list := range labelColumnNames {
		if i := onlyNamed(names, candidates, list); i >= 0 {
			return i
		}
	}
	return -1
}

// A columnQuestion is the error for a file that does not show which of some columns an option should name.
type columnQuestion struct{ file, what, option, choices string }

func (q columnQuestion) Error() string {
	return fmt.Sprintf("%s does not show which column %s; set %s to one of %s", q.file, q.what, q.option, q.choices)
}

func askForColumn(file, what, option string, names []string, candidates []int) error {
	var listed []string
	for _, i := range candidates {
		listed = append(listed, names[i])
	}
	return columnQuestion{file, what, option, table.List(listed)}
}

// lacksLabel reports whether a label is missing. A mark such as NA counts only if the option missing is set, and is
// otherwise refused as a class.
func (r *reading) lacksLabel(text string) bool {
	isEverydayClass := text == "-" || strings.EqualFold(text, "none")
	return text == "" || r.Spec.Missing != nil && table.IsMissing(text) && !isEverydayClass
}

// A labelSurvey collects the labels of a set of images, as text, to decide what kind they are.
type labelSurvey struct {
	file, column string          // where the labels come from, for messages
	isText       bool            // The labels are names, even if they look like numbers.
	distinct     map[string]bool // It stops growing once it is past the limit on classes.
	rows         int
	notNumber    string // a label that is not a number, if there is one
	numbers      int    // how many of the rows have a number
	hasFraction  bool
}

// decimalComma matches a number that is written with a decimal comma.
var decimalComma = regexp.MustCompile(`^[-+]?\d+,\d+$`)

func (r *reading) labelNumber(text string) (float64, bool) {
	if r.Spec.GetDecimal() == "comma" {
		text = strings.Replace(text, ",", ".", 1)
	}
	value, err := strconv.ParseFloat(text, 64)
	return value + 0, err == nil && math.Abs(value) <= math.MaxFloat32 // Adding 0 turns -0 into 0.
}

func (r *reading) surveyLabel(s *labelSurvey, text string) {
	if s.distinct == nil {
		s.distinct = map[string]bool{}
	}
	if len(s.distinct) <= dataset.MaxClasses {
		s.distinct[text] = true
	}
	s.rows++
	if value, ok := r.labelNumber(text); !ok {
		s.notNumber = cmp.Or(s.notNumber, text)
	} else {
		s.numbers++
		s.hasFraction = s.hasFraction || value != math.Trunc(value)
	}
}

// isHidden reports whether the labels of a validation or test split only stand in for labels that are kept secret.
// They are then all missing, or all one mark such as -1 that the training rows lack.
func (r *reading) isHidden(split, training *labelSurvey) bool {
	for text := range split.distinct {
		value, _ := r.labelNumber(text)
		isMark := value == -1 || table.IsMissing(text) || strings.EqualFold(text, "unknown")
		if len(split.distinct) > 1 || !isMark || training.distinct[text] {
			return false
		}
	}
	return true
}

// A labelScheme turns the labels that were surveyed into the numbers that are stored.
type labelScheme struct {
	classes []string // nil for real labels
	value   func(text string) float32
}

// namedClasses returns the scheme in which each label is the name of one of the classes.
func namedClasses(classes []string) labelScheme {
	numbers := make(map[string]float32, len(classes))
	for i, name := range classes {
		numbers[name] = float32(i)
	}
	return labelScheme{classes, func(text string) float32 { return numbers[text] }}
}

// fewClasses is the number of distinct labels up to which they are classes without question.
const fewClasses = 20

// chooseScheme decides whether labels are classes or real values, by the same signs as for a table's label.
func (r *reading) chooseScheme(s *labelSurvey) (labelScheme, error) {
	kind, areNumbers := r.Spec.GetLabelKind(), s.notNumber == ""
	where := fmt.Sprintf("%s: the label, column %q,", s.file, s.column)
	switch {
	case kind == "" && decimalComma.MatchString(s.notNumber):
		return labelScheme{}, fmt.Errorf("%s has the value %q; set decimal to comma if that is a number, "+
			"or label_kind to classes if it is a name", where, s.notNumber)
	case kind == "" && !areNumbers && !s.isText && 2*s.numbers > s.rows && !table.IsMissing(s.notNumber):
		return labelScheme{}, fmt.Errorf("%s has the value %.40q among numbers; correct it, "+
			"or set label_kind to classes if all the values are names", where, s.notNumber)
	case kind == "real" && !areNumbers:
		return labelScheme{}, fmt.Errorf("%s has the value %.40q, and label_kind is real; "+
			"correct it, or remove label_kind", where, s.notNumber)
	case kind == "real", kind == "" && areNumbers && s.hasFraction && !s.isText:
		return labelScheme{value: func(text string) float32 {
			value, _ := r.labelNumber(text)
			return float32(value)
		}}, nil
	case areNumbers && !s.hasFraction && !s.isText:
		return r.numberedClasses(s, where)
	}
	classes := slices.Sorted(maps.Keys(s.distinct))
	if kind != "" {
		return namedClasses(classes), nil
	} else if len(classes) > max(fewClasses, s.rows/2) {
		return labelScheme{}, fmt.Errorf("%s has %d different values in %d rows, as captions or ids do; "+
			"set label to another column, or label_kind to classes if they are classes", where, len(classes), s.rows)
	}
	if err := table.RefuseOddClasses(s.column, classes, "set missing to drop", "spell them alike"); err != nil {
		return labelScheme{}, fmt.Errorf("%s: %w", s.file, err)
	}
	return namedClasses(classes), nil
}

// numberedClasses returns the scheme in which the whole numbers that occur are the classes, in ascending order.
func (r *reading) numberedClasses(s *labelSurvey, where string) (labelScheme, error) {
	var values []float64
	for text := range s.distinct {
		value, _ := r.labelNumber(text)
		values = append(values, value)
	}
	slices.Sort(values)
	values = slices.Compact(values)
	n := len(values)
	isUnbroken := (values[0] == 0 || values[0] == 1) && values[n-1]-values[0] == float64(n-1) && 2*n <= s.rows
	if r.Spec.LabelKind == nil && n > fewClasses && !isUnbroken {
		return labelScheme{}, fmt.Errorf("%s has %d different whole numbers, which could be classes or amounts; "+
			"set label_kind to classes or real", where, n)
	}
	var classes []string
	for _, value := range values {
		classes = append(classes, strconv.FormatFloat(value, 'f', -1, 64))
	}
	return labelScheme{classes, func(text string) float32 {
		value, _ := r.labelNumber(text)
		class, _ := slices.BinarySearch(values, value)
		return float32(class)
	}}, nil
}
