package jobspec_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAQuoteAndAStoredJobReadNoShard(t *testing.T) {
	text := fmt.Sprintf("dataset: {source: %q, standardize_labels: true}\nmodel: {linear: {}}\nrounds: 3",
		idxtest.Prices(t))
	job := jobtest.Load(t, text)
	absent := func(blob.Hash) ([]byte, error) { return nil, blob.ErrMissing }
	file, err := jobfile.Read(jobtest.File(t, text))
	jobtest.Check(t, err)
	_, sketch, err := jobspec.ResolveForQuote(file.Spec, job.Data, absent)
	jobtest.Check(t, err)
	if got := (&jobtest.Job{Job: sketch}).Cost(); got != job.Cost() {
		t.Errorf("the quote is for %d operations, and the job takes %d", got, job.Cost())
	}
	reopened, err := jobspec.Reopen(job.Spec, job.Data, absent)
	jobtest.Check(t, err)
	if !slices.Equal(reopened.Model.LabelScale, job.Model.LabelScale) || len(job.Model.LabelScale) != 1 {
		t.Errorf("the labels' scale was %v, and is now %v", job.Model.LabelScale, reopened.Model.LabelScale)
	}
}

func TestSettingsFromWhichNothingRightCanComeAreRefused(t *testing.T) {
	reals := fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\n", idxtest.Prices(t))
	gap := idxtest.Folder(t, map[string][]byte{
		"train-images": idxtest.Encode(make([]byte, 8), 8),
		"train-labels": idxtest.Encode([]byte{0, 2, 0, 2, 0, 2, 0, 2}, 8),
	})
	pair := fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\n", gap)
	for _, c := range []struct{ text, want string }{
		{pair + "loss: {cross_entropy: {class_weights: [0, 0, 0]}}", "class_weights: are all 0"},
		{pair + "loss: {cross_entropy: {class_weights: [0, 1e-60, 0]}}", "class_weights: are all 0"},
		{
			pair + "loss: {cross_entropy: {class_weights: [0, 1, 0]}}",
			"are 0 for every class that the training rows have",
		},
		{reals + "loss: {binary_cross_entropy: {}}", "takes labels from 0 to 1, and these run from 20"},
		{least + "local: {}\noptimizer: {adam: {}}", "optimizer.adam.lr: is required beside local"},
		{
			least + "slots: 4\naggregation: {multi_krum: {}}",
			"multi_krum: withstands no hostile worker with 4 slots; raise slots to 5",
		},
		{
			least + "slots: 8\nbucket_size: 2\naggregation: {krum: {}}",
			"krum: withstands no hostile worker with 8 slots; raise slots to 10",
		},
		{least + "slots: 6\naggregation: {bulyan: {}}", "raise slots to 7"},
		{least + "slots: 3\naggregation: {trimmed_mean: {}}", "raise slots to 4"},
		{least + "slots: 2\naggregation: {median: {}}", "raise slots to 3"},
		{least + "slots: 3\naggregation: {mixing: {}}", "mixing: withstands no hostile worker"},
		{least + "slots: 4\naggregation: {median: {byzantine: 2}}", "median: needs at least 5 slots"},
		{strings.Replace(least, "}", ", standardize_labels: true}", 1), "standardize_labels: is for real labels"},
	} {
		_, err := jobtest.Try(t, c.text)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s:\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
	for _, rule := range []string{"multi_krum", "bulyan", "trimmed_mean"} {
		jobtest.Load(t, fmt.Sprintf("%sslots: 3\naggregation: {%s: {byzantine: 0}}", least, rule))
	}
	jobtest.Load(t, least+"slots: 2\naggregation: {median: {byzantine: 0}}")
}

// These specs are as the first release resolved them.
func TestAStoredJobTakesNoNewDefaultAndMeetsNoNewRefusal(t *testing.T) {
	regression := jobtest.Load(t, fmt.Sprintf(
		"dataset: {source: %q, standardize_labels: false}\nmodel: {linear: {}}\nrounds: 3",
		idxtest.Prices(t)))
	old := proto.CloneOf(regression.Spec)
	old.Dataset.StandardizeLabels = nil
	again, job, err := jobspec.Resolve(old, regression.Data, regression.Fetch)
	jobtest.Check(t, err)
	if job.Model.LabelScale != nil || jobspec.FirstDifference(old, again) != "" {
		t.Errorf("read again, it is %v", again)
	}

	classes := jobtest.Load(t, least+"slots: 2\nloss: {cross_entropy: {class_weights: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}}")
	old = proto.CloneOf(classes.Spec)
	clear(old.GetLoss().GetCrossEntropy().GetClassWeights())
	old.Aggregation.Kind = &assayv1.AggregationSpec_Median_{Median: new(assayv1.AggregationSpec_Median)}
	stored, err := proto.Marshal(old)
	jobtest.Check(t, err)
	_, err = jobspec.Open("id", stored, classes.Fetch)
	jobtest.Check(t, err)
	jobtest.Check(t, jobspec.Check(old))
	if _, _, err := jobspec.Resolve(old, classes.Data, classes.Fetch); err == nil {
		t.Error("it was accepted as a new job")
	}
}
