package ingest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/dataset"
)

// An IDX file's name says what it holds: train-images-idx3-ubyte.gz,
// t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte.
var idxName = regexp.MustCompile(`(?i)(?:^|[-_.])(train|val|valid|validation|test|t10k)[-_.](images|labels)(?:$|[-_.])`)

var splitsByWord = map[string]dataset.Split{
	"train": dataset.Train, "val": dataset.Validation, "valid": dataset.Validation, "validation": dataset.Validation, "test": dataset.Test, "t10k": dataset.Test,
}

// findIDX returns the paths of each split's images and labels. It looks two
// folders deep, as torchvision keeps them in MNIST/raw.
func findIDX(folder fs.FS) (found [dataset.Test + 1][2]string, err error) {
	stem := func(p string) string { return strings.TrimSuffix(path.Base(p), ".gz") }
	err = fs.WalkDir(folder, ".", func(p string, entry fs.DirEntry, err error) error {
		if err != nil || p == "." {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || strings.Count(p, "/") >= 2) {
			return fs.SkipDir
		}
		words := idxName.FindStringSubmatch(strings.ToLower(entry.Name()))
		if words == nil || hidden || entry.IsDir() {
			return nil
		}
		slot := &found[splitsByWord[words[1]]][slices.Index([]string{"images", "labels"}, words[2])]
		switch {
		case *slot == "":
			*slot = p
		case stem(*slot) != stem(p) || path.Dir(*slot) != path.Dir(p): // a file beside its own .gz is common
			return fmt.Errorf("both %s and %s look like the %s %s; keep one dataset in the folder", *slot, p, words[1], words[2])
		}
		return nil
	})
	return found, err
}

// openIDX opens a folder of IDX files. closeFiles is never nil.
func openIDX(folder fs.FS) (src *source, closeFiles func(), err error) {
	var open []*idxFile
	closeFiles = func() {
		for _, f := range open {
			_ = f.file.Close() // it was only read
		}
	}
	found, err := findIDX(folder)
	if err != nil {
		return nil, closeFiles, err
	}
	if found[dataset.Train] == [2]string{} {
		return nil, closeFiles, errors.New("found no IDX files; a dataset is a folder with names like train-images-idx3-ubyte and train-labels-idx1-ubyte")
	}
	src = new(source)
	for split, paths := range found {
		if paths == [2]string{} {
			continue
		}
		if slices.Contains(paths[:], "") {
			return nil, closeFiles, fmt.Errorf("%s has no partner; the %s split needs both images and labels", paths[0]+paths[1], dataset.Split(split))
		}
		for _, p := range paths {
			f, err := openIDXFile(folder, p)
			if err != nil {
				return nil, closeFiles, err
			}
			open = append(open, f)
		}
		if src.splits[split], err = src.pairIDX(open[:2], open[len(open)-2], open[len(open)-1]); err != nil {
			return nil, closeFiles, err
		}
	}
	return src, closeFiles, nil
}

// pairIDX joins a split's two files into rows. The training files set the layout.
func (s *source) pairIDX(training []*idxFile, images, labels *idxFile) (rowStream, error) {
	if images.rows != labels.rows {
		return rowStream{}, fmt.Errorf("%s has %d rows but %s has %d; they are not a pair", images.name, images.rows, labels.name, labels.rows)
	}
	for i, f := range []*idxFile{images, labels} {
		if like := training[i]; f.kind != like.kind || !slices.Equal(f.shape, like.shape) {
			return rowStream{}, fmt.Errorf("the rows of %s (%s) differ from those of %s (%s)", f.name, f.describe(), like.name, like.describe())
		}
	}
	m := &s.layout
	m.Shape, m.Storage, m.Targets = images.shape, dataset.Float32, labels.values()
	if images.kind == idxByte {
		m.Storage = dataset.Pixels
	}
	if len(m.Shape) == 0 || len(m.Shape) == 2 && m.Storage == dataset.Pixels {
		m.Shape = append([]int{1}, m.Shape...) // one value, or one channel
	}
	classes := labels.kind != idxFloat && labels.kind != idxDouble
	if classes && m.Targets != 1 {
		return rowStream{}, fmt.Errorf("%s has %d whole numbers a row, and a class label is one; are the images and labels swapped?", labels.name, m.Targets)
	}
	return rowStream{images.rows, func(row []byte) error {
		inputs, targets := row[:m.InputBytes()], row[m.InputBytes():]
		if err := errors.Join(images.next(inputs, m.Storage), labels.next(targets, dataset.Float32)); err != nil || !classes {
			return err
		}
		label := math.Float32frombits(binary.LittleEndian.Uint32(targets))
		if label < 0 || label >= dataset.MaxClasses {
			return fmt.Errorf("%s: row %d has the label %.0f, and classes run from 0 to %d", labels.name, labels.read, label, dataset.MaxClasses-1)
		}
		for len(m.Classes) <= int(label) {
			m.Classes = append(m.Classes, strconv.Itoa(len(m.Classes)))
		}
		return nil
	}}, nil
}
