package inference

import (
	"context"
	"errors"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Read turns an uploaded file into the blobs of a dataset. Its answer is a ReadAnswer.
type Read struct {
	Path string
	// Options is the serialized DatasetSpec that says how the file is read.
	Options []byte
	// BaseFiles, unless empty, are the small files of the pretrained model for which the file is read as tokens.
	BaseFiles map[string][]byte
	// BlobDir is the folder of the blob store that gets the dataset's shards and its manifest.
	BlobDir string
}

// A ReadAnswer describes the dataset that a Read has stored.
type ReadAnswer struct {
	// Hash is the hash of the dataset's manifest.
	Hash blob.Hash
	// Reading says how a trained model reads new rows of a table, and is nil for any other file.
	Reading *assayv1.DatasetSpec_Reading
	Notes   []string
}

// read carries out a Read.
func (s *server) read(ctx context.Context, o *Read) (any, error) {
	// Rows are streamed, so reading takes little more memory for a large file than for a modest one.
	const fileCopies, mostBytes, maxUnpackedBytes = 8, 256 << 20, 2 << 30
	info, err := os.Stat(o.Path)
	if err != nil {
		return nil, err
	}
	tokenizerBytes := tokenizerCopies * int64(len(o.BaseFiles[modelindex.TokenizerFile]))
	if err := s.reserve(min(fileCopies*info.Size(), mostBytes) + tokenizerBytes); err != nil {
		return nil, err
	}
	options := new(assayv1.DatasetSpec)
	blobs, err := blobstore.OpenCache(o.BlobDir)
	if err = errors.Join(err, proto.Unmarshal(o.Options, options)); err != nil {
		return nil, err
	}
	options.Origin = &assayv1.DatasetSpec_Source{Source: o.Path}
	notes := []string{}
	c := ingest.Config{
		Spec: options, Put: blobs.Put, MaxBytes: maxUnpackedBytes, Summary: new(ingest.Summary),
		Note: func(text string) { notes = append(notes, text) },
	}
	var m *dataset.Manifest
	if len(o.BaseFiles) == 0 {
		m, err = ingest.Read(ctx, c)
	} else {
		m, err = tokenrows.Read(ctx, c, o.BaseFiles)
	}
	if err != nil {
		return nil, refuseFile(o.Path, err)
	}
	return ReadAnswer{Hash: m.Hash(), Reading: c.Summary.Reading, Notes: notes}, nil
}
