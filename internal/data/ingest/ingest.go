// Package ingest turns a user's files into shards. It streams the files in bounded memory, and either produces the
// content that the user meant or says why it cannot. A client runs ingest on a user's files, and the dashboard runs
// it on an upload, with size limits. The services see only the resulting blobs.
//
// Package unpack turns any source into a list of files. One of the formats claims that list and opens it as streams
// of rows. The store method then shuffles the rows and cuts them into shards.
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

// builtIn holds the files of the built-in dataset, a subset of MNIST. mnist-small/README.md credits its authors.
//
//go:embed mnist-small/*.gz
var builtIn embed.FS

// A Put stores a blob and returns its hash. A Put must not retain data, because the caller reuses the buffer.
type Put func(data []byte) (blob.Hash, error)

// Discard is a Put that only hashes the blob, for a caller that wants nothing but the manifest.
func Discard(data []byte) (blob.Hash, error) { return blob.Sum(data), nil }

// Config tells Read which source to read and where to store the blobs.
type Config struct {
	// Spec names the source and holds the options for reading it.
	Spec *assayv1.DatasetSpec
	// Context is the row length for plain text when Spec sets none. Zero selects the default.
	Context int
	// TakesImages says that the model takes images with their channels first. An array of floats whose channels are
	// plainly last is then rearranged, as an array of bytes always is.
	TakesImages bool
	// GuessLabel makes Read take a table's last column as the label, with a note, when the table does not show which
	// column is the label. Without GuessLabel, such a table is an error. The field is for callers that only preview
	// how a table is read.
	GuessLabel bool
	// RealLabels makes whole-number labels real values, unless Spec says that they are classes.
	RealLabels bool
	// Summary, if set, is filled in by Read. It gets the first ShownRows rows of a table.
	Summary   *Summary
	ShownRows int
	Put       Put
	// MaxBytes limits the unpacked size of each file and the stored size of each split. Zero selects unpack.MaxBytes.
	MaxBytes int64
	// Progress, if set, is called often with a count of finished items. what names the items, such as "rows read",
	// and total is 0 when the total is unknown.
	Progress func(what string, done, total int64)
	// Note, if set, is called with a description of each choice that Read made on the user's behalf.
	Note func(text string)
}

// A reading holds the state of one call of Read.
type reading struct {
	Config
	ctx   context.Context
	files *unpack.Source
	// lone is true if the user named a single file, as the source or with the file option, rather than a folder or an
	// archive.
	lone bool
	// album and imageShards hold what was learnt about a source of images while its format was being detected.
	album       *album
	imageShards []*imageShard
	// model is the layout of the trained model for which the rows are read, or nil if they are read for training.
	model *dataset.Layout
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

// step reports progress and checks for cancellation on every 64th item, so it is cheap enough to call for each row.
func (r *reading) step(what string, done, total int64) error {
	if done%64 != 0 {
		return nil
	}
	r.Progress(what, done, total)
	return r.ctx.Err()
}

// A source is a user's files, opened by the reader of their format.
type source struct {
	layout dataset.Layout // layout.Classes is final only after every row has been read.
	splits [dataset.Test + 1]rowStream
	// parties is nil unless the option slots_by is set. Reading the training rows fills it in.
	parties *parties
}

// A rowStream produces the rows of one split in their stored form, and can be read once. The zero value stands for a
// split that the source does not have.
type rowStream struct {
	rows int // the number of rows if that is known in advance, and otherwise 0
	each func(emit func(row []byte) error) error
}

// counted returns a stream with a known number of rows. The stream calls next to fill in each row.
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

// locate prefixes an error with the path of the source. If the source is a single file and the error already starts
// with that file's name, only the rest of the path is added.
func locate(source string, files []unpack.File, err error) error {
	spaced := strings.Replace(err.Error(), ":", " ", 1)
	if len(files) == 1 && strings.HasSuffix(source, files[0].Name) && strings.HasPrefix(spaced, files[0].Name+" ") {
		return fmt.Errorf("%s%w", strings.TrimSuffix(source, files[0].Name), err)
	}
	return fmt.Errorf("%s: %w", source, err)
}

func (r *reading) read(files []unpack.File) (*dataset.Manifest, error) {
	all := files
	f, files, err := r.detect(files)
	if err == nil && f == tableFormat && r.lone {
		err = r.refuseLoneLabels(files[0], all)
	}
	if err != nil {
		return nil, err
	} else if err := f.checkOptions(r.Spec); err != nil {
		return nil, err
	}
	r.applyRealLabels(f)
	// A long list of files takes up most of the heap. At the default GC setting, the garbage from decoding the files
	// would double the heap.
	if len(files) > 100_000 {
		defer debug.SetGCPercent(debug.SetGCPercent(50))
	}
	src, err := f.open(r, files)
	if err != nil {
		return nil, err
	}
	return r.store(src)
}

// BuiltIn is like Read, but reads the dataset that is embedded in the program.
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
