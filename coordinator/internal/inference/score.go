package inference

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/job/scoring"
	"github.com/assay/assay/internal/wire/badfield"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An evalJSON is what assay eval prints, with the round of the model and the notes on how the file was read.
type evalJSON struct {
	*scoring.Result
	Round uint32   `json:"round"`
	Notes []string `json:"notes"`
}

// score carries out a Score, for which ctx allows the time in limit.
func (s *server) score(ctx context.Context, o *Score, limit time.Duration) (_ any, err error) {
	if o.Path == "" && s.text == nil {
		return s.test(ctx)
	}
	reply := evalJSON{Round: s.round, Notes: []string{}}
	switch {
	case o.Path != "":
		err = s.scoreFile(ctx, o, &reply)
	case s.data.Test.Rows == 0:
		err = status.Error(codes.FailedPrecondition, "the job's dataset has no test rows; send a file to score")
	default:
		reply.Result, err = s.scoreRows(ctx, s.data, s.fetch)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, status.Errorf(codes.FailedPrecondition,
			"the rows take over %v to score; send fewer, or use assay eval, which has no limit", limit)
	}
	return reply, err
}

// scoreFile reads a visitor's file as the job's rows were read, and fills in reply with the model's scores on it.
func (s *server) scoreFile(ctx context.Context, o *Score, reply *evalJSON) error {
	options := new(assayv1.DatasetSpec)
	if err := errors.Join(proto.Unmarshal(o.Options, options), s.reserve(maxStoredRowsBytes)); err != nil {
		return err
	}
	options.Origin = &assayv1.DatasetSpec_Source{Source: o.Path}
	dir, err := os.MkdirTemp("", "shards-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // what is left goes with the child's folder
	shards, err := blobstore.OpenCache(dir)
	if err != nil {
		return err
	}
	c := ingest.Config{
		Spec: options, Put: shards.Put, MaxBytes: maxStoredRowsBytes,
		Note: func(text string) { reply.Notes = append(reply.Notes, text) },
	}
	var rows *dataset.Manifest
	if s.text != nil {
		rows, err = tokenrows.ReadLabelled(ctx, c, s.dataFiles, s.data.Classes)
	} else if p, failure := s.rows(); failure != nil {
		return failure
	} else {
		rows, err = ingest.ReadLabelled(ctx, c, &p.Data, p.Reading)
	}
	if err == nil {
		reply.Result, err = s.scoreRows(ctx, rows, shards.Get)
	}
	return refuseFile(o.Path, err)
}

// scoreRows scores the model on the test rows of a dataset.
func (s *server) scoreRows(ctx context.Context, rows *dataset.Manifest, fetch dataset.Fetch) (*scoring.Result, error) {
	c := scoring.Config{Job: s.job.GetSpec(), Data: rows, Fetch: fetch, Machine: s.machine}
	if s.text == nil {
		p, err := s.rows()
		if err != nil {
			return nil, err
		}
		c.Model, c.Weights = p.Model, p.Initial(0)
		return scoring.Score(ctx, c)
	}
	// Scoring takes less memory than a task of the job, as long as the rows are no longer than the job's.
	tokens, most := max(rows.Targets, s.data.Targets), max(MaxTokens, s.data.Targets)
	if tokens > most {
		return nil, fmt.Errorf("a row has %d tokens, and the limit here is %d; lower the option context", tokens, most)
	} else if err := s.reserve(int64(s.plan.TaskBytes()) * int64(tokens) / int64(s.data.Targets)); err != nil {
		return nil, err
	}
	c.Model = model.FromPretrained(s.text.Model, model.Card{Data: rows.Layout})
	c.Weights, c.Base = s.text.Weights, s.base
	return scoring.Score(ctx, c)
}

// refuseFile turns an error from parsing the upload at path into an error for the visitor, without the coordinator's
// own paths. It returns nil if err is nil.
func refuseFile(path string, err error) error {
	if err == nil {
		return nil
	}
	folder := filepath.Dir(path) + string(filepath.Separator)
	return badfield.Errorf("file", "%s", strings.ReplaceAll(err.Error(), folder, ""))
}
