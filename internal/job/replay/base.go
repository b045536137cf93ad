package replay

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/model"
)

// openBaseFile maps the downloaded base of an ONNX model, and checks it. The header must be the one that Assay writes,
// since the ONNX file finds each tensor by its offset.
func (r *replay) openBaseFile(ctx context.Context) error {
	path, want := r.path(model.BaseFile), r.job.Model.BaseHeader()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The file was only read.
	header := make([]byte, len(want))
	if _, err := io.ReadFull(file, header); err != nil || !bytes.Equal(header, want) {
		return fmt.Errorf("%s is not the job's base", path)
	}
	r.baseFile, err = modelfolder.OpenBase(ctx, path, nil)
	if err != nil {
		return err
	}
	r.base = r.baseFile.Base()
	if err := r.checkBase(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// closeBaseFile unmaps the base, if openBaseFile has mapped one.
func (r *replay) closeBaseFile() {
	if r.baseFile != nil {
		r.baseFile.Close()
	}
}
