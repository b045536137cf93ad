package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// A checkedCodec unpacks a page to no more than the size in the page's header, which checkPages has bounded. The
// library's own codecs grow their buffer for as long as the page yields bytes.
type checkedCodec struct{ compress.Codec }

var checkedCodecs = []compress.Codec{
	checkedCodec{&parquet.Snappy}, checkedCodec{&parquet.Gzip}, checkedCodec{&parquet.Zstd},
	checkedCodec{&parquet.Brotli}, checkedCodec{&parquet.Lz4Raw},
}

var errPageOverflows = errors.New("a page unpacks to more bytes than its header says")

// zstdDecoder returns a decoder that never grows the buffer that it is given.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

// Decode unpacks src into dst, whose length is the size in the page's header.
func (c checkedCodec) Decode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 { // Spark writes no bytes if all of a page's values are null.
		return dst[:0], nil
	}
	switch c.CompressionCodec() {
	case format.Gzip:
		r, err := gzip.NewReader(bytes.NewReader(src))
		if err != nil {
			return nil, err
		}
		return readPage(dst, r)
	case format.Brotli:
		return readPage(dst, brotli.NewReader(bytes.NewReader(src)))
	case format.Lz4Raw:
		n, err := lz4.UncompressBlock(src, dst)
		return dst[:n], err
	case format.Zstd:
		decoder, err := zstdDecoder()
		if err == nil {
			dst, err = decoder.DecodeAll(src, dst[:0])
		}
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			err = errPageOverflows
		}
		return dst, err
	default:
		if claimed, _ := binary.Uvarint(src); claimed > uint64(len(dst)) { // A Snappy block starts with its size.
			return nil, errPageOverflows
		}
		return c.Codec.Decode(dst, src)
	}
}

// readPage reads all of r into dst, and returns an error if it does not fit.
func readPage(dst []byte, r io.Reader) ([]byte, error) {
	var spare [1]byte
	for filled := 0; ; {
		room := dst[filled:]
		if len(room) == 0 {
			room = spare[:]
		}
		n, err := r.Read(room)
		filled += n
		switch {
		case filled > len(dst):
			return nil, errPageOverflows
		case errors.Is(err, io.EOF):
			return dst[:filled], nil
		case err != nil:
			return nil, err
		}
	}
}
