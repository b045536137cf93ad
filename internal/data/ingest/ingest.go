// Package ingest turns a user's files into shards. It streams them, in bounded memory, and
// either gives the content that the user meant or says why it cannot. A client runs it on
// a user's files, and the dashboard on an upload, within bounds. The services see blobs alone.
//
// Package unpack makes a list of files of any source. One of the formats claims that list,
// and opens it as streams of rows, which store shuffles and cuts into shards.
package ingest

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// mnist-small/README.md gives its credit.
//
//go:embed mnist-small/*.gz
var builtIn embed.FS

// A Put stores a blob. It must not keep data.
type Put func(data []byte) (blob.Hash, error)

// Discard is the Put of a caller that wants only the manifest.
func Discard(data []byte) (blob.Hash, error) { return blob.Sum(data), nil }

// Config says what to read, and where it goes.
type Config struct {
	// Spec has the source, and how it is to be read.
	Spec *assayv1.DatasetSpec
	// Context is the row length of plain text, if Spec gives none and this is not 0.
	Context int
	// GuessLabel is for a caller that only shows how a table is read. Where the table does not show which column is the
	// label, the last is taken, with a note. Otherwise that is an error.
	GuessLabel bool
	Put        Put
	// MaxBytes, unless 0, bounds what a file unpacks to, and what a split comes to.
	MaxBytes int64
	// Progress, if set, hears often how many of something are done, such as "rows read".
	// total is 0 when it is not known.
	Progress func(what string, done, total int64)
	// Note, if set, hears of each choice that was made for the user.
	Note func(text string)
}

// A reading is one call of Read.
type reading struct {
	Config
	ctx   context.Context
	files *unpack.Source
	// lone is set if the user named one file, as the source or with the option file, and not a folder or an archive.
	lone bool
}

func newReading(ctx context.Context, c Config) *reading {
	if c.Spec == nil {
		c.Spec = new(assayv1.DatasetSpec)
	}
	if c.Progress == nil {
		c.Progress = func(string, int64, int64) {}
	}
	c.MaxBytes = cmp.Or(c.MaxBytes, unpack.MaxBytes)
	return &reading{Config: c, ctx: ctx, files: unpack.New(ctx, c.Progress).Bound(c.MaxBytes)}
}

func (r *reading) note(format string, args ...any) {
	if r.Note != nil {
		r.Note(fmt.Sprintf(format, args...))
	}
}

// step is cheap enough to call for every row.
func (r *reading) step(what string, done, total int64) error {
	if done%64 != 0 {
		return nil
	}
	r.Progress(what, done, total)
	return r.ctx.Err()
}

// A source is a user's files, opened by the reader of their format.
type source struct {
	layout dataset.Layout // Classes is final once every row is read
	splits [dataset.Test + 1]rowStream
}

// A rowStream gives the rows of one split, once, in their stored form. The zero value is a
// split that the files do not have.
type rowStream struct {
	rows int // as far as is known beforehand, or 0
	each func(emit func(row []byte) error) error
}

// counted returns the stream of a known number of rows, each of which next writes.
func counted(rows int, layout *dataset.Layout, next func(row []byte) error) rowStream {
	rowBytes := layout.RowBytes()
	return rowStream{rows, func(emit func([]byte) error) error {
		row := make([]byte, rowBytes)
		for range rows {
			if err := next(row); err != nil {
				return err
			} else if err := emit(row); err != nil {
				return err
			}
		}
		return nil
	}}
}

// Read reads a dataset, and stores its shards and its manifest.
func Read(ctx context.Context, c Config) (m *dataset.Manifest, err error) {
	r := newReading(ctx, c)
	defer r.files.Close()
	if err := CheckOptions(r.Spec); err != nil {
		return nil, err
	}
	files, err := r.list()
	if err == nil {
		m, err = r.read(files)
	}
	if err != nil {
		return nil, locate(withoutSecrets(r.Spec.GetSource()), files, err)
	}
	return m, nil
}

// locate puts the source in front of an error. One about a lone file may have its name already.
func locate(source string, files []unpack.File, err error) error {
	if len(files) == 1 && strings.HasSuffix(source, files[0].Name) && strings.HasPrefix(strings.Replace(err.Error(), ":", " ", 1), files[0].Name+" ") {
		return fmt.Errorf("%s%w", strings.TrimSuffix(source, files[0].Name), err)
	}
	return fmt.Errorf("%s: %w", source, err)
}

func (r *reading) read(files []unpack.File) (*dataset.Manifest, error) {
	f, files, err := r.detect(files)
	if err != nil {
		return nil, err
	} else if err := f.checkOptions(r.Spec); err != nil {
		return nil, err
	}
	// A long list of files is most of the heap, and the garbage of decoding them would double it.
	if len(files) > 100_000 {
		defer debug.SetGCPercent(debug.SetGCPercent(50))
	}
	src, err := f.open(r, files)
	if err != nil {
		return nil, err
	}
	return r.store(src)
}

// BuiltIn is Read for the dataset that is part of the program.
func BuiltIn(ctx context.Context, put Put) (*dataset.Manifest, error) {
	r := newReading(ctx, Config{Put: put})
	defer r.files.Close()
	names, err := fs.Glob(builtIn, "*/*")
	if err != nil {
		return nil, err
	}
	var files []unpack.File
	for _, name := range names {
		data, err := builtIn.ReadFile(name)
		if err != nil {
			return nil, err
		}
		files = append(files, r.files.Bytes(name, data))
	}
	return r.read(files)
}
