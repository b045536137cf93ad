package ingest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/data/readoption"
)

// tables reads the rows of a table, which may be in several parts.
func (p *prediction) tables(files []unpack.File) error {
	if len(files) > 1 && !areParts(files) {
		return fmt.Errorf("the input holds %s; name one table, or a folder of its parts", listFiles(files))
	}
	options, noun := tableOptions(files, p.config.Spec)
	for _, name := range readoption.Given(p.config.Spec) {
		if !slices.Contains(strings.Fields(options), name) {
			return fmt.Errorf("%s does not apply to %s; remove it", name, noun)
		}
	}
	c := table.InputConfig{Layout: p.layout, Spec: p.config.Spec, ID: p.config.ID, Note: p.config.Note}
	if p.config.Reading != nil {
		c.Reading = *p.config.Reading
	}
	return table.Inputs(files, c, func(id table.ID, row []float32) error {
		p.id = id
		return p.visitRow(row)
	})
}

// folder reads the files of a folder or an archive: the parts of a table if the model takes one, and otherwise images.
func (p *prediction) folder(files []unpack.File) error {
	loose := withoutDocuments(files)
	if p.layout.Columns == nil || len(loose) == 0 || slices.ContainsFunc(loose, isImage) {
		return p.images(files)
	}
	return p.tables(loose)
}
