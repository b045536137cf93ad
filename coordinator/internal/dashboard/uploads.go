package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The bounds on an upload, and on what it unpacks to. The command line has none.
const (
	maxUploadBytes, maxUnpackedBytes = 512 << 20, 2 << 30
	uploadTime, readingTime          = 30 * time.Minute, 5 * time.Minute
)

// An upload is a request's body, as a file in a folder of its own. Remove it after use.
type upload struct{ dir, path string }

// receive keeps of the file's name only what tells its format.
func receive(w http.ResponseWriter, r *http.Request, mostBytes int64) (u upload, err error) {
	name := strings.Map(func(c rune) rune {
		if c == '.' || c == '-' || c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z' {
			return c
		}
		return '_'
	}, r.URL.Query().Get("filename"))
	if u.dir, err = os.MkdirTemp("", "assay-upload-*"); err != nil {
		return u, err
	}
	u.path = filepath.Join(u.dir, "files", cmp.Or(strings.TrimLeft(name[max(len(name)-100, 0):], "."), "upload"))
	_ = os.Mkdir(filepath.Dir(u.path), 0o700) // Create says why not
	file, err := os.Create(u.path)
	if err == nil {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(uploadTime))
		_, err = io.Copy(file, http.MaxBytesReader(w, r.Body, mostBytes))
		err = errors.Join(err, file.Close(), control.SetReadDeadline(time.Time{}))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = invalid("file: is over %d MiB, which is the limit here; the command line has none", mostBytes>>20)
	}
	if err != nil {
		u.remove()
	}
	return u, err
}

func (u upload) remove() { _ = os.RemoveAll(u.dir) } // the system clears what is left

// refuse words a reader's error without the coordinator's own paths.
func (u upload) refuse(err error) error {
	return invalid("file: %s", strings.ReplaceAll(err.Error(), filepath.Dir(u.path)+string(filepath.Separator), ""))
}

// withUpload has one upload read at a time, and none for longer than readingTime.
func (s *server) withUpload(ctx context.Context, w http.ResponseWriter, r *http.Request, read func(context.Context, upload) (any, error)) (any, error) {
	u, err := receive(w, r, maxUploadBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	if err := s.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.reading.Release(1)
	ctx, cancel := context.WithTimeout(ctx, readingTime)
	defer cancel()
	return read(ctx, u)
}

// addDataset takes the options of a DatasetSpec as JSON, in the query.
func (s *server) addDataset(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	spec := new(assayv1.DatasetSpec)
	if err := protojson.Unmarshal([]byte(cmp.Or(r.URL.Query().Get("options"), "{}")), spec); err != nil || spec.GetOrigin() != nil {
		return nil, invalid("options: must be those of a dataset's source, as JSON, without the source")
	}
	return s.withUpload(ctx, w, r, func(ctx context.Context, u upload) (any, error) {
		return s.readDataset(ctx, u, spec, r.PathValue("name"))
	})
}

func (s *server) readDataset(ctx context.Context, u upload, spec *assayv1.DatasetSpec, name string) (any, error) {
	shards, err := blobstore.OpenCache(filepath.Join(u.dir, "shards"))
	if err != nil {
		return nil, err
	}
	notes := []string{}
	spec.Origin = &assayv1.DatasetSpec_Source{Source: u.path}
	m, err := ingest.Read(ctx, ingest.Config{Spec: spec, Put: shards.Put, MaxBytes: maxUnpackedBytes, Note: func(text string) { notes = append(notes, text) }})
	if err != nil {
		return nil, u.refuse(err)
	}
	var reply *assayv1.AddDatasetResponse
	err = client.Patiently(ctx, func() (err error) {
		if err = client.PutBlobs(ctx, s.Conn, m.Blobs(), shards.Get); err == nil {
			reply, err = assayv1.NewDatasetServiceClient(s.Conn).AddDataset(ctx, &assayv1.AddDatasetRequest{Name: name, ContentHash: m.Hash().String()})
		}
		return err
	})
	return struct {
		Dataset json.RawMessage `json:"dataset"`
		Notes   []string        `json:"notes"`
	}{web.JSON(reply.GetDataset()), notes}, err
}

func (s *server) addModel(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	return s.withUpload(ctx, w, r, func(ctx context.Context, u upload) (any, error) { return s.readModel(ctx, u, r.PathValue("name")) })
}

func (s *server) readModel(ctx context.Context, u upload, name string) (any, error) {
	file, err := os.ReadFile(u.path)
	if err != nil {
		return nil, err
	}
	var reply *assayv1.AddModelResponse
	hash := blob.Sum(file)
	err = client.Patiently(ctx, func() (err error) {
		if err = client.PutBlobs(ctx, s.Conn, []blob.Hash{hash}, func(blob.Hash) ([]byte, error) { return file, nil }); err == nil {
			reply, err = assayv1.NewModelServiceClient(s.Conn).AddModel(ctx, &assayv1.AddModelRequest{Hash: hash.String(), Name: name})
		}
		return err
	})
	return web.JSON(reply), err
}
