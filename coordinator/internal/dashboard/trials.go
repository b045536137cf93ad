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
)

// runningTime is how long one request may run a model. It is then answered with what it has.
const runningTime = 15 * time.Second

type mistake struct {
	sample
	Predicted string `json:"predicted"`
	// Severity is the probability given to the wrong class, or else the distance from the label.
	Severity float64 `json:"severity"`
}

type testJSON struct {
	Round  uint32 `json:"round"`
	Rows   int    `json:"rows"`
	Tested int    `json:"tested"`
	// For classes: how many were right, and up to a number of classes, the counts by the true and then the
	// predicted one.
	Right   int      `json:"right"`
	Classes []string `json:"classes"`
	Counts  []int    `json:"counts"`
	// For real labels: the model's mean error, and that of always answering with the mean of the tested labels.
	MeanError     float64   `json:"mean_error"`
	BaselineError float64   `json:"baseline_error"`
	Mistakes      []mistake `json:"mistakes"` // the worst first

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

func (result *testJSON) add(m *dataset.Manifest, inputs, targets []float32, got predict.Label) {
	const mostMistakes = 36
	result.Tested++
	miss := mistake{Predicted: got.Class, Severity: float64(got.Value)}
	if n, truth := len(result.Classes), int(targets[0]); m.Classes == nil {
		miss.Predicted, miss.Severity = fmt.Sprintf("%.6g", got.Value), math.Abs(float64(got.Value)-float64(targets[0]))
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
	at, _ := slices.BinarySearchFunc(result.Mistakes, miss, func(a, b mistake) int { return cmp.Compare(b.Severity, a.Severity) })
	if at < mostMistakes {
		miss.sample = newSample(&m.Layout, inputs, targets)
		result.Mistakes = slices.Insert(result.Mistakes[:min(len(result.Mistakes), mostMistakes-1)], at, miss)
	}
}

func (s *server) test(ctx context.Context, _ http.ResponseWriter, r *http.Request) (any, error) {
	const mostClasses = 128
	return s.withModel(ctx, r.PathValue("id"), func(t *trained) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*runningTime) // for shards that do not come
		defer cancel()
		m, deadline := t.data, time.Now().Add(runningTime)
		if m.Targets != 1 || m.Storage == dataset.Text {
			return nil, status.Error(codes.FailedPrecondition, "rows with several labels are tested only by the job itself")
		}
		result := &testJSON{Round: t.job.GetSealedRound(), Rows: m.Test.Rows, Classes: []string{}, Counts: []int{}, Mistakes: []mistake{}}
		if n := len(m.Classes); n > 0 && n <= mostClasses {
			result.Classes, result.Counts = m.Classes, make([]int, n*n)
		}
		var failure error
		err := s.eachRow(ctx, m, dataset.Test, func(inputs, targets []float32) bool {
			var labels []predict.Label
			labels, failure = t.StoredRow(&m.Layout, inputs)
			if failure == nil {
				result.add(m, inputs, targets, labels[0])
			}
			return failure == nil && ctx.Err() == nil && time.Now().Before(deadline)
		})
		result.BaselineError = meanDistanceFromMean(result.realLabels)
		return result, cmp.Or(err, failure)
	})
}

type chance struct {
	Class       string  `json:"class"`
	Probability float32 `json:"probability"`
}

// A prediction has the likeliest classes for a row's first label, or else its values.
type prediction struct {
	Input   string    `json:"input"`
	Chances []chance  `json:"chances"`
	Values  []float32 `json:"values"`
}

func newPrediction(name string, classes []string, labels []predict.Label) prediction {
	const mostChances = 5
	p := prediction{name, []chance{}, []float32{}}
	for i, probability := range labels[0].Probabilities[:min(len(labels[0].Probabilities), len(classes))] {
		p.Chances = append(p.Chances, chance{classes[i], probability})
	}
	slices.SortStableFunc(p.Chances, func(a, b chance) int { return cmp.Compare(b.Probability, a.Probability) })
	for i := 0; len(classes) == 0 && i < min(len(labels), maxCells); i++ {
		p.Values = append(p.Values, labels[i].Value)
	}
	p.Chances = p.Chances[:min(len(p.Chances), mostChances)]
	return p
}

// predict takes a file as assay predict does, or for a model of text, a prompt.
func (s *server) predict(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	const mostBytes, mostRows = 16 << 20, 100
	u, err := receive(w, r, mostBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	return s.withModel(ctx, r.PathValue("id"), func(t *trained) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, runningTime)
		defer cancel()
		if t.Data.Storage == dataset.Text {
			return continueText(ctx, t, u, r.URL.Query())
		}
		predictions, enough := []prediction{}, errors.New("enough")
		err := ingest.Inputs(ctx, u.path, 4*mostBytes, &t.Data, func(name string, inputs []float32) error {
			labels, err := t.Row(inputs)
			if err != nil {
				return err
			} else if predictions = append(predictions, newPrediction(name, t.Data.Classes, labels)); len(predictions) == mostRows {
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

func continueText(ctx context.Context, t *trained, u upload, query url.Values) (any, error) {
	const length, mostPromptBytes = 200, 16 << 10
	text, err := os.ReadFile(u.path)
	if err != nil || len(text) == 0 || len(text) > mostPromptBytes {
		return nil, invalid("prompt: must have 1 to %d bytes", mostPromptBytes)
	}
	seed, seedErr := strconv.ParseUint(cmp.Or(query.Get("seed"), "1"), 10, 64)
	temperature, err := strconv.ParseFloat(cmp.Or(query.Get("temperature"), "0.8"), 64)
	if err != nil || seedErr != nil || !(temperature == 0 || temperature >= 1e-6) {
		return nil, invalid("temperature: must be 0 or at least 1e-6, and a seed a whole number")
	}
	for end := len(text) + length; len(text) < end && ctx.Err() == nil; {
		next, err := t.Continue(text, temperature, seed)
		if err != nil {
			return nil, err
		}
		text = append(text, next)
	}
	return map[string]string{"text": strings.ToValidUTF8(string(text), "?")}, nil
}
