package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// idxName matches the name of an IDX file, and captures its split and whether it holds images or labels. Examples are
// train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte and emnist-digits-test-images-idx3-ubyte.
var idxName = regexp.MustCompile(
	`(?i)(?:^|[-_.])(train|val|valid|validation|test|t10k)[-_.](images|labels)(?:$|[-_.])`)

// otherFormat matches the extensions of other formats whose files can have IDX-like names, such as train_labels.csv.
var otherFormat = regexp.MustCompile(`\.(csv|tsv|txt|(nd)?json|jsonl|xlsx|parquet|np[yz]|zip|tar|tgz)$`)

func hasIDXName(f unpack.File) bool {
	return idxName.MatchString(f.Base()) && !otherFormat.MatchString(f.Base()) && !hasImageName(f)
}

func claimsIDX(files []unpack.File) bool { return slices.ContainsFunc(files, hasIDXName) }

// findIDX returns each split's images and labels, with their headers read.
func (r *reading) findIDX(files []unpack.File) (found [dataset.Test + 1][2]*idxFile, err error) {
	for _, f := range filter(files, hasIDXName) {
		words := idxName.FindStringSubmatch(f.Base())
		slot := &found[table.SplitsByWord[words[1]]][slices.Index([]string{"images", "labels"}, words[2])]
		switch {
		case *slot == nil:
			*slot = &idxFile{name: f.Name, file: f}
		case (*slot).name+".gz" != f.Name: // A file often lies beside its own .gz, which is skipped.
			return found, fmt.Errorf("both %s and %s look like the %s %s; keep one dataset in the folder, "+
				"or set file to the folder of one", (*slot).name, f.Name, words[1], words[2])
		}
	}
	if test := found[dataset.Test]; test[0] != nil && test[1] == nil {
		r.noteUnlabelled(test[0].name)
		found[dataset.Test][0] = nil
	}
	for split, pair := range found {
		if pair == [2]*idxFile{} {
			continue
		} else if pair[0] == nil || pair[1] == nil {
			return found, fmt.Errorf("%s has no partner; the %s split needs both images and labels, "+
				"so name the folder that holds them",
				cmp.Or(pair[0], pair[1]).name, dataset.Split(split))
		}
		for _, f := range pair {
			if err := f.open(); err != nil {
				return found, err
			}
			f.r.Close()
		}
	}
	if found[dataset.Train][0] == nil {
		return found, errors.New("found no IDX files for training; " +
			"they have names like train-images-idx3-ubyte and train-labels-idx1-ubyte")
	}
	return found, nil
}

// openIDX opens a set of IDX files. The training files determine the layout, and the other splits must match them.
func (r *reading) openIDX(files []unpack.File) (*source, error) {
	found, err := r.findIDX(files)
	if err != nil {
		return nil, err
	}
	images, labels := found[dataset.Train][0], found[dataset.Train][1]
	src := &source{layout: dataset.Layout{Shape: images.shape, Storage: dataset.Float32, Targets: labels.values()}}
	l := &src.layout
	if images.kind == idxByte {
		l.Storage = dataset.Pixels
	}
	if len(l.Shape) == 0 || len(l.Shape) == 2 && l.Storage == dataset.Pixels {
		l.Shape = append([]int{1}, l.Shape...) // A scalar becomes one value, and a grey image gets a channel axis.
	}
	classes := r.wantsClasses(labels.kind == idxFloat || labels.kind == idxDouble)
	for split, pair := range found {
		if pair[0] == nil {
			continue
		} else if pair[0].rows != pair[1].rows {
			return nil, fmt.Errorf("%s has %d rows but %s has %d; they are not a pair",
				pair[0].name, pair[0].rows, pair[1].name, pair[1].rows)
		}
		for i, f := range pair {
			if like := found[dataset.Train][i]; f.kind != like.kind || !slices.Equal(f.shape, like.shape) {
				return nil, fmt.Errorf("the rows of %s (%s) differ from those of %s (%s)",
					f.name, f.describe(), like.name, like.describe())
			}
		}
		src.splits[split] = rowStream{pair[0].rows, func(emit func([]byte) error) error {
			return src.idxRows(pair[0], pair[1], classes, emit)
		}}
	}
	if classes && l.Targets != 1 && r.Spec.LabelKind == nil {
		return nil, fmt.Errorf("%s has %d whole numbers a row, and a class label is one; "+
			"are the images and labels swapped?", labels.name, l.Targets)
	}
	return src, nil
}

// idxRows reads a split's image file and label file in step, and emits each image with its labels as one row.
func (s *source) idxRows(images, labels *idxFile, classes bool, emit func([]byte) error) error {
	for _, f := range []*idxFile{images, labels} {
		rows, kind, shape := f.rows, f.kind, f.shape
		if err := f.open(); err != nil {
			return err
		}
		defer f.r.Close()
		if f.rows != rows || f.kind != kind || !slices.Equal(f.shape, shape) {
			return fmt.Errorf("%s changed while it was being read; try again", f.name)
		}
	}
	l := &s.layout
	return counted(images.rows, l, func(row []byte) error {
		inputs, targets := row[:l.InputBytes()], row[l.InputBytes():]
		err := errors.Join(images.next(inputs, l.Storage), labels.next(targets, dataset.Float32))
		if err != nil || !classes {
			return err
		}
		return s.admitLabels(targets, labels.name, labels.read)
	}).each(emit)
}
