package dashboard

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/scoring"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxRowsBytes limits a file that a model is run on, and maxStoredRowsBytes limits the size that it unpacks to.
const maxRowsBytes, maxStoredRowsBytes = 16 << 20, 64 << 20

// bringsFile reports whether a request's body is a file. A client of JSON may send {} where it has nothing to say.
func bringsFile(w http.ResponseWriter, r *http.Request) bool {
	const longestEmptyBody = 16
	body, control := bufio.NewReader(r.Body), http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(maxRunTime))
	start, _ := body.Peek(longestEmptyBody) // Whoever reads the body meets the same error.
	_ = control.SetReadDeadline(time.Time{})
	r.Body = io.NopCloser(body) // The server closes the body itself.
	start = bytes.TrimSpace(start)
	return r.URL.Query().Has("filename") || len(start) > 0 && string(start) != "{}"
}

// eval handles POST /api/jobs/ID/eval, which scores the job's last sealed model on the labelled file in the body.
func (s *server) eval(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	options, err := readingOptions(r)
	if err != nil {
		return nil, err
	}
	u, err := receive(w, r, maxRowsBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	options.Origin = &assayv1.DatasetSpec_Source{Source: u.path}
	return s.withModel(ctx, r.PathValue("id"), func(model *loadedModel) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, maxRunTime)
		defer cancel()
		reply := evalJSON{Round: model.job.GetSealedRound()}
		err := s.withMemory(ctx, func(meter *memory.Meter) error {
			if err := meter.Keep(maxStoredRowsBytes); err != nil {
				return err
			}
			return s.score(ctx, model, u, options, &reply)
		})
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, status.Errorf(codes.FailedPrecondition,
				"the file takes over %v to score; send fewer rows, or use assay eval, which has no limit", maxRunTime)
		}
		return reply, err
	})
}

// An evalJSON is what assay eval prints, with the round of the model and the notes on how the file was read.
type evalJSON struct {
	*scoring.Result
	Round uint32   `json:"round"`
	Notes []string `json:"notes"`
}

// score reads an upload with the given options, and fills in reply with the model's scores on it.
func (s *server) score(ctx context.Context, model *loadedModel, u upload, options *assayv1.DatasetSpec, reply *evalJSON,
) error {
	shards, err := blobstore.OpenCache(filepath.Join(u.dir, "shards"))
	if err != nil {
		return err
	}
	reply.Notes = []string{}
	rows, err := ingest.ReadLabelled(ctx, ingest.Config{
		Spec: options, Put: shards.Put, MaxBytes: maxStoredRowsBytes,
		Note: func(text string) { reply.Notes = append(reply.Notes, text) },
	}, &model.Data, model.Reading)
	if err == nil {
		reply.Result, err = scoring.Score(ctx, scoring.Config{
			Model: model.Model, Weights: model.Initial(0), Job: model.job.GetSpec(),
			Data: rows, Fetch: shards.Get, Machine: training.CPU(s.engine),
		})
	}
	if err != nil {
		return u.refuse(err)
	}
	return nil
}
