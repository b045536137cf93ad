package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"
)

// FuzzParquetRuns gives the checker any bytes as a page of any kind. It also gives them to the library as levels and as
// dictionary indices, which must not expand past the limit if the checker has passed them.
func FuzzParquetRuns(f *testing.F) {
	type row struct {
		Required int32
		Optional *int32
		Repeated []int32
	}
	var stored bytes.Buffer
	if err := parquet.Write(&stored, []row{{}}); err != nil {
		f.Fatal(err)
	}
	file, err := parquet.OpenFile(bytes.NewReader(stored.Bytes()), int64(stored.Len()))
	if err != nil {
		f.Fatal(err)
	}
	leaves, long := file.Root().Columns(), append(binary.AppendUvarint(nil, 1<<21), 1)
	for kind := range uint8(12) {
		for _, body := range [][]byte{long, {4, 1, 3, 0xaa}, []byte("\x02\x00\x00\x00\x04\x01\x01\x04\x01")} {
			f.Add(body, kind, uint8(format.RLEDictionary), int8(2), uint8(1))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte, kind, encoding uint8, levelBytes int8, width uint8) {
		const values = 2
		check := func(leaf int, codec format.CompressionCodec, h *format.PageHeader, page []byte) error {
			section := io.NewSectionReader(bytes.NewReader(page), 0, int64(len(page)))
			return new(runChecker).check(leaves[leaf], codec, h, section)
		}
		h := &format.PageHeader{UncompressedPageSize: 64}
		h.Type = []format.PageType{format.DataPage, format.DataPageV2}[kind%2]
		v1, v2 := &h.DataPageHeader.V, &h.DataPageHeaderV2.V
		v1.NumValues, v1.Encoding = values, format.Encoding(encoding%10)
		v2.NumValues, v2.Encoding = values, v1.Encoding
		v2.RepetitionLevelsByteLength, v2.DefinitionLevelsByteLength = int32(levelBytes/2), int32(levelBytes)
		codec := []format.CompressionCodec{format.Uncompressed, format.Snappy}[kind/2%2]
		if err := check(int(kind/4%3), codec, h, body); err != nil && !errors.Is(err, errLongRuns) {
			t.Fatal(err)
		}

		// The library panics on some runs that are cut off, so it is guarded here as it is in the reader.
		var levels []byte
		var indices []int32
		h.Type, v1.Encoding = format.DataPage, format.Plain
		prefixed := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
		if check(1, format.Uncompressed, h, prefixed) == nil {
			_ = GuardParquet(func() (err error) {
				levels, err = (&rle.Encoding{BitWidth: 1}).DecodeLevels(nil, body)
				return err
			})
		}
		v1.Encoding = format.RLEDictionary
		if page := append([]byte{width % 33}, body...); check(0, format.Uncompressed, h, page) == nil {
			_ = GuardParquet(func() (err error) {
				indices, err = parquet.RLEDictionary.DecodeInt32(nil, page)
				return err
			})
		}
		if max(len(levels), len(indices)) > values+sparePageValues {
			t.Errorf("the checker has passed %d levels and %d indices", len(levels), len(indices))
		}
	})
}
