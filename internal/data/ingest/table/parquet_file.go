package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// GuardParquet runs a call into the Parquet library, and turns its error or panic into an error for the user.
func GuardParquet(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil && !errors.Is(err, errPageTooLarge) {
			err = advise(fmt.Errorf("the Parquet file is cut off or damaged (%s)", err.Error()), saveAgain)
		}
	}()
	return call()
}

// OpenParquet opens a Parquet file, and refuses one whose metadata claims more than the limits allow.
func OpenParquet(file unpack.File) (*parquet.File, error) {
	content, err := file.RandomAccess()
	if err != nil {
		return nil, err
	}
	var f *parquet.File
	if err := GuardParquet(func() (err error) {
		f, err = parquet.OpenFile(content, content.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true),
			parquet.FileCompressionCodecs(checkedCodecs...))
		return err
	}); err != nil {
		return nil, err
	}
	var unpacked, rows float64
	for _, group := range f.Metadata().RowGroups {
		unpacked, rows = unpacked+float64(group.TotalByteSize), rows+float64(group.NumRows)
	}
	columns := f.Root().Columns()
	if f.NumRows() < 0 || f.NumRows() > dataset.MaxRows || len(columns) < 1 || len(columns) > maxColumns+1 ||
		unpacked > float64(file.Limit()) {
		return nil, fmt.Errorf("the Parquet file claims %d rows of %d columns in %.0f bytes, "+
			"and must have up to %d rows of 1 to %d columns in at most %d",
			f.NumRows(), len(columns), unpacked, dataset.MaxRows, maxColumns+1, file.Limit())
	}
	return f, GuardParquet(func() error {
		if rows > float64(f.NumRows()) { // A reader that trusted the smaller count would lose the last rows.
			return fmt.Errorf("it claims %d rows, and its row groups have %.0f", f.NumRows(), rows)
		}
		return checkPages(f, content)
	})
}

// The library allocates whatever a page's header claims. So a page may claim more than these amounts only if its
// stored bytes are many enough to make the claim credible.
const (
	freePageBytes  = 64 << 20
	freePageValues = 1 << 24
	maxPageRatio   = 64 // the most unpacked bytes, or values, for each stored byte of a larger page
)

var errPageTooLarge = advise(
	fmt.Errorf("a page of the Parquet file claims more than %d bytes or %d values, and over %d times its stored size",
		freePageBytes, freePageValues, maxPageRatio), smallerPages)

// checkPages reads the header of each page, and returns an error if one claims sizes that the file cannot back.
func checkPages(f *parquet.File, content *io.SectionReader) error {
	buffered, left := bufio.NewReaderSize(nil, 512), content.Size()
	leaves, runs := leavesOf(f.Root()), new(runChecker)
	for _, group := range f.Metadata().RowGroups {
		for i, chunk := range group.Columns {
			at, size := chunk.MetaData.DataPageOffset, chunk.MetaData.TotalCompressedSize
			if dictionary := chunk.MetaData.DictionaryPageOffset; dictionary > 0 && (at == 0 || dictionary < at) {
				at = dictionary
			}
			if at < 0 || size < 0 || size > left || size > content.Size()-at {
				return errors.New("a column lies outside the file")
			}
			left -= size
			for end := at + size; at < end && chunk.MetaData.NumValues > 0; {
				rest := io.NewSectionReader(content, at, end-at)
				buffered.Reset(rest)
				var header format.PageHeader
				if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(buffered)).
					Decode(&header); err != nil {
					return err
				}
				read, _ := rest.Seek(0, io.SeekCurrent) // Asking for the position cannot fail.
				start := at + read - int64(buffered.Buffered())
				at = start + int64(header.CompressedPageSize)
				if header.CompressedPageSize < 0 || at > end {
					return errors.New("a page lies outside its column")
				} else if !isCredible(&header) {
					return errPageTooLarge
				}
				body := io.NewSectionReader(content, start, at-start)
				if err := runs.check(leaves[i], chunk.MetaData.Codec, &header, body); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// leavesOf returns the columns under c that store values, in the order of the file.
func leavesOf(c *parquet.Column) (leaves []*parquet.Column) {
	if c.Leaf() {
		return []*parquet.Column{c}
	}
	for _, member := range c.Columns() {
		leaves = append(leaves, leavesOf(member)...)
	}
	return leaves
}

func isCredible(header *format.PageHeader) bool {
	backed := maxPageRatio * int64(header.CompressedPageSize)
	values := max(header.DataPageHeader.V.NumValues, header.DataPageHeaderV2.V.NumValues,
		header.DictionaryPageHeader.V.NumValues)
	return int64(header.UncompressedPageSize) <= max(freePageBytes, backed) &&
		int64(values) <= max(freePageValues, backed)
}
