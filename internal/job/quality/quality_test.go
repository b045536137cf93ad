package quality_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// finish trains the job in the given job file text, and returns the status that a user would be shown.
func finish(t *testing.T, text string) *assayv1.Job {
	t.Helper()
	job := jobtest.Load(t, text)
	baseline, err := quality.Baseline(job.Job, job.Fetch)
	jobtest.Check(t, err)
	result := job.Train(t)
	shown := &assayv1.Job{
		Spec: job.Spec, Baseline: baseline, Round: uint32(result.Round), TrainLoss: float64(result.Loss),
		ValidationLoss: result.State.Validation.Loss, State: assayv1.JobState_JOB_STATE_FAILED,
	}
	if result.Diverged == nil {
		jobinfo.ShowOutcome(shown, quality.Succeeded(job.Job, result.Metrics))
	}
	quality.Assess(shown)
	quality.Assess(shown)
	return shown
}

func near(a, b, tolerance float64) bool { return math.Abs(a-b) <= tolerance*math.Abs(b) }

// A model whose input is constant can learn only the baseline, so training checks the formula for each loss.
func TestTheBaselineIsWhatAModelWithoutInputsLearns(t *testing.T) {
	three := idxtest.Table(t, func(i int) (any, any) {
		return 1, []string{"b", "b", "b", "a", "c", "c", "b"}[i%7]
	})
	two := idxtest.Table(t, func(i int) (any, any) { return 1, []string{"no", "yes", "yes", "yes"}[i%4] })
	reals := idxtest.Table(t, func(i int) (any, any) { return 1, float64(i%10) / 10 })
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
		if !near(b.GetTestLoss(), job.GetTestLoss(), 1e-4) ||
			!near(b.GetValidationLoss(), job.GetValidationLoss(), 1e-4) ||
			b.GetTestAccuracy() != job.GetTestAccuracy() || !strings.HasPrefix(b.GetGuess(), c.guess) {
			t.Errorf("%s: the baseline is %v, and the model scores %v and %v",
				c.loss, b, job.GetTestLoss(), job.GetTestAccuracy())
		}
		if len(job.GetWarnings()) == 0 ||
			!strings.Contains(job.GetWarnings()[0], "no better than its baseline ("+c.guess) {
			t.Errorf("%s: the warnings are %q", c.loss, job.GetWarnings())
		}
	}
}

func TestAPoorModelComesWithALikelyCause(t *testing.T) {
	halves := idxtest.Table(t, func(i int) (any, any) { return i, i / 200 })
	rare := idxtest.Table(t, func(i int) (any, any) {
		return i % 200, []string{"rare", "a", "b"}[min(i%7, 1+i%200/100)]
	})
	for _, c := range []struct{ dataset, settings, want string }{
		{halves, "optimizer: {adam: {lr: 0.05}}", ""},
		{
			rare, "optimizer: {adam: {lr: 0.05}}",
			`never predicts "rare", which the test rows have; a rare class has little weight`,
		},
		{rare, "optimizer: {adam: {lr: 0.05}}\naggregation: {krum: {}}", "a robust rule discards"},
		{idxtest.Prices(t) + ", standardize_labels: false", "", "so try dataset: {standardize_labels: true}"},
	} {
		job := finish(t, "dataset: {source: "+c.dataset+"}\nmodel: {linear: {}}\nrounds: 100\n"+c.settings)
		got := strings.Join(job.GetWarnings(), "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" ||
			len(job.GetWarnings()) != len(quality.Warnings(job)) {
			t.Errorf("%s: got %q, want %q", c.settings, got, c.want)
		}
	}
}

func TestAModelThatBeatsItsBaselineIsNotSaidToHaveLearntLittle(t *testing.T) {
	job := &assayv1.Job{
		State: assayv1.JobState_JOB_STATE_SUCCEEDED, Round: 1, TrainLoss: 0.6, TestLoss: 0.6, TestAccuracy: 0.67,
		Baseline: &assayv1.Baseline{TestLoss: new(1.1), TestAccuracy: new(0.33), TestRows: 30},
		Confusion: &assayv1.ConfusionMatrix{
			Classes: []string{"a", "b", "c"}, Counts: []uint32{10, 0, 0, 0, 10, 0, 5, 5, 0},
		},
	}
	if got := quality.Warnings(job); len(got) != 1 || !strings.HasSuffix(got[0], "still learning, so try more rounds") {
		t.Errorf("got %q", got)
	}
}

func TestAPretrainedModelGetsOnlyAdviceThatItCanTake(t *testing.T) {
	job := &assayv1.Job{
		Spec: new(assayv1.JobSpec), State: assayv1.JobState_JOB_STATE_SUCCEEDED,
		Round: 1, TrainLoss: 9, TestLoss: 9, TestAccuracy: 0.1,
		Baseline: &assayv1.Baseline{TestLoss: new(1.0), TestAccuracy: new(0.9)},
	}
	const spec = `{"model": {"pretrained": {}}, "aggregation": {"mean": {}}}`
	jobtest.Check(t, protojson.Unmarshal([]byte(spec), job.Spec))
	for says, counts := range map[string][]uint32{
		"ruins a pretrained model": {10, 80, 10, 0}, "try more rows of it": {90, 0, 10, 0},
	} {
		job.Confusion = &assayv1.ConfusionMatrix{Classes: []string{"common", "rare"}, Counts: counts}
		if got := fmt.Sprint(quality.Warnings(job)); !strings.Contains(got, says) {
			t.Errorf("got %s, want %q", got, says)
		}
	}
}

func TestOnlyWhatWasMeasuredHasAValue(t *testing.T) {
	const linear = "\nmodel: {linear: {}}\nrounds: 30\nvalidate_every: 1\n"
	prices := "dataset: {source: " + idxtest.Prices(t) + ", validation: 0.1}" + linear
	for text, want := range map[string]string{
		"dataset: {name: mnist-small}" + linear: "[]",
		prices:                                  "[test_accuracy validation_accuracy]",
		"dataset: {source: " + idxtest.Noise(t, 30, 5, 4) + "}" + linear: "[validation_accuracy validation_loss]",
		prices + "optimizer: {sgd: {lr: 3}}": "[test_accuracy " +
			"test_loss train_loss validation_accuracy validation_loss]",
	} {
		if got := fmt.Sprint(finish(t, text).GetUnmeasured()); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
	perfect := finish(t, "dataset: {source: "+idxtest.Prices(t)+"}"+linear)
	perfect.TestLoss = 0
	if loss := quality.ScoresOf(perfect).Test.Loss; loss == nil || *loss != 0 {
		t.Errorf("a measured loss of 0 is shown as %v", loss)
	}
}

func TestStandardisedLabelsAreLearntAndReportedInTheirOwnUnits(t *testing.T) {
	source := idxtest.Prices(t)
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

func TestTimeStampsAreLearntFrom(t *testing.T) {
	source := idxtest.Table(t, func(i int) (any, any) { return 1_760_000_000_000 + 100*i, i / 200 })
	trained := finish(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {}}", source))
	if trained.GetTestAccuracy() < 0.97 {
		t.Errorf("an accuracy of %g", trained.GetTestAccuracy())
	}
	// A job that asks for the file's own values gets them back, and its normalize is in their units.
	job := jobtest.Load(t, fmt.Sprintf(
		"dataset: {source: %q, normalize: {mean: [1760000000000], std: [4]}}\nmodel: {mlp: {}}", source))
	if got := fmt.Sprint(job.Model.Shift, job.Model.Scale); got != "[-19950] [4]" {
		t.Error(got)
	}
}

func TestLocalStepsLearnOnTheDefaults(t *testing.T) {
	const text = "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 4\nslots: 2\nlocal: {}\n"
	averaged, crawling := finish(t, text), finish(t, text+"optimizer: {adam: {lr: 0.001}}")
	if averaged.GetTestAccuracy() < 0.75 || crawling.GetTestAccuracy() > 0.6 {
		t.Errorf("the default gets %g, and Adam %g", averaged.GetTestAccuracy(), crawling.GetTestAccuracy())
	}
	if !proto.Equal(averaged.GetSpec(), jobtest.Load(t, text+"optimizer: {sgd: {}}").Spec) {
		t.Errorf("sgd has another default rate than %v", averaged.GetSpec().GetOptimizer())
	}
}
