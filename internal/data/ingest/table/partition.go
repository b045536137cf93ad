package table

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/assay/assay/internal/engine/dataset"
)

// Hive, Spark and Arrow store a table in folders such as site=north, and leave that column out of the files.

// A partition is a column and its value, as the name of a folder gives them.
type partition struct{ column, value string }

// partitionsOf returns the partitions that the folders of a file name, from the outermost to the innermost.
func partitionsOf(file string) (found []partition) {
	unescape := func(text string) string {
		if plain, err := url.PathUnescape(text); err == nil {
			text = plain
		}
		return Tidy(text)
	}
	for folder := range strings.SplitSeq(path.Dir(file), "/") {
		column, value, isPartition := strings.Cut(folder, "=")
		if value == "__HIVE_DEFAULT_PARTITION__" {
			value = ""
		}
		if isPartition && column != "" && !NamesSplit(column, value) {
			found = append(found, partition{unescape(column), unescape(value)})
		}
	}
	return found
}

// SplitsByWord holds the split that each word in the name of a file or a folder stands for.
var SplitsByWord = map[string]dataset.Split{
	"train": dataset.Train, "training": dataset.Train,
	"val": dataset.Validation, "valid": dataset.Validation, "validation": dataset.Validation, "dev": dataset.Validation,
	"trainval": dataset.Train, "validate": dataset.Validation, "validating": dataset.Validation,
	"test": dataset.Test, "testing": dataset.Test, "t10k": dataset.Test,
}

// NamesSplit reports whether a folder such as split=train names a split of a table, and not the value of an input, as
// dataset=north does.
func NamesSplit(column, value string) bool {
	if !slices.Contains([]string{"split", "set", "subset", "dataset", "partition"}, strings.ToLower(column)) {
		return false
	}
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) }
	return slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(value), isSeparator), func(word string) bool {
		_, found := SplitsByWord[strings.TrimSuffix(strings.TrimSuffix(word, "set"), "data")]
		return found
	})
}

// addPartitions gives each sheet the columns that its folders name. Unless keepConstant is set, a folder that all the
// sheets share adds no column, because it tells no rows apart.
func addPartitions(sheets []*sheet, keepConstant bool) error {
	counts := map[partition]int{}
	for _, s := range sheets {
		for _, p := range partitionsOf(s.file) {
			counts[p]++
		}
	}
	for _, s := range sheets {
		var values []string
		for _, p := range partitionsOf(s.file) {
			if s.lookUp(p.column) != nil || counts[p] == len(sheets) && !keepConstant {
				continue
			} else if err := checkText(p.column, shortenName); err != nil {
				return err
			}
			h := heading{name: strings.ToLower(p.column), title: p.column}
			if s.numbered != nil {
				s.numbered = append(s.numbered, []int{len(s.columns)})
			}
			s.positions[h.name] = len(s.columns)
			s.columns, values = append(s.columns, h), append(values, p.value)
		}
		if s.folders = len(values); s.folders > 0 {
			own := s.rows
			s.rows = func(visit func(int, []string) error) error {
				var all []string
				return own(func(at int, cells []string) error {
					all = append(append(all[:0], cells...), values...)
					return visit(at, all)
				})
			}
		}
	}
	return nil
}
