package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An attachment is an HTTP response that offers a file for download. Its headers are sent with the first write, so
// until then the response can still be an error.
type attachment struct {
	w     http.ResponseWriter
	name  string
	begun bool
	// check is called before the first write, and may still refuse the download.
	check func() error
}

func (a *attachment) Write(data []byte) (int, error) { return len(data), a.write(data) }

func (a *attachment) write(data []byte) error {
	if !a.begun {
		if err := a.check(); err != nil {
			return err
		}
		a.begun = true
		a.w.Header().Set("Content-Type", "application/octet-stream")
		a.w.Header().Set("Content-Disposition", "attachment; filename="+a.name)
	}
	_, err := a.w.Write(data)
	return err
}

// download handles GET /api/jobs/ID/files/NAME, which sends one of a job's files. With the query round, it refuses
// to send the file of any other round.
func (s *server) download(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	job, err := s.job(ctx, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	control, file := http.NewResponseController(w), &attachment{w: w, name: r.PathValue("name")}
	// The job may seal or rewind a round while the file is prepared, so the round is checked before and after that.
	round := r.URL.Query().Get("round")
	if err := checkRound(job, round); err != nil {
		return nil, err
	}
	file.check = func() error {
		if round == "" {
			return nil
		}
		now, err := s.job(ctx, job.GetId())
		return cmp.Or(err, checkRound(now, round))
	}
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	_ = control.SetWriteDeadline(time.Now().Add(transferTimeout))
	if err = s.writeFile(ctx, job, file); err != nil && file.begun {
		panic(http.ErrAbortHandler) // Breaking the connection keeps a part of the file from passing for the whole.
	}
	return nil, err
}

// checkRound returns an error unless round is empty, or is the round of the job's last sealed model.
func checkRound(job *assayv1.Job, round string) error {
	has := cmp.Or(job.GetKeptRound(), job.GetSealedRound())
	if round == "" || round == fmt.Sprint(has) {
		return nil
	}
	return badfield.Errorf("round", "is %.20q, and the cluster has the job's files only as of round %d", round, has)
}

func (s *server) writeFile(ctx context.Context, job *assayv1.Job, file *attachment) (err error) {
	var whole []byte
	switch file.name {
	case replay.SpecFile:
		var text json.RawMessage
		text, err = protojson.MarshalOptions{UseProtoNames: true}.Marshal(job.GetSpec())
		if err == nil {
			whole, err = json.MarshalIndent(text, "", "  ")
		}
	case replay.ONNXFile:
		return s.writeONNX(ctx, job, file)
	case adapterFile:
		return s.writeAdapter(ctx, job, file)
	case replay.ModelFile:
		write := func(m *assayv1.DownloadModelResponse) error { return file.write(m.GetData()) }
		return s.streamModel(ctx, job.GetId(), write)
	case replay.TranscriptFile:
		return s.writeTranscript(ctx, job.GetId(), file)
	default:
		err = status.Errorf(codes.NotFound, "a job's files are %s, %s, %s, %s and %s",
			replay.ModelFile, replay.ONNXFile, adapterFile, replay.SpecFile, replay.TranscriptFile)
	}
	if err != nil {
		return err
	}
	return file.write(whole)
}

// writeONNX writes a job's last sealed model as an ONNX file. The file passes through the disk, so that a slow visitor
// keeps neither the model's memory nor its turn from others.
func (s *server) writeONNX(ctx context.Context, job *assayv1.Job, to *attachment) error {
	if _, hasBase := jobinfo.PretrainedIndex(job.GetSpec()); hasBase {
		return status.Error(codes.FailedPrecondition,
			"a pretrained model, or a model with a base, is not one ONNX file; assay job download writes its folder")
	}
	file, err := os.CreateTemp("", "assay-onnx-*")
	if err != nil {
		return err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }() // the system's cleaning removes a file that is left
	order := inference.Order{Export: &inference.Export{Path: file.Name()}}
	if _, err := s.runModel(ctx, modelRequest{jobID: job.GetId(), order: order}); err != nil {
		return err
	}
	return chunk.SendFrom(file, to.write)
}

// streamModel downloads a job's last sealed model and calls use for each message of the stream, so the whole model is
// never in memory.
func (s *server) streamModel(ctx context.Context, id string, use func(*assayv1.DownloadModelResponse) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Retrying cannot repeat any data, because a rate limit refuses a stream before its first message.
	return client.Patiently(ctx, func() error {
		stream, err := assayv1.NewJobServiceClient(s.Conn).DownloadModel(ctx, &assayv1.DownloadModelRequest{Id: id})
		for err == nil {
			var m *assayv1.DownloadModelResponse
			m, err = stream.Recv()
			if err == nil {
				err = use(m)
			} else if errors.Is(err, io.EOF) {
				return nil
			}
		}
		return err
	})
}

// writeTranscript writes a job's transcript to file, by fetching the blobs that hold its pieces in order.
func (s *server) writeTranscript(ctx context.Context, id string, file *attachment) error {
	var pieces []blob.Hash
	errListed := errors.New("the pieces are listed, and the model itself is not needed")
	err := s.streamModel(ctx, id, func(m *assayv1.DownloadModelResponse) error {
		if len(m.GetData()) > 0 {
			return errListed
		}
		more, err := blob.FromBytes(m.GetTranscript())
		pieces = append(pieces, more...)
		return err
	})
	if err != nil && !errors.Is(err, errListed) {
		return err
	}
	for _, hash := range pieces {
		piece, err := s.fetch(ctx)(hash)
		if err == nil {
			err = file.write(piece)
		}
		if err != nil {
			return err
		}
	}
	return file.write(nil)
}
