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
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These constants limit an upload's size, and the time to transfer and to parse it.
const (
	maxUploadBytes                  = 512 << 20
	transferTimeout, readingTimeout = 30 * time.Minute, 5 * time.Minute
)

// An upload is the body of a request, saved as a file in a temporary folder of its own. Call remove after use.
type upload struct{ dir, path string }

// receive saves a request's body of at most maxBytes as an upload. The file is named after the query's filename,
// because the name tells the format and is in errors, but any character that may be unsafe in a path is replaced.
func receive(w http.ResponseWriter, r *http.Request, maxBytes int64) (u upload, err error) {
	name := strings.Map(func(c rune) rune {
		if strings.ContainsRune(".- ()", c) || unicode.IsLetter(c) || unicode.IsDigit(c) {
			return c
		}
		return '_'
	}, r.URL.Query().Get("filename"))
	name = strings.Trim(strings.ToValidUTF8(name[max(len(name)-100, 0):], ""), ". ")
	u.dir, err = os.MkdirTemp("", "assay-upload-*")
	if err != nil {
		return u, err
	}
	u.path = filepath.Join(u.dir, "files", cmp.Or(name, "upload"))
	_ = os.Mkdir(filepath.Dir(u.path), 0o700) // If this fails, Create reports the failure.
	file, err := os.Create(u.path)
	if err == nil {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
		_, err = io.Copy(file, http.MaxBytesReader(w, r.Body, maxBytes))
		err = errors.Join(err, file.Close(), control.SetReadDeadline(time.Time{}))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = badfield.Errorf("file", "is over %d MiB, which is the limit here; the command line has none",
			maxBytes>>20)
	}
	if err != nil {
		u.remove()
	}
	return u, err
}

// remove deletes the upload's folder. Whatever it cannot delete is left for the system's cleaning of temporary files.
func (u upload) remove() { _ = os.RemoveAll(u.dir) }

// withUpload receives a request's body and calls read with the upload. Only one upload is parsed at a time, and the
// context that read gets ends soon after readingTimeout.
func (s *server) withUpload(
	ctx context.Context, w http.ResponseWriter, r *http.Request, read func(context.Context, upload) (any, error),
) (any, error) {
	u, err := receive(w, r, maxUploadBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	if err := s.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.reading.Release(1)
	ctx, cancel := context.WithTimeout(ctx, readingTimeout+graceTime)
	defer cancel()
	return read(ctx, u)
}

// addDataset handles PUT /api/datasets/NAME. The body is the dataset's file, and the query's options are a DatasetSpec
// as JSON, without its source. The query's base is the hash of a pretrained model, for which the file is read as
// tokens. With replace=true, the name may be that of another dataset.
func (s *server) addDataset(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	spec, err := readingOptions(r)
	if err != nil {
		return nil, err
	}
	return s.withUpload(ctx, w, r, func(ctx context.Context, u upload) (any, error) {
		return s.readDataset(ctx, u, spec, r)
	})
}

// readingOptions returns the options with which a request's query says that its file is to be read.
func readingOptions(r *http.Request) (*assayv1.DatasetSpec, error) {
	spec := new(assayv1.DatasetSpec)
	options := cmp.Or(r.URL.Query().Get("options"), "{}")
	if err := protojson.Unmarshal([]byte(options), spec); err != nil || spec.GetOrigin() != nil {
		return nil, badfield.Errorf("options", "must be those of a dataset's source, as JSON, without the source")
	}
	return spec, nil
}

// baseFiles returns the configuration, the tokenizer and the chat template of a pretrained model that the visitor may
// use. It returns none if hashText is empty.
func baseFiles(fetch dataset.Fetch, hashText string) (map[string][]byte, error) {
	if hashText == "" {
		return map[string][]byte{}, nil
	}
	hash, err := blob.ParseHash(hashText)
	if err != nil {
		return nil, badfield.Errorf("base", "%v", err)
	}
	text, err := fetch(hash)
	if status.Code(err) == codes.NotFound {
		return nil, badfield.Errorf("base", "is not a model of yours, nor one that the cluster offers")
	} else if err != nil {
		return nil, err
	}
	index, err := modelindex.Decode(text)
	if err != nil || len(index.Files) == 0 {
		return nil, badfield.Errorf("base", "is not a pretrained model")
	}
	return index.ReadFiles(fetch)
}

// readDataset has a child parse an upload into shards, sends the shards to the cluster, and adds the dataset under a
// name.
func (s *server) readDataset(ctx context.Context, u upload, spec *assayv1.DatasetSpec, r *http.Request) (any, error) {
	name, order := r.PathValue("name"), &inference.Read{Path: u.path, BlobDir: filepath.Join(u.dir, "shards")}
	shards, err := blobstore.OpenCache(order.BlobDir)
	if err == nil {
		order.Options, err = proto.Marshal(spec)
	}
	if err != nil {
		return nil, err
	}
	var read inference.ReadAnswer
	err = s.withMemory(ctx, func(meter *memory.Meter) (err error) {
		if order.BaseFiles, err = baseFiles(s.meteredFetch(ctx, meter), r.URL.Query().Get("base")); err != nil {
			return err
		}
		e := errand{order: inference.Order{Read: order, Time: readingTimeout}, tempDir: u.dir, meter: meter}
		return e.run(ctx, &read)
	})
	if err != nil {
		return nil, err
	}
	m, err := dataset.Load(read.Hash, shards.Get)
	if err != nil {
		return nil, err
	}
	var reply *assayv1.AddDatasetResponse
	err = client.Patiently(ctx, func() (err error) {
		if err := client.PutBlobs(ctx, s.Conn, m.Blobs(), shards.Get); err != nil {
			return err
		}
		request := &assayv1.AddDatasetRequest{Name: name, ContentHash: m.Hash().String(), Reading: read.Reading}
		datasets := assayv1.NewDatasetServiceClient(s.Conn)
		reply, err = datasets.AddDataset(ctx, request)
		// The name is given up only now, when the new dataset has passed every check.
		if status.Code(err) == codes.AlreadyExists && r.URL.Query().Get("replace") == "true" {
			if _, err = datasets.RemoveDataset(ctx, &assayv1.RemoveDatasetRequest{Name: name}); err == nil {
				reply, err = datasets.AddDataset(ctx, request)
			}
		}
		return err
	})
	return struct {
		Dataset json.RawMessage `json:"dataset"`
		Notes   []string        `json:"notes"`
	}{web.JSON(reply.GetDataset()), read.Notes}, err
}

// addModel handles PUT /api/models/NAME, whose body is an ONNX file.
func (s *server) addModel(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	return s.withUpload(ctx, w, r, func(ctx context.Context, u upload) (any, error) {
		return s.readModel(ctx, u, r.PathValue("name"))
	})
}

func (s *server) readModel(ctx context.Context, u upload, name string) (any, error) {
	file, err := os.Open(u.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the file was only read
	var reply *assayv1.AddModelResponse
	err = client.Patiently(ctx, func() error {
		hash, err := client.PutBlobFrom(ctx, s.Conn, io.NewSectionReader(file, 0, maxUploadBytes))
		if err != nil {
			return err
		}
		request := &assayv1.AddModelRequest{Hash: hash.String(), Name: name}
		reply, err = assayv1.NewModelServiceClient(s.Conn).AddModel(ctx, request)
		return err
	})
	return web.JSON(reply), err
}
