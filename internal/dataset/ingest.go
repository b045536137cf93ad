package dataset

import (
	"bufio"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/random"
)

// MNISTSmall names the built-in dataset. mnist-small/README.md gives its credit.
const MNISTSmall = "mnist-small"

//go:embed mnist-small/*.gz
var builtIn embed.FS

// A Put stores a blob. It must not keep data.
type Put func(data []byte) (blob.Hash, error)

// A source is a user's files, opened by the reader of their format.
type source struct {
	layout Manifest // all but the parts; Classes is final once every row is read
	splits [Test + 1]rowStream
}

// A rowStream reads the rows of one split, once, in their stored form. The zero
// value is a split that the files do not have.
type rowStream struct {
	rows int
	next func(row []byte) error
}

// Ingest reads the dataset at path, and stores its shards and its manifest.
func Ingest(ctx context.Context, path string, put Put) (*Manifest, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s does not exist", path)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, fmt.Errorf("%s is a file; name the folder that holds the IDX images and labels", path)
	}
	m, err := ingestFolder(ctx, os.DirFS(path), put)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// IngestBuiltIn is Ingest for the dataset that is part of the program.
func IngestBuiltIn(ctx context.Context, put Put) (*Manifest, error) {
	return ingestFolder(ctx, builtIn, put)
}

func ingestFolder(ctx context.Context, folder fs.FS, put Put) (*Manifest, error) {
	src, closeFiles, err := openIDX(folder)
	defer closeFiles()
	if err != nil {
		return nil, err
	}
	m, train := &src.layout, src.splits[Train]
	m.Format = format
	if err := m.checkLayout(); err != nil {
		return nil, err
	}
	shuffled, discard, err := shuffle(ctx, train, m.RowBytes())
	defer discard()
	if err != nil {
		return nil, err
	}
	streams := src.splits
	streams[Train].next = shuffled
	if streams[Test].next == nil {
		// The last tenth of the shuffled rows is held out.
		streams[Test] = rowStream{train.rows / 10, shuffled}
		streams[Train].rows -= train.rows / 10
	}
	for split, stream := range streams {
		if *m.Part(Split(split)), err = m.cut(ctx, stream, put); err != nil {
			return nil, err
		}
	}
	_, err = put(m.Encode())
	return m, err
}

// shuffle copies the rows to a temporary file, and returns a function that reads
// them back in an order that depends only on their number. Files often come
// sorted by class, which would leave each slot with a class or two.
func shuffle(ctx context.Context, s rowStream, rowBytes int) (next func([]byte) error, discard func(), err error) {
	spool, err := os.CreateTemp("", "assay-ingest-*")
	if err != nil {
		return nil, func() {}, err
	}
	discard = func() { _, _ = spool.Close(), os.Remove(spool.Name()) }
	w, row := bufio.NewWriterSize(spool, shardBytes), make([]byte, rowBytes)
	for i := 0; i < s.rows && err == nil; i++ {
		if err = errors.Join(ctx.Err(), s.next(row)); err == nil {
			_, err = w.Write(row)
		}
	}
	order, position := random.Stream{Purpose: random.IngestOrder}.Permutation(s.rows), 0
	next = func(row []byte) error {
		_, err := spool.ReadAt(row, int64(order.At(position))*int64(rowBytes))
		position++
		return err
	}
	return next, discard, errors.Join(err, w.Flush())
}

// cut stores a stream as shards.
func (m *Manifest) cut(ctx context.Context, s rowStream, put Put) (Part, error) {
	part, rowBytes, shardRows := Part{Rows: s.rows}, m.RowBytes(), m.shardRows()
	buffer := make([]byte, shardRows*rowBytes)
	for first := 0; first < s.rows; first += shardRows {
		shard := buffer[:min(shardRows, s.rows-first)*rowBytes]
		for at := 0; at < len(shard); at += rowBytes {
			if err := s.next(shard[at : at+rowBytes]); err != nil {
				return Part{}, err
			}
		}
		hash, err := put(shard)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return Part{}, err
		}
		part.Shards = append(part.Shards, hash)
	}
	return part, nil
}

// Discard is the Put of a caller that wants only the manifest.
func Discard(data []byte) (blob.Hash, error) { return blob.Sum(data), nil }
