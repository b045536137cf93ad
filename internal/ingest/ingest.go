// Package ingest turns a user's files into shards. It reads them once, in bounded memory,
// and either gives the content that the user meant or says why it cannot. Only a client
// runs it on a user's files: servers see blobs alone.
package ingest

import (
	"bufio"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/random"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// mnist-small/README.md gives its credit.
//
//go:embed mnist-small/*.gz
var builtIn embed.FS

// A Put stores a blob. It must not keep data.
type Put func(data []byte) (blob.Hash, error)

// A source is a user's files, opened by the reader of their format.
type source struct {
	layout dataset.Manifest // all but the parts; Classes is final once every row is read
	splits [dataset.Test + 1]rowStream
}

// A rowStream reads the rows of one split, once, in their stored form. The zero
// value is a split that the files do not have.
type rowStream struct {
	rows int
	next func(row []byte) error
}

// Config says what to read, and where it goes.
type Config struct {
	// Spec has the source, and how it is to be read.
	Spec *assayv1.DatasetSpec
	// Context is the row length of plain text, if Spec gives none and this is not 0.
	Context int
	Put     Put
}

// Read reads a dataset, and stores its shards and its manifest.
func Read(ctx context.Context, c Config) (*dataset.Manifest, error) {
	path, put := c.Spec.GetSource(), c.Put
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

// BuiltIn is Read for the dataset that is part of the program.
func BuiltIn(ctx context.Context, put Put) (*dataset.Manifest, error) {
	return ingestFolder(ctx, builtIn, put)
}

func ingestFolder(ctx context.Context, folder fs.FS, put Put) (*dataset.Manifest, error) {
	src, closeFiles, err := openIDX(folder)
	defer closeFiles()
	if err != nil {
		return nil, err
	}
	m, train := &src.layout, src.splits[dataset.Train]
	m.Format = dataset.Format
	if err := m.Validate(); err != nil {
		return nil, err
	}
	shuffled, discard, err := shuffle(ctx, train, m.RowBytes())
	defer discard()
	if err != nil {
		return nil, err
	}
	streams := src.splits
	streams[dataset.Train].next = shuffled
	if streams[dataset.Test].next == nil {
		// The last tenth of the shuffled rows is held out.
		streams[dataset.Test] = rowStream{train.rows / 10, shuffled}
		streams[dataset.Train].rows -= train.rows / 10
	}
	for split, stream := range streams {
		if *m.Part(dataset.Split(split)), err = cut(ctx, m, stream, put); err != nil {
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
	w, row := bufio.NewWriterSize(spool, 256<<10), make([]byte, rowBytes)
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
func cut(ctx context.Context, m *dataset.Manifest, s rowStream, put Put) (dataset.Part, error) {
	part, rowBytes, shardRows := dataset.Part{Rows: s.rows}, m.RowBytes(), m.ShardRows()
	buffer := make([]byte, shardRows*rowBytes)
	for first := 0; first < s.rows; first += shardRows {
		shard := buffer[:min(shardRows, s.rows-first)*rowBytes]
		for at := 0; at < len(shard); at += rowBytes {
			if err := s.next(shard[at : at+rowBytes]); err != nil {
				return dataset.Part{}, err
			}
		}
		hash, err := put(shard)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return dataset.Part{}, err
		}
		part.Shards = append(part.Shards, hash)
	}
	return part, nil
}

// Discard is the Put of a caller that wants only the manifest.
func Discard(data []byte) (blob.Hash, error) { return blob.Sum(data), nil }
