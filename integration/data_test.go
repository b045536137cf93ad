//go:build unix

package integration

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestOwnDataByPathAndByName(t *testing.T) {
	const settings = "model: {linear: {}}\nslots: 4\nepochs: 3\noptimizer: {sgd: {lr: 0.2}}"
	source, local, downloaded := idxtest.Line(t, 4097, 10), t.TempDir(), t.TempDir()
	byPath := jobtest.File(t, fmt.Sprintf("dataset: {source: %q}\n%s", source, settings))
	want := assay[job](t, "train", byPath, "--out", local).ModelHash

	d := startDev(t, t.TempDir(), "--workers", "3")
	id := d.finish(d.job("submit", byPath).ID, want).ID
	d.job("download", id, "--out", downloaded)
	sameFiles(t, local, downloaded, "model.safetensors", "model.onnx")

	type description struct {
		Name string
		Hash string `json:"content_hash"`
	}
	added := assay[description](t, d.on("dataset", "add", source, "--name", "line")...)
	if inspected := assay[description](t, "dataset", "inspect", source); added.Hash != inspected.Hash ||
		added.Hash == "" {
		t.Errorf("added %+v, and inspected %+v", added, inspected)
	}
	id = d.job("submit", jobtest.File(t, "dataset: {name: line}\n"+settings)).ID
	assay[description](t, d.on("dataset", "rm", "line")...)
	d.finish(id, want)
	if left := assay[struct{ Datasets []description }](t, d.on("dataset", "list")...).Datasets; len(left) != 1 ||
		left[0].Name != "mnist-small" {
		t.Errorf("left: %+v", left)
	}
	if jobs := assay[struct{ Jobs []job }](t, d.on("job", "list")...).Jobs; len(jobs) != 2 || jobs[0].ID != id {
		t.Errorf("listed: %+v", jobs)
	}
}

// example writes a copy of an example's job file with another data source, applies the pairs of replacements in
// oldAndNew, and returns the copy's path.
func example(t *testing.T, name, source string, oldAndNew ...string) string {
	text, err := os.ReadFile(filepath.Join("../examples", name))
	jobtest.Check(t, err)
	changed := regexp.MustCompile(`source: [^,}\n]*`).ReplaceAllLiteralString(string(text),
		fmt.Sprintf("source: %q", source))
	return jobtest.File(t, strings.NewReplacer(oldAndNew...).Replace(changed))
}

func TestFashionMNISTThroughACluster(t *testing.T) {
	jobtest.OnlyLong(t)
	file := example(t, "fashion.yaml", fashion(t))
	d, out := startDev(t, t.TempDir(), "--workers", "5"), t.TempDir()
	got := d.finish(d.job("submit", file).ID, train(t, file).ModelHash)
	t.Logf("test accuracy %.4f", got.TestAccuracy)
	if got.TestAccuracy <= 0.87 {
		t.Error("want more than 0.87")
	}

	// PyTorch loads the model, and scores it the same but for a near tie or two.
	d.job("download", got.ID, "--out", out)
	theirs := decode[float64](t,
		output(t, exec.Command(pytorch(t), "pytorch_mlp.py", fashion(t), filepath.Join(out, "model.safetensors"))))
	if math.Abs(theirs-got.TestAccuracy) > 0.0003 {
		t.Errorf("PyTorch scores it %.4f", theirs)
	}
}
