package cli

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// trainOn trains a job in a folder of files, and returns that and the job's JSON. The model
// is in out within it.
func trainOn(t *testing.T, files map[string][]byte, job string) (dir string, result map[string]any) {
	t.Helper()
	files["job.yaml"] = []byte(job)
	dir = idxtest.Folder(t, files)
	status, result, stderr := execute(t, "train", filepath.Join(dir, "job.yaml"), "--out", filepath.Join(dir, "out"))
	if status != 0 {
		t.Fatal(stderr)
	}
	return dir, result
}

// predicted returns one field of each prediction's first label.
func predicted(t *testing.T, model, input, field string) (values []any) {
	t.Helper()
	status, result, stderr := execute(t, "predict", model, input)
	if status != 0 {
		t.Fatal(stderr)
	}
	for _, p := range result["predictions"].([]any) {
		values = append(values, p.(map[string]any)[field].([]any)[0])
	}
	return values
}

func TestATablesModelTakesRawRows(t *testing.T) {
	table := []byte("area,side,target\n")
	for i := range 200 {
		table = fmt.Appendf(table, "%d,%s,%g\n", 1000+5*i, []string{"east", "west"}[i%2],
			0.02*float64(1000+5*i)+3*float64(i%2)+0.5)
	}
	const job = "dataset: {source: t.csv}\nmodel: {linear: {}}\nslots: 1\noptimizer: {sgd: {lr: 0.1}}"
	dir, first := trainOn(t, map[string][]byte{"t.csv": table, "new.csv": []byte("side,area\nwest,1500\neast,3000\n")},
		job)
	for i, got := range predicted(t, filepath.Join(dir, "out", "model.safetensors"), filepath.Join(dir, "new.csv"),
		"values") {
		if want := []float64{33.5, 60.5}[i]; math.Abs(got.(float64)-want) > 0.01 {
			t.Errorf("row %d: %v, want %g", i+1, got, want)
		}
	}

	// The exported layer also means the same to a job whose rows have another mean.
	weights, err := os.ReadFile(filepath.Join(dir, "out", "model.safetensors"))
	jobtest.Check(t, err)
	_,
		second := trainOn(t,
		map[string][]byte{"t.csv": bytes.Join(bytes.SplitAfter(table, []byte("\n"))[:81], nil), "w": weights},
		"dataset: {source: t.csv}\nmodel: {linear: {}, init: {path: w}}\nslots: 1\nrounds: 1\noptimizer: "+
			"{sgd: {lr: 0}}")
	if loss := second["test_loss"].(float64); loss > 1e-4 || first["test_loss"].(float64) > 1e-4 {
		t.Errorf("test losses of %v and %v", first["test_loss"], loss)
	}
}

func TestAnImageModelScalesItsInputsAsInTraining(t *testing.T) {
	files := map[string][]byte{}
	for i := range 60 {
		picture := image.NewGray(image.Rect(0, 0, 8+i%5, 9))
		for k := range picture.Pix {
			picture.Pix[k] = byte(200 + 30*(i%2) + k*i%7)
		}
		var file bytes.Buffer
		jobtest.Check(t, png.Encode(&file, picture))
		files[fmt.Sprintf("photos/%s/%d.png", []string{"dusk", "noon"}[i%2], i)] = file.Bytes()
	}
	dir, result := trainOn(t, files, `
dataset: {source: photos, resize: [4, 4], normalize: {mean: [0.85], std: [0.06]}, flip: true, validation: 0.2}
model: {cnn: {channels: [4], hidden: [8]}}
rounds: 60
validate_every: 25
optimizer: {adam: {lr: 0.01}}`)
	for _, class := range []string{"dusk", "noon"} {
		got := fmt.Sprint(predicted(t, filepath.Join(dir, "out"), filepath.Join(dir, "photos", class), "classes"))
		if strings.Count(got, class) != 30 {
			t.Errorf("%s: %s", class, got)
		}
	}
	matrix := result["confusion_matrix"].([]any)
	dusk, noon := matrix[0].([]any), matrix[1].([]any)
	if dusk[0].(float64)+noon[1].(float64) != 6 || dusk[1] != 0.0 || noon[0] != 0.0 ||
		fmt.Sprint(result["classes"]) != "[dusk noon]" {
		t.Errorf("%v for %v", matrix, result["classes"])
	}
	metrics, err := os.ReadFile(filepath.Join(dir, "out", rundir.MetricsFile))
	jobtest.Check(t, err)
	if bytes.Count(metrics, []byte(",,\n")) != 58 || !bytes.Contains(metrics, []byte(",1\n52,")) {
		t.Errorf("two rounds should have a validation:\n%s", metrics)
	}
}

func TestATextModelGoesOnFromAPrompt(t *testing.T) {
	dir, _ := trainOn(t, map[string][]byte{"t.txt": bytes.Repeat([]byte("one two three four "), 200)},
		"dataset: {source: t.txt}\nmodel: {gpt: {layers: 1, heads: 2, width: 16, context: 8}}\nslots: 1\nrounds: "+
			"150\nbatch_size: 16\noptimizer: {adam: {lr: 0.01}}")
	for _, temperature := range []string{"0", "0.2"} {
		_, result, _ := execute(t, "predict", filepath.Join(dir, "out"), "one tw", "--length", "20", "--temperature",
			temperature)
		if want := "one two three four one two"; result["text"] != want {
			t.Errorf("%q, want %q", result["text"], want)
		}
	}
}

// flowers returns a table with these columns, of which only length tells the two classes apart.
func flowers(classes [2]string, columns ...string) []byte {
	table := []byte(strings.Join(columns, ",") + ",label\n")
	for i := range 100 {
		for _, column := range columns {
			table = fmt.Appendf(table, "%d,", map[bool]int{true: 10*(i%2) + i%3, false: 500 + i%7}[column == "length"])
		}
		table = fmt.Appendf(table, "%s\n", classes[i%2])
	}
	return table
}

const flowersJob = "dataset: {source: t.csv}\nslots: 1\nrounds: 50\noptimizer: {sgd: {lr: 0.5}}\nmodel: {linear: {}}"

func TestPredictRunsTheNamedWeights(t *testing.T) {
	rows := []byte("length,width\n1,503\n11,503\n")
	dir, _ := trainOn(t, map[string][]byte{"t.csv": flowers([2]string{"a", "b"}, "length", "width"), "new.csv": rows},
		flowersJob)
	other, _ := trainOn(t, map[string][]byte{"t.csv": flowers([2]string{"y", "x"}, "width", "length")}, flowersJob)
	weights, err := os.ReadFile(filepath.Join(other, "out", "model.safetensors"))
	jobtest.Check(t, err)
	for _, name := range []string{"model.safetensors", "other.safetensors"} {
		path := filepath.Join(dir, "out", name)
		jobtest.Check(t, os.WriteFile(path, weights, 0o644))
		if got := fmt.Sprint(predicted(t, path, filepath.Join(dir, "new.csv"), "classes")); got != "[y x]" {
			t.Errorf("%s gives %s", name, got)
		}
	}
	wider, _ := trainOn(t, map[string][]byte{"t.csv": flowers([2]string{"a", "b"}, "length", "width", "depth")},
		flowersJob)
	path := filepath.Join(wider, "out", "other.safetensors")
	jobtest.Check(t, os.WriteFile(path, weights, 0o644))
	status, _, stderr := execute(t, "predict", path, filepath.Join(dir, "new.csv"))
	if status != 2 || !strings.Contains(stderr, "does not fit") {
		t.Errorf("weights of another shape: status %d: %s", status, stderr)
	}
}

func TestInitMatchesColumnsAndClassesByName(t *testing.T) {
	dir, _ := trainOn(t, map[string][]byte{"t.csv": flowers([2]string{"a", "b"}, "length", "width")}, flowersJob)
	tune := func(table []byte, skip string) (int, map[string]any, string) {
		folder := idxtest.Folder(t, map[string][]byte{"t.csv": table, "job.yaml": fmt.Appendf(nil,
			"dataset: {source: t.csv}\nslots: 1\nrounds: 1\noptimizer: {sgd: {lr: 0}}\nmodel: {linear: {}, init: "+
				"{path: %q, skip: [%s]}}",
			filepath.Join(dir, "out", "model.safetensors"), skip)})
		return execute(t, "train", filepath.Join(folder, "job.yaml"), "--out", filepath.Join(folder, "out"))
	}
	if _, result, stderr := tune(flowers([2]string{"a", "b"}, "width", "length"), ""); result["test_accuracy"] != 1.0 {
		t.Errorf("with two columns swapped, an accuracy of %v: %s", result["test_accuracy"], stderr)
	}
	for says, table := range map[string][]byte{
		`the class "a", which the data lacks, and without "c"`: flowers([2]string{"c", "b"}, "length",
			"width"),
		`the column "width", which the data lacks, and without "depth"`: flowers([2]string{"a", "b"}, "length",
			"depth"),
	} {
		status, _, stderr := tune(table, "")
		if status != 2 || !strings.Contains(stderr, says) || !strings.Contains(stderr, `"fc1" under skip`) {
			t.Errorf("status %d: %s\nwant %s", status, stderr, says)
		}
		if status, _, stderr := tune(table, "fc1"); status != 0 {
			t.Errorf("with the layer skipped: %s", stderr)
		}
	}
}
