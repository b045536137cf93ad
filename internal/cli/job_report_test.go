package cli

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestAResultStandsBesideItsBaseline(t *testing.T) {
	// The test's labels are the opposite of training's, so a model that learns gets every one wrong.
	source := idxtest.Folder(t, map[string][]byte{
		"train.csv": []byte("x,y\n" + strings.Repeat("-1,low\n-2,low\n2,high\n", 10)),
		"test.csv":  []byte("x,y\n-1,high\n-2,high\n-3,high\n2,low\n"),
	})
	job := jobtest.File(t,
		fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nrounds: 30\noptimizer: {sgd: {lr: 1}}", source))
	var out, log bytes.Buffer
	status := run(t.Context(), []string{"train", job, "--out", t.TempDir()}, &out, &log)
	for _, want := range []string{
		"test accuracy 0.00%", "(baseline: accuracy 25.00%", `baseline always "low"`,
		"warning the model is no better than its baseline", "it fits the training rows and not the test rows",
	} {
		if status != 0 || !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("status %d, and no %q in:\n%s%s", status, want, &out, &log)
		}
	}
	_, result, _ := execute(t, "train", job, "--out", t.TempDir())
	baseline := result["baseline"].(map[string]any)
	got := fmt.Sprintln(result["test_accuracy"], baseline["test_accuracy"], result["validation_loss"],
		len(result["warnings"].([]any)))
	if got != "0 0.25 <nil> 1\n" {
		t.Error(got)
	}
}
