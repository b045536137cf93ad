package ingest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// nameWord matches one word of a name. A word ends at anything but a letter, and before a capital, as in TrainSet.
var nameWord = regexp.MustCompile(`[tT]10[kK]|\p{Lu}?[\p{Ll}\p{Lo}]+|\p{Lu}+`)

// fillerWords lists the words that say nothing about what a folder or a file holds.
var fillerWords = strings.Fields("set sets data dataset split image images img imgs photos pics files jpg jpeg png")

// splitWords returns the splits that the words of a name stand for, in order, and its other words. Filler words are
// left out, even if they are joined to the name of a split, as in trainset.
func splitWords(name string) (splits []dataset.Split, others []string) {
	for _, word := range nameWord.FindAllString(name, -1) {
		word = strings.ToLower(word)
		split, isSplit := table.SplitsByWord[word]
		for i := 0; !isSplit && i < len(fillerWords); i++ {
			split, isSplit = table.SplitsByWord[strings.TrimSuffix(word, fillerWords[i])]
		}
		if isSplit {
			splits = append(splits, split)
		} else if !slices.Contains(fillerWords, word) {
			others = append(others, word)
		}
	}
	return splits, others
}

// splitOfPath returns the split that a path names. The last such word wins, so a file's own name overrides its
// folder's.
func splitOfPath(name string) (split dataset.Split, found bool) {
	splits, _ := splitWords(name)
	if len(splits) == 0 {
		return dataset.Train, false
	}
	return splits[len(splits)-1], true
}

// noteUnlabelled tells the user that a test set is left out because it has no labels, or because its labels are
// hidden. The reader must leave the source's test stream unset, so that the store method holds out test rows instead.
func (r *reading) noteUnlabelled(name string) {
	r.note("%s has no labels, so it is left out of the dataset; assay predict can label it", name)
}

// HeldOut returns how many of the training rows the option validation or test holds out. amount is the option's value:
// a share if it is below 1, and otherwise a count.
func HeldOut(split dataset.Split, amount float64, rows int) (int, error) {
	held := int(float64(amount*float64(rows)) + 0.5)
	if amount >= 1 {
		held = int(amount)
	}
	if held == 0 || held >= rows {
		return 0, fmt.Errorf("%s is %s, which would hold out %d of the %d training rows; leave some on each side",
			split, spellAmount(amount), held, rows)
	}
	return held, nil
}

// checkAmount returns an error unless the option validation or test is a share or a count. The value 1 is refused,
// because it could mean one row or all of them.
func checkAmount(split dataset.Split, amount float64) error {
	isShare := amount >= 0 && amount < 1
	isCount := amount > 1 && amount <= dataset.MaxRows && amount == float64(int(amount))
	if isShare || isCount {
		return nil
	}
	return fmt.Errorf("%s is %s, and must be a share from 0 to below 1, such as 0.1, or a count of 2 or more rows",
		split, spellAmount(amount))
}

func spellAmount(amount float64) string { return fmt.Sprintf("%.12g", amount) }

// errEnoughRows stops a reader that has given as many rows as the option max_rows allows.
var errEnoughRows = errors.New("enough rows have been read")

// keepFirstRows cuts each stream to the number of rows that the option max_rows allows.
func (r *reading) keepFirstRows(streams *[dataset.Test + 1]rowStream) {
	most := int(r.Spec.GetMaxRows())
	for split, s := range streams {
		if most == 0 || s.each == nil || s.rows > 0 && s.rows <= most {
			continue
		}
		streams[split] = rowStream{min(s.rows, most), func(emit func([]byte) error) error {
			left := most
			err := s.each(func(row []byte) error {
				if err := emit(row); err != nil {
					return err
				}
				left--
				if left == 0 {
					return errEnoughRows
				}
				return nil
			})
			if left > 0 {
				return err
			}
			r.noteCut(dataset.Split(split))
			return nil
		}}
	}
}

// noteCut tells the user that the option max_rows has cut a split short.
func (r *reading) noteCut(split dataset.Split) {
	r.note("the %s split is cut to its first %d rows, as max_rows says", split, r.Spec.GetMaxRows())
}
