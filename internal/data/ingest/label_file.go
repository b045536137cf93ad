package ingest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// sampleRows is how many rows of a table are examined to find the column that names images.
const sampleRows = 100

// These lists hold the usual names of columns, as plainName gives them.
var (
	imageColumnNames = strings.Fields("filename file filepath filepaths path image img imagename imagepath imagefile " +
		"imageid imgid id name")
	splitColumnNames   = strings.Fields("split set subset dataset partition phase usage")
	captionColumnNames = strings.Fields("text caption captions prompt description")
)

// A labelFile is a table in which one column names the images of the source.
type labelFile struct {
	file   unpack.File
	folder string // the folder that the file lies in, tidied as its cells are
	cells  table.Cells
	// sample holds the first rows, and sampleLines their positions in the file.
	sample      [][]string
	sampleLines []int
	// imageColumns lists the columns that name images equally well. Reading the file needs there to be just one.
	imageColumns []int
	// label and splitColumn are the columns of the labels and of each row's split, or -1 if none is known.
	label, splitColumn int
	others             []int         // the columns that could be the label
	split              dataset.Split // the split that the file's path names, if hasSplit
	hasSplit           bool
}

func (l *labelFile) name() string { return l.file.Name }

// openLabelFile opens a table, and returns nil if none of its columns names images.
func (r *reading) openLabelFile(f unpack.File, index *imageIndex) (*labelFile, error) {
	l := &labelFile{file: f, folder: table.Tidy(path.Dir(f.Name)), label: -1, splitColumn: -1}
	spec := &assayv1.DatasetSpec{
		Delimiter: r.Spec.Delimiter, SkipLines: r.Spec.SkipLines, Charset: r.Spec.Charset, Header: r.Spec.Header,
		Quotes: r.Spec.Quotes, Sheet: r.Spec.Sheet,
	}
	if err := l.openWithHeader(spec, index); err != nil {
		return nil, err
	}
	l.imageColumns = l.findImageColumns(index)
	if l.imageColumns == nil && len(l.cells.Names()) == 1 && spec.Delimiter == nil {
		// Words between spaces pass for prose, unless one of them names an image.
		spec.Delimiter, spec.Header = proto.String("space"), r.Spec.Header
		if spaced := *l; spaced.openWithHeader(spec, index) == nil {
			*l = spaced
			l.imageColumns = l.findImageColumns(index)
		}
	}
	if r.Spec.Image != nil {
		column, err := l.cells.Find("image", r.Spec.GetImage())
		if err != nil && l.imageColumns != nil {
			return nil, err
		} else if err == nil {
			l.imageColumns = []int{column}
		}
	}
	if l.imageColumns == nil {
		return nil, nil
	}
	named, _ := splitWords(path.Base(f.Name))
	if len(slices.Compact(named)) < 2 { // A name such as train_test.csv is for no one split.
		l.split, l.hasSplit = splitOfPath(strings.TrimPrefix(table.Tidy(f.Name), index.root))
	}
	if submissionName.MatchString(f.Base()) {
		l.split, l.hasSplit = dataset.Test, true
	}
	l.findOtherColumns()
	return l, nil
}

// openWithHeader opens the table, and decides whether it has a header unless spec says so. A table of words has no
// numbers that would set its header apart, but a header is a first row that names no image.
func (l *labelFile) openWithHeader(spec *assayv1.DatasetSpec, index *imageIndex) error {
	err := l.open(spec)
	if spec.Header != nil || err == nil && l.cells.Unit() != "line" {
		return err
	}
	unheaded := *l
	spec.Header = proto.Bool(false)
	if unheaded.open(spec) == nil {
		switch first := unheaded.firstRowWithImage(index); {
		case first == 0:
			*l = unheaded
			return nil
		case first > 0 && spec.SkipLines == nil && !slices.ContainsFunc(unheaded.sample[:first], couldBeHeader):
			spec.SkipLines = proto.Uint32(uint32(unheaded.sampleLines[first] - 1))
			return l.open(spec)
		}
	}
	if err == nil && l.cells.Headed() {
		return nil
	}
	spec.Header = proto.Bool(true)
	return l.open(spec)
}

// firstRowWithImage returns the index of the first row of the sample that names an image, or -1.
func (l *labelFile) firstRowWithImage(index *imageIndex) int {
	return slices.IndexFunc(l.sample, func(cells []string) bool {
		return slices.ContainsFunc(cells, func(cell string) bool {
			_, extension := splitExtension(cell)
			return extension != "" || index.find(cell, l.folder) != nil
		})
	})
}

// couldBeHeader reports whether a row is more than a title, which has only its first cell.
func couldBeHeader(cells []string) bool { return len(cells) == 1 || strings.Join(cells[1:], "") != "" }

// open opens the table and takes its first rows.
func (l *labelFile) open(spec *assayv1.DatasetSpec) (err error) {
	l.sample, l.sampleLines = nil, nil
	l.cells, err = table.OpenCells(l.file, spec)
	if err != nil {
		return err
	}
	err = l.cells.Each(func(at int, cells []string) error {
		l.sample, l.sampleLines = append(l.sample, slices.Clone(cells)), append(l.sampleLines, at)
		if len(l.sample) == sampleRows {
			return errEnoughRows
		}
		return nil
	})
	if err != nil && len(l.sample) == 0 { // A fault further down is reported when the whole file is read.
		return fmt.Errorf("%s: %w", l.name(), err)
	}
	return nil
}

// findImageColumns returns the columns that name images best. In such a column, most cells end in the extension of an
// image, or else name different images of the source. Cells with extensions are the surer sign, since small numbers in
// any column may match images such as 1.png.
func (l *labelFile) findImageColumns(index *imageIndex) (best []int) {
	var bestScore []int
	for column := range l.cells.Names() {
		withExtension, images := 0, map[int]bool{}
		for _, cells := range l.sample {
			if _, extension := splitExtension(cells[column]); extension != "" {
				withExtension++
			}
			if found := index.find(cells[column], l.folder); found != nil {
				images[found[0]] = true
			}
		}
		score := []int{min(len(images), 1), 2 * withExtension / (len(l.sample) + 1), len(images)}
		if score[1] == 0 && 2*len(images) <= len(l.sample) {
			continue
		} else if order := slices.Compare(score, bestScore); order > 0 {
			best, bestScore = []int{column}, score
		} else if order == 0 {
			best = append(best, column)
		}
	}
	if named := onlyNamed(l.cells.Names(), best, imageColumnNames); named >= 0 {
		return []int{named}
	}
	return best
}

// findOtherColumns finds the column of splits, and the label if the file shows which column that is.
func (l *labelFile) findOtherColumns() {
	names := l.cells.Names()
	for column, name := range names {
		isRowNumber := column == 0 && l.cells.Headed() && (name == "column 1" || name == "unnamed: 0")
		namesSplits := !slices.ContainsFunc(l.sample, func(cells []string) bool {
			_, ok := splitOfCell(cells[column])
			return !ok
		})
		if namesSplits && slices.Contains(splitColumnNames, plainName(name)) {
			l.splitColumn = column
		} else if !isRowNumber && !slices.Contains(l.imageColumns, column) {
			l.others = append(l.others, column)
		}
	}
	l.label = namedAsLabel(names, l.others)
	// A list without a header may go on after the class, as Tiny ImageNet's does with the corners of a box.
	startsWithName := !l.cells.Headed() && len(l.others) > 0 && len(l.sample) > 0 &&
		nameWord.MatchString(l.sample[0][l.others[0]])
	if l.label < 0 && (len(l.others) == 1 || startsWithName) {
		l.label = l.others[0]
	}
}

func splitOfCell(cell string) (dataset.Split, bool) {
	split, _, ok := splitOfFolder(cell, false)
	return split, ok
}

// hasNamedLabel reports whether the name of the label's column says that it is the label.
func (l *labelFile) hasNamedLabel() bool { return namedAsLabel(l.cells.Names(), l.others) >= 0 }

// claimsToLabel reports whether the file's name or its column's name says that it gives labels, and not other facts
// about the images.
func (l *labelFile) claimsToLabel() bool {
	if l.label < 0 || slices.Contains(captionColumnNames, plainName(l.cells.Names()[l.label])) {
		return false
	}
	return l.hasNamedLabel() || l.hasSplit || labelFileName.MatchString(l.file.Base())
}

// settleLabel chooses the label's column in a file that is to be read. first is the first training file to have been
// settled, or nil if there is none yet. tests lists the files that name test images.
func (r *reading) settleLabel(l, first *labelFile, tests []*labelFile) (err error) {
	names := l.cells.Names()
	isTraining := !l.hasSplit || l.split == dataset.Train
	switch {
	case len(l.imageColumns) > 1:
		return askForColumn(l.name(), "names the images", "image", names, l.imageColumns)
	case submissionName.MatchString(l.file.Base()):
		l.label = -1
	case r.Spec.Label != nil:
		l.label, err = l.cells.Find("label", r.Spec.GetLabel())
		if err != nil && l.hasSplit && l.split == dataset.Test {
			l.label, err = -1, nil
		} else if err == nil && l.label == l.imageColumns[0] {
			err = errors.New("label names the column of the images; set it to the column of their labels")
		}
	case first != nil && !isTraining && l.cells.Headed() && first.cells.Headed():
		label := first.cells.Names()[first.label]
		if i := slices.Index(names, label); i >= 0 || !l.hasNamedLabel() {
			l.label = i
		}
	case len(l.others) > 0 && l.label < 0:
		asked := slices.Clone(l.others) // A submission has the column to predict, and a file of test images lacks it.
		for _, test := range tests {
			asked = slices.DeleteFunc(asked, func(i int) bool {
				return slices.Contains(test.cells.Names(), names[i]) != submissionName.MatchString(test.file.Base())
			})
		}
		if len(asked) != 1 {
			return askForColumn(l.name(), "is to be predicted", "label", names, l.others)
		}
		l.label = asked[0]
	}
	return err
}

// A labelRow is one row of a file of labels.
type labelRow struct {
	at          int
	name, label string
	split       dataset.Split
	hasSplit    bool
}

func (l *labelFile) place(row labelRow) string {
	return fmt.Sprintf("%s %s %d", l.name(), l.cells.Unit(), row.at)
}

// each calls visit with each row of the file.
func (l *labelFile) each(visit func(labelRow) error) error {
	var stopped error
	err := l.cells.Each(func(at int, cells []string) error {
		row := labelRow{at: at, name: cells[l.imageColumns[0]], split: l.split, hasSplit: l.hasSplit}
		if l.label >= 0 {
			row.label = strings.Clone(cells[l.label])
		}
		if l.splitColumn >= 0 {
			row.split, row.hasSplit = splitOfCell(cells[l.splitColumn])
			if !row.hasSplit {
				return fmt.Errorf("%s %d has the split %.40q; change it to train, val or test",
					l.cells.Unit(), at, cells[l.splitColumn])
			}
		}
		stopped = visit(row)
		return stopped
	})
	if err != nil && stopped == nil {
		return fmt.Errorf("%s: %w", l.name(), err)
	}
	return stopped
}
