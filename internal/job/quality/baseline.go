package quality

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A constantModel is a baseline model: it ignores its inputs, and gives the same answer for every row.
type constantModel struct {
	// description tells the user what the answer is, such as `always "cat"`.
	description string
	// score compares the answer with the label at one position of a row. It returns the loss, the weight of that loss
	// in the mean, and whether the answer is right.
	score func(position int, label float32) (loss, weight float64, right bool)
}

// Baseline scores the best model that ignores its inputs on the validation and test splits, under the job's own loss.
// Baseline reads every shard of the dataset once. A model that computes its own loss has no baseline.
func Baseline(job *training.Job, fetch dataset.Fetch) (*assayv1.Baseline, error) {
	if job.Loss.Kind == training.InGraph {
		return nil, nil
	}
	labels, err := job.Data.SummarizeLabels(dataset.Train, fetch)
	if err != nil {
		return nil, err
	}
	var g constantModel
	switch job.Loss.Kind {
	case training.CrossEntropy:
		g = commonestClass(job, labels.Counts)
	case training.BinaryCrossEntropy:
		g = commonerOutcome(job, labels.Mean)
	default:
		g = meanLabel(job, labels.Mean)
	}
	b := &assayv1.Baseline{Guess: g.description, TestRows: uint32(job.Data.Test.Rows)}
	if job.Data.Storage == dataset.Tokens { // A packed row holds many labels, and luck depends on their number.
		b.TestRows = uint32(min(job.Data.Test.Trained, math.MaxUint32))
	}
	b.ValidationLoss, b.ValidationAccuracy, err = g.measure(job, dataset.Validation, fetch)
	if err != nil {
		return nil, err
	}
	b.TestLoss, b.TestAccuracy, err = g.measure(job, dataset.Test, fetch)
	return b, err
}

// measure returns the baseline model's mean loss and accuracy on a split. Both are nil for an empty split, and the
// accuracy is nil for a regression.
func (g constantModel) measure(job *training.Job, split dataset.Split, fetch dataset.Fetch,
) (meanLoss, accuracy *float64, err error) {
	var losses, weights, hits, count float64
	err = job.Data.EachLabels(split, fetch, func(labels []float32) {
		for position, label := range labels {
			loss, weight, right := g.score(position, label)
			losses, weights, count = losses+loss, weights+weight, count+1
			if right {
				hits++
			}
		}
	})
	if err != nil || weights == 0 {
		return nil, nil, err
	}
	if training.IsRegression(job.Loss.Kind) {
		return new(losses / weights), nil, nil
	}
	return new(losses / weights), new(hits / count), nil
}

// negLog returns the negative logarithm of a probability, with the same bits on every CPU. The float64 conversions in
// this file serve the same end: they stop the compiler from fusing a multiplication with an addition.
func negLog(probability float64) float64 {
	const least = 1e-30 // This floor keeps the result finite.
	return -float64(kernel.Log(float32(max(probability, least))))
}

func classWeight(loss training.Loss, class int) float64 {
	if len(loss.ClassWeights) == 0 {
		return 1
	}
	return loss.ClassWeights[class]
}

// className returns the name of a class, cut short enough to be stored with a job.
func className(data *dataset.Manifest, class int) string {
	const maxNameRunes = 100
	if class < len(data.Classes) {
		return fmt.Sprintf("%.*s", maxNameRunes, data.Classes[class])
	}
	return fmt.Sprint("output ", class)
}

// commonestClass returns the baseline model for cross-entropy, given the number of training labels of each class. The
// model gives the classes the fixed probabilities that minimise the training loss.
func commonestClass(job *training.Job, counts []int) constantModel {
	var labels, total, smoothed float64
	for _, count := range counts {
		labels += float64(count)
	}
	smoothing, classes := job.Loss.Smoothing, float64(len(counts))
	classLosses := make([]float64, len(counts))
	for class, count := range counts {
		// A class that training lacks counts as half a row, so that its loss is finite.
		share := float64((1-smoothing)*max(float64(count), 0.5)) + smoothing*labels/classes
		classLosses[class] = float64(classWeight(job.Loss, class) * share)
		total += classLosses[class]
	}
	for class, share := range classLosses {
		if share > 0 {
			classLosses[class] = classWeight(job.Loss, class) * negLog(share/total)
			smoothed += smoothing * classLosses[class] / classes
		}
	}
	commonest := slices.Index(counts, slices.Max(counts))
	description := fmt.Sprintf("always %q", className(job.Data, commonest))
	if job.Data.Storage == dataset.Text {
		description = fmt.Sprintf("always the byte %q", []byte{byte(commonest)})
	} else if job.Data.Storage == dataset.Tokens && job.Data.Classes == nil {
		description = "always the commonest token"
	}
	score := func(_ int, label float32) (float64, float64, bool) {
		class := int(label)
		loss := float64((1-smoothing)*classLosses[class]) + smoothed
		return loss, classWeight(job.Loss, class), class == commonest
	}
	return constantModel{description: description, score: score}
}

// commonerOutcome returns the baseline model for binary cross-entropy, given the mean training label at each position
// of a row.
func commonerOutcome(job *training.Job, means []float64) constantModel {
	const leastChance = 1e-9 // This floor keeps the loss finite.
	noWeight, yesWeight := classWeight(job.Loss, 0), classWeight(job.Loss, 1)
	description := "always the mean"
	if job.Data.Classes != nil && len(means) == 1 {
		description = fmt.Sprintf("always %q", className(job.Data, int(math.RoundToEven(means[0]))))
	}
	score := func(position int, label float32) (float64, float64, bool) {
		mean, yes := means[position], float64(label)
		forYes, forNo := max(yesWeight*mean, leastChance), max(noWeight*(1-mean), leastChance)
		ifYes := float64(yesWeight * yes * negLog(forYes/(forYes+forNo)))
		ifNo := float64(noWeight * (1 - yes) * negLog(forNo/(forYes+forNo)))
		return ifYes + ifNo, 1, (mean > 0.5) == (yes >= 0.5)
	}
	return constantModel{description: description, score: score}
}

// meanLabel returns the baseline model for a regression, which always answers with the mean training label.
func meanLabel(job *training.Job, means []float64) constantModel {
	description := "always the mean"
	if len(means) == 1 {
		description = fmt.Sprintf("always the mean, %.6g", means[0])
	}
	score := func(position int, label float32) (float64, float64, bool) {
		miss := float64(label) - means[position]
		if job.Loss.Kind == training.L1 {
			return math.Abs(miss), 1, false
		}
		return float64(miss * miss), 1, false
	}
	return constantModel{description: description, score: score}
}
