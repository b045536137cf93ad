package rundir

import (
	"fmt"

	"github.com/assay/assay/internal/job/quality"
)

// MetricsHeader is the first line of metrics.csv.
const MetricsHeader = "round,train_loss,validation_loss,validation_accuracy\n"

// MetricsLine formats the line of metrics.csv for one round, counted from 1. validation is the score of the model that
// the round started from, and its cells stay empty where it was not measured.
func MetricsLine(round int, loss float32, validation quality.Score) []byte {
	line := fmt.Appendf(nil, "%d,%g", round, loss)
	for _, value := range []*float64{validation.Loss, validation.Accuracy} {
		line = append(line, ',')
		if value != nil {
			line = fmt.Appendf(line, "%.7g", *value)
		}
	}
	return append(line, '\n')
}
