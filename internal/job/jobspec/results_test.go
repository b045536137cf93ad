package jobspec_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// table returns a file of 400 rows with the columns x and y.
func table(t *testing.T, row func(i int) (x, y any)) string {
	text := "x,y\n"
	for i := range 400 {
		x, y := row(i)
		text += fmt.Sprintf("%v,%v\n", x, y)
	}
	return filepath.Join(idxtest.Folder(t, map[string][]byte{"t.csv": []byte(text)}), "t.csv")
}

func prices(t *testing.T) string {
	return table(t, func(i int) (any, any) { return i, 200_000 + 3_000*i + 1000*(i%3) })
}

// finish trains a job, and returns it as a user is shown it.
func finish(t *testing.T, text string) *assayv1.Job {
	t.Helper()
	job := jobtest.Load(t, text)
	baseline, err := jobspec.Baseline(job.Job, job.Fetch)
	jobtest.Check(t, err)
	result := job.Train(t)
	shown := &assayv1.Job{
		Spec: job.Spec, Baseline: baseline, Round: uint32(result.Round), TrainLoss: float64(result.Loss),
		ValidationLoss: result.State.Validation.Loss, State: assayv1.JobState_JOB_STATE_FAILED,
	}
	if result.Diverged == nil {
		jobinfo.ShowOutcome(shown, jobspec.Succeeded(job.Job, result.Metrics))
	}
	jobspec.Assess(shown)
	jobspec.Assess(shown)
	return shown
}

func near(a, b, tolerance float64) bool { return math.Abs(a-b) <= tolerance*math.Abs(b) }

// A model whose input is constant can learn only the baseline, so training checks the formula for each loss.
func TestTheBaselineIsWhatAModelWithoutInputsLearns(t *testing.T) {
	three := table(t, func(i int) (any, any) { return 1, []string{"b", "b", "b", "a", "c", "c", "b"}[i%7] })
	two := table(t, func(i int) (any, any) { return 1, []string{"no", "yes", "yes", "yes"}[i%4] })
	reals := table(t, func(i int) (any, any) { return 1, float64(i%10) / 10 })
	for _, c := range []struct{ source, loss, guess string }{
		{three, "cross_entropy: {}", `always "b"`},
		{three, "cross_entropy: {label_smoothing: 0.2, class_weights: [2, 1, 0.5]}", `always "b"`},
		{two, "binary_cross_entropy: {class_weights: [2, 1]}", `always "yes"`},
		{reals, "binary_cross_entropy: {}", "always the mean"},
		{reals, "mse: {}", "always the mean, 0.4"},
	} {
		job := finish(t, fmt.Sprintf("dataset: {source: %q, validation: 0.2}\nmodel: {linear: {}}\nloss: {%s}\n"+
			"slots: 1\nbatch_size: 288\nrounds: 200\noptimizer: {sgd: {lr: 0.5}}", c.source, c.loss))
		b := job.GetBaseline()
		if !near(b.GetTestLoss(), job.GetTestLoss(), 1e-4) || !near(b.GetValidationLoss(), job.GetValidationLoss(), 1e-4) ||
			b.GetTestAccuracy() != job.GetTestAccuracy() || !strings.HasPrefix(b.GetGuess(), c.guess) {
			t.Errorf("%s: the baseline is %v, and the model scores %v and %v", c.loss, b, job.GetTestLoss(), job.GetTestAccuracy())
		}
		if len(job.GetWarnings()) == 0 || !strings.Contains(job.GetWarnings()[0], "no better than its baseline ("+c.guess) {
			t.Errorf("%s: the warnings are %q", c.loss, job.GetWarnings())
		}
	}
}

func TestAPoorModelComesWithALikelyCause(t *testing.T) {
	halves := table(t, func(i int) (any, any) { return i, i / 200 })
	rare := table(t, func(i int) (any, any) { return i % 200, []string{"rare", "a", "b"}[min(i%7, 1+i%200/100)] })
	for _, c := range []struct{ dataset, settings, want string }{
		{halves, "optimizer: {adam: {lr: 0.05}}", ""},
		{rare, "optimizer: {adam: {lr: 0.05}}", `never predicts "rare", which the test rows have; a rare class has little weight`},
		{rare, "optimizer: {adam: {lr: 0.05}}\naggregation: {krum: {}}", "a robust rule discards"},
		{prices(t) + ", standardize_labels: false", "", "so try dataset: {standardize_labels: true}"},
	} {
		job := finish(t, fmt.Sprintf("dataset: {source: %s}\nmodel: {linear: {}}\nrounds: 100\n%s", c.dataset, c.settings))
		got := strings.Join(job.GetWarnings(), "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" || len(job.GetWarnings()) != len(jobspec.Doubts(job)) {
			t.Errorf("%s: got %q, want %q", c.settings, got, c.want)
		}
	}
}

func TestOnlyWhatWasMeasuredHasAValue(t *testing.T) {
	const linear = "\nmodel: {linear: {}}\nrounds: 30\nvalidate_every: 1\n"
	for text, want := range map[string]string{
		"dataset: {name: mnist-small}" + linear:                          "[]",
		"dataset: {source: " + prices(t) + ", validation: 0.1}" + linear: "[test_accuracy validation_accuracy]",
		"dataset: {source: " + idxtest.Noise(t, 30, 5, 4) + "}" + linear: "[validation_accuracy validation_loss]",
		"dataset: {source: " + prices(t) + ", validation: 0.1}" + linear + "optimizer: {sgd: {lr: 3}}": "[test_accuracy " +
			"test_loss train_loss validation_accuracy validation_loss]",
	} {
		if got := fmt.Sprint(finish(t, text).GetUnmeasured()); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
	perfect := finish(t, "dataset: {source: "+prices(t)+"}"+linear)
	perfect.TestLoss = 0
	if loss := jobspec.ScoresOf(perfect).Test.Loss; loss == nil || *loss != 0 {
		t.Errorf("a measured loss of 0 is shown as %v", loss)
	}
}

func TestStandardisedLabelsAreLearntAndReportedInTheirOwnUnits(t *testing.T) {
	source := prices(t)
	for loss, most := range map[string]float64{"mse": 0.01, "l1": 0.1} {
		text := fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {}}\nloss: {%s: {}}", source, loss)
		job := finish(t, text)
		// The prices have a noise of about 800, which no model can remove.
		floor, guessed := map[string]float64{"mse": 500 * 500, "l1": 500}[loss], job.GetBaseline().GetTestLoss()
		for _, got := range []float64{job.GetTestLoss(), job.GetTrainLoss()} {
			if got < floor || got > most*guessed {
				t.Errorf("%s: a loss of %g, where guessing gives %g", loss, got, guessed)
			}
		}
		scaling := job.GetSpec().GetDataset().GetNormalizeLabels()
		if !near(scaling.GetMean()[0], 800_000, 0.02) || !near(scaling.GetStd()[0], 346_000, 0.02) {
			t.Errorf("the resolved job has %v", scaling)
		}
	}
}

func TestAQuoteAndAStoredJobReadNoShard(t *testing.T) {
	text := fmt.Sprintf("dataset: {source: %q, standardize_labels: true}\nmodel: {linear: {}}\nrounds: 3", prices(t))
	job := jobtest.Load(t, text)
	absent := func(blob.Hash) ([]byte, error) { return nil, blob.ErrMissing }
	file, err := jobfile.Read(jobtest.File(t, text))
	jobtest.Check(t, err)
	_, sketch, err := jobspec.Sketch(file.Spec, job.Data, absent)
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

func TestTimeStampsAreLearntFrom(t *testing.T) {
	source := table(t, func(i int) (any, any) { return 1_760_000_000_000 + 100*i, i / 200 })
	if job := finish(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {}}", source)); job.GetTestAccuracy() < 0.97 {
		t.Errorf("an accuracy of %g", job.GetTestAccuracy())
	}
	// A job that asks for the file's own values gets them back, and its normalize is in their units.
	job := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q, normalize: {mean: [1760000000000], std: [4]}}\nmodel: {mlp: {}}", source))
	if got := fmt.Sprint(job.Model.Shift, job.Model.Scale); got != "[-19950] [4]" {
		t.Error(got)
	}
}

func TestLocalStepsLearnOnTheDefaults(t *testing.T) {
	const text = least + "rounds: 4\nslots: 2\nlocal: {}\n"
	averaged, crawling := finish(t, text), finish(t, text+"optimizer: {adam: {lr: 0.001}}")
	if averaged.GetTestAccuracy() < 0.75 || crawling.GetTestAccuracy() > 0.6 {
		t.Errorf("the default gets %g, and Adam %g", averaged.GetTestAccuracy(), crawling.GetTestAccuracy())
	}
	if !proto.Equal(averaged.GetSpec(), jobtest.Load(t, text+"optimizer: {sgd: {}}").Spec) {
		t.Errorf("sgd has another default rate than %v", averaged.GetSpec().GetOptimizer())
	}
}

func TestSettingsFromWhichNothingRightCanComeAreRefused(t *testing.T) {
	reals := fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\n", prices(t))
	gap := idxtest.Folder(t, map[string][]byte{
		"train-images": idxtest.Encode(make([]byte, 8), 8), "train-labels": idxtest.Encode([]byte{0, 2, 0, 2, 0, 2, 0, 2}, 8),
	})
	pair := fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\n", gap)
	for text, want := range map[string]string{
		pair + "loss: {cross_entropy: {class_weights: [0, 0, 0]}}":     "class_weights: are all 0",
		pair + "loss: {cross_entropy: {class_weights: [0, 1e-60, 0]}}": "class_weights: are all 0",
		pair + "loss: {cross_entropy: {class_weights: [0, 1, 0]}}":     "are 0 for every class that the training rows have",
		reals + "loss: {binary_cross_entropy: {}}":                     "takes labels from 0 to 1, and these run from 20",
		least + "local: {}\noptimizer: {adam: {}}":                     "optimizer.adam.lr: is required beside local",
		least + "slots: 4\naggregation: {multi_krum: {}}":              "multi_krum: withstands no hostile worker with 4 slots; raise slots to 5",
		least + "slots: 8\nbucket_size: 2\naggregation: {krum: {}}":    "krum: withstands no hostile worker with 8 slots; raise slots to 10",
		least + "slots: 6\naggregation: {bulyan: {}}":                  "raise slots to 7",
		least + "slots: 3\naggregation: {trimmed_mean: {}}":            "raise slots to 4",
		least + "slots: 2\naggregation: {median: {}}":                  "raise slots to 3",
		least + "slots: 3\naggregation: {mixing: {}}":                  "mixing: withstands no hostile worker",
		least + "slots: 4\naggregation: {median: {byzantine: 2}}":      "median: needs at least 5 slots",
		strings.Replace(least, "}", ", standardize_labels: true}", 1):  "standardize_labels: is for real labels",
	} {
		if _, err := jobtest.Try(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s:\ngot  %v\nwant %s", text, err, want)
		}
	}
	for _, rule := range []string{"multi_krum", "bulyan", "trimmed_mean"} {
		jobtest.Load(t, fmt.Sprintf("%sslots: 3\naggregation: {%s: {byzantine: 0}}", least, rule))
	}
	jobtest.Load(t, least+"slots: 2\naggregation: {median: {byzantine: 0}}")
}

// These specs are as the first release resolved them.
func TestAStoredJobTakesNoNewDefaultAndMeetsNoNewRefusal(t *testing.T) {
	regression := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q, standardize_labels: false}\nmodel: {linear: {}}\nrounds: 3", prices(t)))
	old := proto.CloneOf(regression.Spec)
	old.Dataset.StandardizeLabels = nil
	again, job, err := jobspec.Resolve(old, regression.Data, regression.Fetch)
	jobtest.Check(t, err)
	if job.Model.LabelScale != nil || jobspec.Departure(old, again) != "" {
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
