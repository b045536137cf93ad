package scoring

import (
	"math"

	"github.com/assay/assay/internal/engine/predict"
)

// maxConfusionClasses is the most classes for which a result has a confusion matrix.
const maxConfusionClasses = 1024

// A classTally counts each pair of a true and a predicted class.
type classTally struct {
	classes []string
	pairs   map[[2]int]int
}

func (t *classTally) add(label, predicted float32) { t.pairs[[2]int{int(label), int(predicted)}]++ }

// fill follows scikit-learn, in which a share of no rows is 0.
func (t *classTally) fill(r *Result) {
	count := len(t.classes)
	for pair := range t.pairs {
		count = max(count, pair[1]+1) // A model may have more outputs than classes.
	}
	support, predicted := make([]int, count), make([]int, count)
	for i := 0; i < count && count <= maxConfusionClasses; i++ {
		r.ConfusionMatrix = append(r.ConfusionMatrix, make([]int, count))
	}
	for pair, n := range t.pairs {
		support[pair[0]] += n
		predicted[pair[1]] += n
		if count <= maxConfusionClasses {
			r.ConfusionMatrix[pair[0]][pair[1]] = n
		}
	}
	share := func(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }
	for class := range count {
		name, right := predict.ClassName(t.classes, class), t.pairs[[2]int{class, class}]
		r.Classes, r.Support[name] = append(r.Classes, name), support[class]
		r.Precision[name], r.Recall[name] = share(right, predicted[class]), share(right, support[class])
		r.F1[name] = share(2*right, predicted[class]+support[class])
	}
}

// labelErrors holds the sums for one of the real labels of a row.
type labelErrors struct {
	count, absolute, squared float64
	// mean is the mean of the labels, and spread is the sum of their squared distances from it.
	mean, spread float64
}

// An errorTally sums the errors of real labels, which come in the order of each row's labels.
type errorTally struct {
	labels []labelErrors
	next   int
}

func (t *errorTally) add(label, predicted float32) {
	e, miss := &t.labels[t.next], float64(predicted)-float64(label)
	t.next = (t.next + 1) % len(t.labels)
	e.count, e.absolute, e.squared = e.count+1, e.absolute+math.Abs(miss), e.squared+miss*miss
	step := float64(label) - e.mean // This is Welford's update.
	e.mean += step / e.count
	e.spread += step * (float64(label) - e.mean)
}

// fill leaves R2 unset if some label is the same in all rows, since it is then not defined.
func (t *errorTally) fill(r *Result) {
	var absolute, squared, explained float64
	n := float64(len(t.labels))
	for _, e := range t.labels {
		absolute, squared = absolute+e.absolute/e.count/n, squared+e.squared/e.count/n
		explained += (1 - e.squared/e.spread) / n
	}
	r.MeanAbsoluteError, r.RootMeanSquaredError = &absolute, new(math.Sqrt(squared))
	if !math.IsNaN(explained) && !math.IsInf(explained, 0) {
		r.R2 = &explained
	}
}
