package ingest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
)

// An imageShard is a Parquet file with a column of image files. Hugging Face stores each image as a record of its
// bytes and its path, and other programs store the bytes alone.
type imageShard struct {
	name    string
	file    *parquet.File
	names   []string // the names of the file's columns
	image   int      // the column of the images
	label   int      // the column of the labels, or -1 if there is none
	classes []string // the names that the file's metadata gives to the labels, if any
	// hasOtherImages is true if the file has several columns of images.
	hasOtherImages bool
}

// openImageShards opens the Parquet files among files. It returns nil if the first has no column of images. option is
// the value of the option image, or nil.
func openImageShards(files []unpack.File, option *string) (shards []*imageShard, _ error) {
	for _, f := range files {
		if len(files) > 1 && f.Ext() != ".parquet" {
			continue
		}
		if head, _ := f.Head(); !table.IsParquet(head) && shards == nil { // The reader of tables reports a failure.
			return nil, nil
		}
		file, err := table.OpenParquet(f)
		if err != nil && shards == nil {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		s := &imageShard{name: f.Name, file: file, label: -1}
		var images []int
		for i, c := range file.Root().Columns() {
			s.names = append(s.names, c.Name())
			if shards == nil && s.holdsImages(c) || shards != nil && c.Name() == shards[0].imageName() {
				images = append(images, i)
			}
		}
		switch {
		case images == nil && shards == nil:
			return nil, nil
		case images == nil || imageBytes(file.Root().Columns()[images[0]]) == nil:
			return nil, fmt.Errorf("%s lacks the images that %s has in the column %q; set file to the one to read",
				f.Name, shards[0].name, shards[0].imageName())
		case option != nil && shards == nil && (len(images) > 1 || s.find(*option) >= 0):
			s.image = s.find(*option)
		case len(images) == 1:
			s.image = images[0]
		default:
			s.image = -1
		}
		if !slices.Contains(images, s.image) {
			return nil, askForColumn(f.Name, "holds the images", "image", s.names, images)
		}
		s.hasOtherImages = len(images) > 1
		shards = append(shards, s)
	}
	return shards, nil
}

func (s *imageShard) imageName() string { return s.names[s.image] }

func (s *imageShard) column(i int) *parquet.Column { return s.file.Root().Columns()[i] }

// find returns the index of the column that an option refers to, by name or by a number counted from 1, or else -1.
func (s *imageShard) find(name string) int {
	if i := slices.IndexFunc(s.names, func(own string) bool { return strings.EqualFold(own, name) }); i >= 0 {
		return i
	} else if n, err := strconv.Atoi(name); err == nil && n >= 1 && n <= len(s.names) {
		return n - 1
	}
	return -1
}

// isScalar reports whether a column has one plain value in each row.
func isScalar(c *parquet.Column) bool { return c != nil && c.Leaf() && c.MaxRepetitionLevel() == 0 }

// imageBytes returns the part of a column that could hold image files, or nil if it has none.
func imageBytes(c *parquet.Column) *parquet.Column {
	if !c.Leaf() {
		c = c.Column("bytes")
	}
	if !isScalar(c) || c.Type().Kind() != parquet.ByteArray || c.Type().LogicalType() != nil {
		return nil
	}
	return c
}

// holdsImages reports whether a column has an image among its first rows. A column of sound is laid out alike.
func (s *imageShard) holdsImages(c *parquet.Column) bool {
	content := imageBytes(c)
	if content == nil {
		return false
	}
	values := s.readColumn(content)
	defer values.close()
	for range min(s.file.NumRows(), sampleRows) {
		value, err := values.next()
		if err != nil {
			return false
		} else if !value.IsNull() && picture.Kind(value.ByteArray()) != "" {
			return true
		}
	}
	return false
}

// declaredClasses returns the names that Hugging Face's metadata gives to the numbers in a column, or nil.
func (s *imageShard) declaredClasses(column int) []string {
	var metadata struct {
		Info struct{ Features map[string]json.RawMessage }
	}
	var feature struct{ Names []string }
	text, _ := s.file.Lookup("huggingface")
	if json.Unmarshal([]byte(text), &metadata) != nil ||
		json.Unmarshal(metadata.Info.Features[s.names[column]], &feature) != nil {
		return nil
	}
	return feature.Names
}

// eachImage calls visit with each row's image as a file, and with the path that the row gives the image, if any.
func (s *imageShard) eachImage(source *unpack.Source, visit func(image unpack.File, path string) error) error {
	images := s.readColumn(imageBytes(s.column(s.image)))
	defer images.close()
	var paths *columnReader
	if c := s.column(s.image).Column("path"); isScalar(c) {
		paths = s.readColumn(c)
		defer paths.close()
	}
	for row := range s.file.NumRows() {
		var path string
		image, err := images.next()
		if err == nil && paths != nil {
			path, err = paths.nextText()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.place(row), err)
		}
		var content []byte
		if !image.IsNull() {
			content = bytes.Clone(image.ByteArray()) // The page's memory is reused while the image is being decoded.
		}
		if err := visit(source.Bytes(s.place(row), content), path); err != nil {
			return err
		}
	}
	return nil
}

// place names a row, which is counted from 0.
func (s *imageShard) place(row int64) string { return fmt.Sprintf("%s row %d", s.name, row+1) }

// A columnReader reads the values of a scalar column one after another, and holds one page at a time. It opens each row
// group itself, because the library's reader of a whole column keeps a page of every group until it is closed.
type columnReader struct {
	column int                // the column's index among the file's leaves
	groups []parquet.RowGroup // the row groups that have not been opened yet
	pages  parquet.Pages      // the pages of the open row group, or nil
	page   parquet.Page
	values parquet.ValueReader
}

func (s *imageShard) readColumn(c *parquet.Column) *columnReader {
	return &columnReader{column: c.Index(), groups: s.file.RowGroups()}
}

// next returns the next value, whose bytes are valid until the next call.
func (c *columnReader) next() (parquet.Value, error) {
	var value [1]parquet.Value
	err := table.GuardParquet(func() error {
		for {
			if c.page != nil {
				if n, err := c.values.ReadValues(value[:]); n == 1 {
					return nil
				} else if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
			}
			if err := c.turnPage(); err != nil {
				return err
			}
		}
	})
	return value[0], err
}

// turnPage releases the current page and reads the next, which may be in a later row group.
func (c *columnReader) turnPage() error {
	c.releasePage()
	for c.pages != nil || len(c.groups) > 0 {
		if c.pages == nil {
			c.pages, c.groups = c.groups[0].ColumnChunks()[c.column].Pages(), c.groups[1:]
		}
		page, err := c.pages.ReadPage()
		if err == nil {
			c.page, c.values = page, page.Values()
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		c.close()
	}
	return io.ErrUnexpectedEOF
}

// nextText returns the next value as text, which is empty for a null.
func (c *columnReader) nextText() (string, error) {
	switch value, err := c.next(); {
	case err != nil || value.IsNull():
		return "", err
	case value.Kind() == parquet.Double:
		return strconv.FormatFloat(value.Double(), 'g', -1, 64), nil
	default:
		return value.String(), nil
	}
}

func (c *columnReader) releasePage() {
	if c.page != nil {
		parquet.Release(c.page)
		c.page = nil
	}
}

// close closes the open row group.
func (c *columnReader) close() {
	c.releasePage()
	if c.pages != nil {
		_ = c.pages.Close() // The pages were only read.
		c.pages = nil
	}
}
