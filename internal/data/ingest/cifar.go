package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/charset"
)

// cifarPixels is the number of pixel bytes in a CIFAR record. A CIFAR file has no header. Each record holds its
// labels, one byte each, and then the red, green and blue planes of 32 x 32 pixels. CIFAR-10 has one label, and
// CIFAR-100 has a coarse label and a fine label.
const cifarPixels = 3 * 32 * 32

// A cifarKind describes the files of CIFAR-10, or of CIFAR-100 with one choice of label.
type cifarKind struct {
	train, test, names string // regular expressions for the file names
	labelBytes, label  int    // the number of label bytes in a record, and the index of the byte to use
	classes            int
}

// cifarKinds is indexed by the label option, which is empty for CIFAR-10.
var cifarKinds = map[string]cifarKind{
	"": {
		train: `data_batch_\d+\.bin`, test: `test_batch\.bin`, names: `batches\.meta\.txt`,
		labelBytes: 1, label: 0, classes: 10,
	},
	"coarse": {
		train: `train\.bin`, test: `test\.bin`, names: `coarse_label_names\.txt`,
		labelBytes: 2, label: 0, classes: 20,
	},
	"fine": {
		train: `train\.bin`, test: `test\.bin`, names: `fine_label_names\.txt`,
		labelBytes: 2, label: 1, classes: 100,
	},
}

func named(files []unpack.File, pattern string) []unpack.File {
	whole := regexp.MustCompile("^" + pattern + "$")
	return filter(files, func(f unpack.File) bool { return whole.MatchString(f.Base()) })
}

func claimsCIFAR(files []unpack.File) bool {
	return len(named(files, cifarKinds[""].train))+len(named(files, cifarKinds["fine"].train)) > 0
}

func (r *reading) openCIFAR(files []unpack.File) (*source, error) {
	label, batches := r.Spec.GetLabel(), named(files, cifarKinds[""].train)
	switch {
	case len(batches) > 0 && label != "":
		return nil, errors.New("label does not apply to CIFAR-10, which has one kind of label; remove it")
	case len(batches) == 0:
		label = cmp.Or(label, "fine")
		if err := oneOf("label", &label, "fine", "coarse"); err != nil {
			return nil, err
		}
	}
	all := named(files, `(data_batch_\d+|test_batch|train|test)\.bin`)
	if slices.ContainsFunc(all, func(f unpack.File) bool { return path.Dir(f.Name) != path.Dir(all[0].Name) }) {
		return nil, fmt.Errorf("the source holds CIFAR files in several folders (%s); set file to the folder to read",
			listFiles(all))
	}
	if err := r.checkBatches(files, label == ""); err != nil {
		return nil, err
	}
	kind := cifarKinds[label]
	classes, err := kind.classNames(named(files, kind.names))
	if err != nil {
		return nil, err
	}
	layout := dataset.Layout{Shape: []int{3, 32, 32}, Storage: dataset.Pixels, Classes: classes, Targets: 1}
	src := &source{layout: layout}
	for split, pattern := range map[dataset.Split]string{dataset.Train: kind.train, dataset.Test: kind.test} {
		// A file often lies beside its own .gz, and only one of the two is read.
		parts := slices.CompactFunc(named(files, pattern), func(a, b unpack.File) bool { return a.Base() == b.Base() })
		if len(parts) > 0 {
			src.splits[split].each = func(emit func([]byte) error) error {
				for _, f := range parts {
					if err := kind.rows(f, len(classes), emit); err != nil {
						return err
					}
				}
				return nil
			}
		}
	}
	return src, nil
}

// checkBatches returns an error if a folder lacks some of CIFAR's files, as happens after an interrupted download.
// ten selects the file list of CIFAR-10, and otherwise that of CIFAR-100 is used.
func (r *reading) checkBatches(files []unpack.File, ten bool) error {
	whole := []string{"train.bin", "test.bin"}
	if ten {
		whole = []string{
			"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin",
			"test_batch.bin",
		}
	}
	lacking := slices.DeleteFunc(whole, func(name string) bool { return len(named(files, regexp.QuoteMeta(name))) > 0 })
	if len(lacking) == 0 || r.lone || r.Spec.GetPartial() {
		return nil
	}
	return fmt.Errorf("the source lacks %s of CIFAR's files; download it again, "+
		"or set partial to read only what is there", strings.Join(lacking, ", "))
}

// classNames reads the class names from the first file, one name a line. If there is no such file, the classes are
// named by their numbers.
func (k cifarKind) classNames(files []unpack.File) (names []string, err error) {
	if len(files) == 0 {
		return numbered(nil, k.classes), nil
	}
	head, err := files[0].Head()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files[0].Name, err)
	}
	text := charset.Text(head)
	if looksBinary(text) {
		return nil, fmt.Errorf("%s looks like binary data, or UTF-16 without a byte-order mark; "+
			"save it as UTF-8, or remove it", files[0].Name)
	}
	names = strings.Fields(text)
	if len(names) != k.classes || !utf8.ValidString(text) {
		return nil, fmt.Errorf("%s must list %d classes, and has %d words; download it again, or remove it",
			files[0].Name, k.classes, len(names))
	}
	return names, nil
}

func (k cifarKind) rows(f unpack.File, classes int, emit func([]byte) error) error {
	r, err := f.Open()
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	defer r.Close()
	// Pixels can have any value, but the first byte of a valid file is a label, which is small.
	if head, _ := r.Peek(512); len(head) < 512 || int(head[0]) >= cifarKinds["coarse"].classes {
		return fmt.Errorf("%s is not a CIFAR file: it looks like %s", f.Name, resemblance(head, ""))
	}
	record := make([]byte, k.labelBytes+cifarPixels+4)
	for row := 1; ; row++ {
		n, err := io.ReadFull(r, record[:k.labelBytes+cifarPixels])
		switch label := int(record[k.label]); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("%s is cut off, or is not a CIFAR file: row %d has %d of its %d bytes; "+
				"download it again", f.Name, row, n, k.labelBytes+cifarPixels)
		case err != nil:
			return fmt.Errorf("%s: %w", f.Name, err)
		case label >= classes:
			return fmt.Errorf("%s is damaged, or is not a CIFAR file: row %d has the label %d, "+
				"and there are %d classes; download it again", f.Name, row, label, classes)
		default:
			setFloat(record[k.labelBytes+cifarPixels:], 0, float32(label))
		}
		if err := emit(record[k.labelBytes:]); err != nil {
			return err
		}
	}
}
