package inference

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/textmodel"
	"github.com/assay/assay/internal/wire/badfield"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxRows is the most rows of a file that are predicted.
const maxRows = 100

// errEnough ends the reading of a file whose further rows are not predicted.
var errEnough = errors.New("the limit on rows to predict is reached")

// A prediction is the answer for one input, with that input as the model has read it.
type prediction struct {
	predict.Answer
	Seen Sample `json:"seen"`
}

// A predictionsJSON is the answer to a Predict, for a model that generates no text.
type predictionsJSON struct {
	Round       uint32       `json:"round"`
	Predictions []prediction `json:"predictions"`
	Notes       []string     `json:"notes"`
}

// add adds a prediction, and returns errEnough if no other may follow.
func (reply *predictionsJSON) add(ctx context.Context, p prediction) error {
	reply.Predictions = append(reply.Predictions, p)
	if len(reply.Predictions) == maxRows || ctx.Err() != nil {
		return errEnough
	}
	return nil
}

// predict carries out a Predict.
func (s *server) predict(ctx context.Context, o *Predict) (any, error) {
	reply := &predictionsJSON{Round: s.round, Predictions: []prediction{}, Notes: []string{}}
	var err error
	switch {
	case s.text == nil && s.data.Storage != dataset.Text:
		err = s.predictRows(ctx, o, reply)
	case s.text != nil && s.text.Model.Config.Encoder && o.Column != "":
		err = s.classifyFile(ctx, o, reply)
	default:
		return s.predictText(ctx, o, reply)
	}
	return reply, err
}

// refuseRows is like refuseFile, but lets pass an error that only says that no more rows are to be read.
func refuseRows(path string, err error, reply *predictionsJSON) error {
	if errors.Is(err, errEnough) || errors.Is(err, context.DeadlineExceeded) && len(reply.Predictions) > 0 {
		return nil
	}
	return refuseFile(path, err)
}

// predictRows fills in reply with the predictions for an image, a table or an array.
func (s *server) predictRows(ctx context.Context, o *Predict, reply *predictionsJSON) error {
	p, err := s.rows()
	if err != nil {
		return err
	}
	c := ingest.InputConfig{Path: o.Path, MaxBytes: maxStoredRowsBytes, Layout: &p.Data, Reading: p.Reading}
	err = ingest.Inputs(ctx, c, func(input ingest.Input) error {
		labels, err := p.Row(input.Values)
		if err != nil {
			return err
		}
		labels = labels[:min(len(labels), MaxCells)]
		answer := predict.NewAnswer(input.Name, input.ID.Value, labels, p.Data.Classes, o.Top)
		return reply.add(ctx, prediction{answer, NewSample(&p.Data, input.Values, nil)})
	})
	return refuseRows(o.Path, err, reply)
}

// predictText answers a Predict whose file holds one prompt, or one text to classify.
func (s *server) predictText(ctx context.Context, o *Predict, reply *predictionsJSON) (any, error) {
	const maxPromptBytes = 16 << 10
	text, err := os.ReadFile(o.Path)
	switch {
	case err != nil || len(text) == 0 || len(text) > maxPromptBytes:
		return nil, badfield.Errorf("prompt", "must have 1 to %d bytes", maxPromptBytes)
	case s.text == nil:
		return s.continueBytes(ctx, text, o.Writing)
	case !utf8.Valid(text):
		return nil, badfield.Errorf("prompt", "must be text in UTF-8")
	case !s.text.Model.Config.Encoder:
		question := textmodel.Question("", string(text))
		return s.write(ctx, "prompt", question, o.Writing, func(string) bool { return true })
	}
	p, err := s.classify("the text", "", string(text), o.Top, reply)
	reply.Predictions = append(reply.Predictions, p)
	return reply, err
}

// continueBytes returns a prompt followed by the bytes that a model without a tokenizer generates.
func (s *server) continueBytes(ctx context.Context, text []byte, w Writing) (any, error) {
	const usualTemperature = 0.8
	p, err := s.rows()
	if err != nil {
		return nil, err
	} else if w.Temperature < 0 {
		w.Temperature = usualTemperature
	}
	for end := len(text) + w.Length; len(text) < end && ctx.Err() == nil; {
		next, err := p.Continue(text, w.Temperature, w.Seed)
		if err != nil {
			return nil, err
		}
		text = append(text, next)
	}
	return map[string]any{"text": strings.ToValidUTF8(string(text), "?"), "round": s.round}, nil
}

// classify returns an encoder's prediction for a text, and adds a note to reply if the text was cut.
func (s *server) classify(name, id, text string, top int, reply *predictionsJSON) (prediction, error) {
	label, cut, err := s.text.Classify(text)
	if err != nil {
		return prediction{}, err
	} else if cut > 0 {
		reply.Notes = append(reply.Notes,
			fmt.Sprintf("the model reads %d tokens, so the last %d of %s are left out", s.text.Context(), cut, name))
	}
	answer := predict.NewAnswer(name, id, []predict.Label{label}, s.text.Classes, top)
	return prediction{answer, Sample{Text: startOf([]byte(text)), Cells: []string{}}}, nil
}

// classifyFile fills in reply with the class of the text in each row of a file.
func (s *server) classifyFile(ctx context.Context, o *Predict, reply *predictionsJSON) error {
	source := &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: o.Path}}
	c := ingest.Config{Spec: source, MaxBytes: maxStoredRowsBytes}
	err := ingest.ReadRecords(ctx, c, func(_ dataset.Split, r record.Record) error {
		text, err := example.TextIn(r, o.Column)
		if err != nil {
			return err
		}
		number := strconv.Itoa(len(reply.Predictions) + 1)
		id, _ := r.Spell(r.IDColumn())
		p, err := s.classify("row "+number, cmp.Or(id, number), text, o.Top, reply)
		if err != nil {
			return err
		}
		return reply.add(ctx, p)
	})
	return refuseRows(o.Path, err, reply)
}

// An answerJSON is a pretrained model's whole answer. Its finish reason is "time" if the request's time ran out.
type answerJSON struct {
	textmodel.Generation
	Round uint32 `json:"round"`
	// Template is false if the prompt was taken as plain text, in which case a chat cannot have earlier turns.
	Template bool `json:"template"`
}

// chat carries out a Chat.
func (s *server) chat(ctx context.Context, o *Chat) (any, error) {
	if s.text == nil || s.text.Model.Config.Encoder {
		return nil, status.Error(codes.FailedPrecondition,
			"only a pretrained model that generates text can chat; use the route predict for this one")
	}
	return s.write(ctx, "messages", o.Messages, o.Writing, func(piece string) bool {
		_, err := s.ask(report{Piece: piece})
		return err == nil
	})
}

// write has a pretrained model answer the messages, which came in the given field of the request.
func (s *server) write(ctx context.Context, field string, messages []textmodel.Message, w Writing,
	show func(piece string) (more bool),
) (any, error) {
	prompt, err := s.text.Prompt(messages, w.Raw)
	if err != nil {
		return nil, badfield.Errorf(field, "%v", err)
	}
	w.Temperature = max(w.Temperature, 0)
	written, err := s.text.Generate(prompt, w.Length, w.Sampling, func(piece string) bool {
		return show(piece) && ctx.Err() == nil
	})
	if ctx.Err() != nil && written.FinishReason != "stop" {
		written.FinishReason = "time"
	}
	return answerJSON{written, s.round, prompt.IsChat}, err
}
