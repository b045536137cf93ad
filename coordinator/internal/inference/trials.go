package inference

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
)

// A mistake is a test row that the model predicted wrongly.
type mistake struct {
	Sample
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
		miss.Sample = NewSample(&m.Layout, inputs, targets)
		result.Mistakes = slices.Insert(result.Mistakes[:min(len(result.Mistakes), maxMistakes-1)], at, miss)
	}
}

// test runs the model on as many of the job's test rows as ctx leaves time for.
func (s *server) test(ctx context.Context) (any, error) {
	const maxClasses = 128
	m := s.data
	if m.Targets != 1 || m.Storage == dataset.Text {
		return nil, status.Error(codes.FailedPrecondition, "rows with several labels are tested only by the job itself")
	}
	p, failure := s.rows()
	if failure != nil {
		return nil, failure
	}
	result := &testJSON{Round: s.round, Rows: m.Test.Rows, Classes: []string{}, Counts: []int{}, Mistakes: []mistake{}}
	if n := len(m.Classes); n > 0 && n <= maxClasses {
		result.Classes, result.Counts = m.Classes, make([]int, n*n)
	}
	err := EachRow(s.machine.Engine, s.fetch, m, dataset.Test, func(inputs, targets []float32) bool {
		var labels []predict.Label
		labels, failure = p.StoredRow(&m.Layout, inputs)
		if failure == nil {
			result.add(m, inputs, targets, labels[0])
		}
		return failure == nil && ctx.Err() == nil
	})
	result.BaselineError = meanDistanceFromMean(result.realLabels)
	return result, cmp.Or(err, failure)
}
