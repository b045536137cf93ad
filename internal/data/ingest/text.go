package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/charset"
)

const defaultContext = 64

func (r *reading) openText(files []unpack.File) (*source, error) {
	splits, err := r.bySplit(files)
	if err != nil {
		return nil, err
	}
	r.noteParts(splits)
	length := cmp.Or(int(r.Spec.GetContext()), r.Context, defaultContext)
	src := &source{layout: dataset.Layout{Shape: []int{length}, Storage: dataset.Text, Targets: length}}
	for split, files := range splits {
		if len(files) == 0 {
			continue
		}
		src.splits[split].each = func(emit func([]byte) error) error {
			for _, f := range files {
				if err := r.textRows(f, length, emit); err != nil {
					return err
				}
			}
			return nil
		}
	}
	if r.Spec.Format == nil && r.Spec.Context == nil && r.Context == 0 {
		r.note("%s is read as plain text, for a language model; set format to table if it is one",
			splits[dataset.Train][0].Name)
	}
	return src, nil
}

// textRows cuts a text file into rows of length+1 bytes. Each row starts with the last byte of the previous row, so
// that every byte but the file's first is a target exactly once. A tail that is too short for a row is dropped.
func (r *reading) textRows(f unpack.File, length int, emit func([]byte) error) error {
	file, err := f.Open()
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	defer file.Close()
	text, row := charset.Decode(file.Reader, r.Spec.GetCharset()), make([]byte, length+1)
	for kept := 0; ; kept = 1 {
		n, err := io.ReadFull(text, row[kept:])
		ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		switch {
		case ended && kept == 0:
			return fmt.Errorf("%s holds only %.80q, and one row of text takes %d bytes; give it more, or lower context",
				f.Name, row[:n], len(row))
		case ended:
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		if err := emit(row); err != nil {
			return err
		}
		row[0] = row[length]
	}
}
