package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/wire/badfield"
)

// maxRunTime is how long one request may run a model. After that time the request gets the results so far.
const maxRunTime = 15 * time.Second

// A mistake is a test row that the model predicted wrongly.
type mistake struct {
	sample
	Predicted string `json:"predicted"`
	// Severity is the probability that the model gave to the wrong class, or for real labels, the absolute error.
	Severity float64 `json:"severity"`
}

// A testJSON is the outcome of running a job's model on the test rows of its dataset.
type testJSON struct {
	Round  uint32 `json:"round"`
	Rows   int    `json:"rows"`
	Tested int    `json:"tested"`
	// Right counts the rows whose class was predicted correctly. Counts is the confusion matrix over Classes, with a
	// row for each true class and a column for each predicted class. Both lists are empty if there are too many
	// classes.
	Right   int      `json:"right"`
	Classes []string `json:"classes"`
	Counts  []int    `json:"counts"`
	// For real labels, MeanError is the model's mean absolute error, and BaselineError is the error of always answering
	// with the mean of the tested labels.
	MeanError     float64   `json:"mean_error"`
	BaselineError float64   `json:"baseline_error"`
	Mistakes      []mistake `json:"mistakes"` // The worst mistake comes first.

	realLabels []float32
}

func meanDistanceFromMean(values []float32) (distance float64) {
	var mean float64
	for _, value := range values {
		mean += float64(value) / float64(len(values))
	}
	for _, value := range values {
		distance += math.Abs(float64(value)-mean) / float64(len(values))
	}
	return distance
}

// add counts the prediction for one test row, and keeps the row if it is among the worst mistakes.
func (result *testJSON) add(m *dataset.Manifest, inputs, targets []float32, got predict.Label) {
	const maxMistakes = 36
	result.Tested++
	miss := mistake{Predicted: got.Class, Severity: float64(got.Value)}
	if n, truth := len(result.Classes), int(targets[0]); m.Classes == nil {
		miss.Predicted = fmt.Sprintf("%.6g", got.Value)
		miss.Severity = math.Abs(float64(got.Value) - float64(targets[0]))
		result.MeanError += (miss.Severity - result.MeanError) / float64(result.Tested)
		result.realLabels = append(result.realLabels, targets[0])
	} else {
		if max(truth, got.Index) < n {
			result.Counts[truth*n+got.Index]++
		}
		if got.Index == truth {
			result.Right++
			return
		}
	}
	worstFirst := func(a, b mistake) int { return cmp.Compare(b.Severity, a.Severity) }
	at, _ := slices.BinarySearchFunc(result.Mistakes, miss, worstFirst)
	if at < maxMistakes {
		miss.sample = newSample(&m.Layout, inputs, targets)
		result.Mistakes = slices.Insert(result.Mistakes[:min(len(result.Mistakes), maxMistakes-1)], at, miss)
	}
}

// test handles POST /api/jobs/ID/test, which runs the job's last sealed model on as many test rows as time allows. If
// the request brings a file, the model is scored on that instead.
func (s *server) test(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	const maxClasses = 128
	if bringsFile(w, r) {
		return s.eval(ctx, w, r)
	}
	return s.withModel(ctx, r.PathValue("id"), func(model *loadedModel) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*maxRunTime) // This timeout ends a stuck fetch of a shard.
		defer cancel()
		m, deadline := model.data, time.Now().Add(maxRunTime)
		if m.Targets != 1 || m.Storage == dataset.Text {
			return nil, status.Error(codes.FailedPrecondition,
				"rows with several labels are tested only by the job itself")
		}
		result := &testJSON{
			Round: cmp.Or(model.job.GetKeptRound(), model.job.GetSealedRound()), Rows: m.Test.Rows,
			Classes: []string{}, Counts: []int{}, Mistakes: []mistake{},
		}
		if n := len(m.Classes); n > 0 && n <= maxClasses {
			result.Classes, result.Counts = m.Classes, make([]int, n*n)
		}
		var failure error
		err := s.eachRow(s.fetch(ctx), m, dataset.Test, func(inputs, targets []float32) bool {
			var labels []predict.Label
			labels, failure = model.StoredRow(&m.Layout, inputs)
			if failure == nil {
				result.add(m, inputs, targets, labels[0])
			}
			return failure == nil && ctx.Err() == nil && time.Now().Before(deadline)
		})
		result.BaselineError = meanDistanceFromMean(result.realLabels)
		return result, cmp.Or(err, failure)
	})
}

// predict handles POST /api/jobs/ID/predict. The request's body is a file of the kind that assay predict reads, or for
// a model of text, a prompt.
func (s *server) predict(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	const maxRows, maxChances = 100, 1024
	top, err := predict.ParseTop(cmp.Or(r.URL.Query().Get("top"), strconv.Itoa(predict.UsualTop)))
	if err != nil {
		return nil, badfield.Errorf("top", "%v", err)
	}
	u, err := receive(w, r, maxRowsBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	return s.withModel(ctx, r.PathValue("id"), func(model *loadedModel) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, maxRunTime)
		defer cancel()
		if model.Data.Storage == dataset.Text {
			return continueText(ctx, model, u, r.URL.Query())
		}
		predictions, enough := []predict.Answer{}, errors.New("the limit on rows to predict is reached")
		c := ingest.InputConfig{Path: u.path, MaxBytes: maxStoredRowsBytes, Layout: &model.Data, Reading: model.Reading}
		err := ingest.Inputs(ctx, c, func(input ingest.Input) error {
			labels, err := model.Row(input.Values)
			if err != nil {
				return err
			}
			labels = labels[:min(len(labels), maxCells)]
			predictions = append(predictions,
				predict.NewAnswer(input.Name, input.ID.Value, labels, model.Data.Classes, min(top, maxChances)))
			if len(predictions) == maxRows {
				return enough
			}
			return nil
		})
		if err != nil && !errors.Is(err, enough) {
			return nil, u.refuse(err)
		}
		return map[string]any{"predictions": predictions}, nil
	})
}

// continueText returns the uploaded prompt followed by up to 200 bytes that a model of text generates.
func continueText(ctx context.Context, model *loadedModel, u upload, query url.Values) (any, error) {
	const length, maxPromptBytes = 200, 16 << 10
	text, err := os.ReadFile(u.path)
	if err != nil || len(text) == 0 || len(text) > maxPromptBytes {
		return nil, badfield.Errorf("prompt", "must have 1 to %d bytes", maxPromptBytes)
	}
	seed, seedErr := strconv.ParseUint(cmp.Or(query.Get("seed"), "1"), 10, 64)
	temperature, err := strconv.ParseFloat(cmp.Or(query.Get("temperature"), "0.8"), 64)
	if err != nil || seedErr != nil || !(temperature == 0 || temperature >= 1e-6) {
		return nil, badfield.Errorf("temperature", "must be 0 or at least 1e-6, and a seed a whole number")
	}
	for end := len(text) + length; len(text) < end && ctx.Err() == nil; {
		next, err := model.Continue(text, temperature, seed)
		if err != nil {
			return nil, err
		}
		text = append(text, next)
	}
	return map[string]string{"text": strings.ToValidUTF8(string(text), "?")}, nil
}
