package table

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// A page's levels and dictionary indices are stored as runs, each with a count. The library expands a run before it
// compares the count with the page's header, so six forged bytes could take gigabytes. The counts are checked here.

var errLongRuns = errors.New("a page's runs have far more values than its header says")

// sparePageValues is how many values a page may have beyond those in its header. Writers pad the last run.
const sparePageValues = 1 << 16

// A runChecker checks the runs of one page after another, and reuses its buffers.
type runChecker struct{ stored, unpacked []byte }

// check returns an error if a data page of a leaf would expand to far more values than its header says. A page that
// cannot be unpacked passes, since the library refuses it if its column is ever read.
func (c *runChecker) check(leaf *parquet.Column, codec format.CompressionCodec, h *format.PageHeader,
	body *io.SectionReader,
) error {
	v1, v2, isV2 := h.DataPageHeader.V, h.DataPageHeaderV2.V, h.Type == format.DataPageV2
	count, encoding := v1.NumValues, v1.Encoding
	if isV2 {
		count, encoding = v2.NumValues, v2.Encoding
	}
	levels := []int{leaf.MaxRepetitionLevel(), leaf.MaxDefinitionLevel()}
	if !isV2 && h.Type != format.DataPage || encoding == format.Plain && slices.Max(levels) == 0 {
		return nil
	}
	c.stored = slices.Grow(c.stored[:0], int(body.Size()))[:body.Size()]
	if _, err := io.ReadFull(body, c.stored); err != nil {
		return err
	}
	page, most := c.stored, uint64(max(count, 0))+sparePageValues
	if !isV2 {
		page = c.unpack(page, codec, h)
	}
	for i, length := range []int32{v2.RepetitionLevelsByteLength, v2.DefinitionLevelsByteLength} {
		var runs []byte
		if isV2 {
			runs, page = cutBytes(page, uint64(max(length, 0)))
		} else if levels[i] > 0 {
			runs, page = cutPrefixed(page)
		}
		if !runsFit(runs, bits.Len(uint(levels[i])), most) {
			return errLongRuns
		}
	}
	if isV2 && encoding != format.Plain && (!v2.IsCompressed.Valid || v2.IsCompressed.V) {
		page = c.unpack(page, codec, h)
	}
	if !valuesFit(page, encoding, most) {
		return errLongRuns
	}
	return nil
}

// unpack returns the unpacked bytes of a page, or nil if they cannot be unpacked.
func (c *runChecker) unpack(page []byte, codec format.CompressionCodec, h *format.PageHeader) []byte {
	if codec == format.Uncompressed {
		return page
	}
	size := int(max(h.UncompressedPageSize, 0))
	for _, known := range checkedCodecs {
		if known.CompressionCodec() == codec {
			c.unpacked = slices.Grow(c.unpacked[:0], size)[:size]
			if unpacked, err := known.Decode(c.unpacked, page); err == nil {
				return unpacked
			}
		}
	}
	return nil
}

// valuesFit reports whether the values of a page claim to be at most so many.
func valuesFit(values []byte, encoding format.Encoding, most uint64) bool {
	switch {
	case len(values) == 0:
	case encoding == format.RLEDictionary,
		encoding == format.PlainDictionary: //nolint:staticcheck // Many files still have this older name.
		return runsFit(values[1:], int(values[0]), most)
	case encoding == format.RLE: // These are booleans.
		runs, _ := cutPrefixed(values)
		return runsFit(runs, 1, most)
	case encoding == format.DeltaBinaryPacked, encoding == format.DeltaLengthByteArray,
		encoding == format.DeltaByteArray:
		for range 3 { // The values start with the size of a block, the number of its parts, and their own count.
			claimed, n := binary.Uvarint(values)
			if claimed > most {
				return false
			}
			values = values[max(n, 0):]
		}
	}
	return true
}

// runsFit reports whether runs of values of a width in bits add up to at most so many values.
func runsFit(runs []byte, width int, most uint64) bool {
	for {
		header, n := binary.Uvarint(runs)
		if n <= 0 {
			return true
		}
		count, size := min(header>>1, most+1), uint64(width+7)/8
		if isPacked := header&1 != 0; isPacked || count == 0 { // A packed run counts groups of eight values.
			count, size = 8*count, count*uint64(width)
		}
		if count > most {
			return false
		}
		most -= count
		_, runs = cutBytes(runs[n:], size)
	}
}

// cutBytes splits data after n bytes, or at its end if it has fewer.
func cutBytes(data []byte, n uint64) (head, rest []byte) {
	n = min(n, uint64(len(data)))
	return data[:n], data[n:]
}

// cutPrefixed removes from data a block that starts with its own length.
func cutPrefixed(data []byte) (block, rest []byte) {
	if len(data) < 4 {
		return nil, nil
	}
	return cutBytes(data[4:], uint64(binary.LittleEndian.Uint32(data)))
}
