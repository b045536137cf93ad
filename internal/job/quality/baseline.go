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

// A guesser is a model that ignores its inputs.
type guesser struct {
	words string
	// score returns what the job's loss makes of one label at a position of a row: its loss and its weight, and
	// whether the guess is right.
	score func(position int, label float32) (loss, weight float64, right bool)
}

// Baseline scores the model that ignores its inputs, under the job's own loss. It reads every shard once.
func Baseline(job *training.Job, fetch dataset.Fetch) (*assayv1.Baseline, error) {
	labels, err := job.Data.SummarizeLabels(dataset.Train, fetch)
	if err != nil {
		return nil, err
	}
	var g guesser
	switch job.Loss.Kind {
	case training.CrossEntropy:
		g = commonestClass(job, labels.Counts)
	case training.BinaryCrossEntropy:
		g = commonerSide(job, labels.Mean)
	default:
		g = meanLabel(job, labels.Mean)
	}
	b := &assayv1.Baseline{Guess: g.words, TestRows: uint32(job.Data.Test.Rows)}
	b.ValidationLoss, b.ValidationAccuracy, err = g.measure(job, dataset.Validation, fetch)
	if err != nil {
		return nil, err
	}
	b.TestLoss, b.TestAccuracy, err = g.measure(job, dataset.Test, fetch)
	return b, err
}

// measure returns the loss and the accuracy on a split, or nil for what it does not have.
func (g guesser) measure(job *training.Job, split dataset.Split, fetch dataset.Fetch) (_, _ *float64, err error) {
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

// surprise returns the negative logarithm of a probability. Like the conversions in this file, which keep a product
// from being fused with a sum, it gives the same bits on every CPU.
func surprise(probability float64) float64 {
	const least = 1e-30 // it keeps the result finite
	return -float64(kernel.Log(float32(max(probability, least))))
}

func classWeight(loss training.Loss, class int) float64 {
	if len(loss.ClassWeights) == 0 {
		return 1
	}
	return loss.ClassWeights[class]
}

// className returns a name that is short enough to store with a job.
func className(data *dataset.Manifest, class int) string {
	const maxNameRunes = 100
	if class < len(data.Classes) {
		return fmt.Sprintf("%.*s", maxNameRunes, data.Classes[class])
	}
	return fmt.Sprint("output ", class)
}

// commonestClass gives the classes the fixed probabilities that have the least loss on the training rows.
func commonestClass(job *training.Job, counts []int) guesser {
	var labels, total, smoothed float64
	for _, count := range counts {
		labels += float64(count)
	}
	smoothing, classes := job.Loss.Smoothing, float64(len(counts))
	surprises := make([]float64, len(counts))
	for class, count := range counts {
		// A class that training lacks counts as half a row, so that its loss is finite.
		share := float64((1-smoothing)*max(float64(count), 0.5)) + smoothing*labels/classes
		surprises[class] = float64(classWeight(job.Loss, class) * share)
		total += surprises[class]
	}
	for class, share := range surprises {
		if share > 0 {
			surprises[class] = classWeight(job.Loss, class) * surprise(share/total)
			smoothed += smoothing * surprises[class] / classes
		}
	}
	commonest := slices.Index(counts, slices.Max(counts))
	words := fmt.Sprintf("always %q", className(job.Data, commonest))
	if job.Data.Storage == dataset.Text {
		words = fmt.Sprintf("always the byte %q", []byte{byte(commonest)})
	}
	return guesser{words, func(_ int, label float32) (float64, float64, bool) {
		class := int(label)
		return float64((1-smoothing)*surprises[class]) + smoothed, classWeight(job.Loss, class), class == commonest
	}}
}

// commonerSide is commonestClass for labels from 0 to 1, given the mean at each position.
func commonerSide(job *training.Job, means []float64) guesser {
	const leastChance = 1e-9 // it keeps the loss finite
	noWeight, yesWeight := classWeight(job.Loss, 0), classWeight(job.Loss, 1)
	words := "always the mean"
	if job.Data.Classes != nil && len(means) == 1 {
		words = fmt.Sprintf("always %q", className(job.Data, int(math.RoundToEven(means[0]))))
	}
	return guesser{words, func(position int, label float32) (float64, float64, bool) {
		mean, yes := means[position], float64(label)
		forYes, forNo := max(yesWeight*mean, leastChance), max(noWeight*(1-mean), leastChance)
		ifYes := float64(yesWeight * yes * surprise(forYes/(forYes+forNo)))
		ifNo := float64(noWeight * (1 - yes) * surprise(forNo/(forYes+forNo)))
		return ifYes + ifNo, 1, (mean > 0.5) == (yes >= 0.5)
	}}
}

func meanLabel(job *training.Job, means []float64) guesser {
	words := "always the mean"
	if len(means) == 1 {
		words = fmt.Sprintf("always the mean, %.6g", means[0])
	}
	return guesser{words, func(position int, label float32) (float64, float64, bool) {
		miss := float64(label) - means[position]
		if job.Loss.Kind == training.L1 {
			return math.Abs(miss), 1, false
		}
		return float64(miss * miss), 1, false
	}}
}
