package jobspec

import (
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// maxScaledApart is the largest number of labels in a row for which each label gets its own mean and deviation.
	// More labels than that are taken to be of one kind, such as the pixels of an image. They share one mean and
	// deviation, which also keeps the resolved spec small.
	maxScaledApart = 256
	// maxLabelDeviation is the largest standard deviation that labels may have. Above it, a squared error in the
	// labels' own units could overflow float32.
	maxLabelDeviation = 1e15
)

// trainingLabels reads the labels of the training rows and summarises them. It reports false after an error, and for a
// stored job or a quote, which must read no shard.
func (r *resolver) trainingLabels(data *dataset.Manifest, fetch dataset.Fetch) (dataset.LabelSummary, bool) {
	if r.stored || r.forQuote || r.err != nil {
		return dataset.LabelSummary{}, false
	}
	summary, err := data.SummarizeLabels(dataset.Train, fetch)
	r.err = err
	return summary, err == nil
}

// checkLabels refuses a loss that cannot learn from the training labels: binary cross-entropy on labels outside 0 to 1,
// or class weights that are 0 for every class that occurs.
func (r *resolver) checkLabels(loss training.Loss, data *dataset.Manifest, fetch dataset.Fetch) {
	realProbabilities := loss.Kind == training.BinaryCrossEntropy && data.ClassCount() == 0
	if !realProbabilities && !slices.Contains(loss.ClassWeights, 0) {
		return
	}
	labels, ok := r.trainingLabels(data, fetch)
	if !ok {
		return
	}
	if realProbabilities {
		r.require(labels.Least >= 0 && labels.Greatest <= 1, "loss."+loss.Kind,
			"takes labels from 0 to 1, and these run from %g to %g; use {mse: {}}", labels.Least, labels.Greatest)
		return
	}
	weighed := false
	for class, count := range labels.Counts {
		weighed = weighed || count > 0 && loss.ClassWeights[class] > 0
	}
	r.require(weighed, "loss."+loss.Kind+".class_weights",
		"are 0 for every class that the training rows have, so nothing would be learnt; give one of those a weight")
}

// labelScaling resolves how a regression's labels are scaled for training, and writes the scaling into the model card.
// usual is the default of standardize_labels.
func (r *resolver) labelScaling(s *assayv1.DatasetSpec, usual bool, data *dataset.Manifest, fetch dataset.Fetch,
	card *model.Card,
) {
	const field = "dataset.normalize_labels"
	if !training.IsRegression(card.Loss) {
		const problem = "is for real labels under mse or l1, and the loss is %s"
		r.require(!s.GetStandardizeLabels(), "dataset.standardize_labels", problem, card.Loss)
		r.require(s.GetNormalizeLabels() == nil, field, problem, card.Loss)
		return
	}
	if !fill(&s.StandardizeLabels, usual || s.GetNormalizeLabels() != nil) {
		r.require(s.GetNormalizeLabels() == nil, field, "cannot stand beside standardize_labels: false")
		return
	}
	if s.GetNormalizeLabels() == nil {
		s.NormalizeLabels = &assayv1.DatasetSpec_Normalize{Mean: []float64{0}, Std: []float64{1}}
		labels, ok := r.trainingLabels(data, fetch)
		if ok {
			s.NormalizeLabels = standardization(labels)
		}
	}
	means, deviations := s.GetNormalizeLabels().GetMean(), s.GetNormalizeLabels().GetStd()
	r.require(len(means) == len(deviations) && (len(means) == 1 || len(means) == data.Targets), field,
		"needs one mean and one std, or one of each for every one of a row's %d labels", data.Targets)
	for i := 0; i < data.Targets && r.err == nil; i++ {
		mean, deviation := means[i%len(means)], deviations[i%len(means)]
		r.require(!(deviation > maxLabelDeviation), field+".std",
			"is %g, and losses on such labels would overflow float32; write the labels in a larger unit", deviation)
		card.LabelShift = append(card.LabelShift, float32(r.number(field+".mean", mean, -largest, largest)))
		card.LabelScale = append(card.LabelScale, float32(r.number(field+".std", deviation, 1/largest, largest)))
	}
}

// standardization returns the means and deviations that scale the labels to mean 0 and deviation 1. A constant label
// gets a deviation of 1.
func standardization(labels dataset.LabelSummary) *assayv1.DatasetSpec_Normalize {
	means, variances := labels.Mean, labels.Variance
	if len(means) > maxScaledApart {
		var mean, variance float64
		for _, own := range means {
			mean += own / float64(len(means))
		}
		for i, own := range means {
			variance += (variances[i] + float64((own-mean)*(own-mean))) / float64(len(means))
		}
		means, variances = []float64{mean}, []float64{variance}
	}
	n := new(assayv1.DatasetSpec_Normalize)
	for i, mean := range means {
		deviation := math.Sqrt(variances[i])
		if deviation < 1/largest {
			deviation = 1
		}
		n.Mean, n.Std = append(n.Mean, roundToFloat32(mean)), append(n.Std, roundToFloat32(deviation))
	}
	return n
}

// roundToFloat32 drops the decimal digits that a float32 does not keep, so that a resolved job is easy to read.
func roundToFloat32(value float64) float64 {
	short, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', -1, 32), 64) // The text is always a number.
	return short
}

// LossOf returns the loss of a resolved job, for rows of the given layout.
func LossOf(spec *assayv1.JobSpec, data *dataset.Layout) (training.Loss, error) {
	r := resolver{stored: true}
	loss := r.loss(ensure(&proto.CloneOf(spec).Loss), data)
	return loss, r.err
}
