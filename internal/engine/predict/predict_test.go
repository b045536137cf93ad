package predict_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestStoredRowsGiveTheJobsOwnTestLoss(t *testing.T) {
	table, source := "time,label\n", filepath.Join(t.TempDir(), "t.csv")
	for i := range 50 {
		table += fmt.Sprintf("%d,%d.5\n", 1_700_000_000_000+37*i, i)
	}
	jobtest.Check(t, os.WriteFile(source, []byte(table), 0o644))
	for _, standardize := range []bool{true, false} {
		const settings = "model: {linear: {}}\nslots: 1\nrounds: 1\noptimizer: {sgd: {lr: 0}}"
		job := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q, standardize: %v}\n%s", source, standardize, settings))
		if job.Data.Offsets == nil {
			t.Fatal("the column is not centred")
		}
		trained := job.Train(t)
		jobtest.Check(t, trained.Diverged)
		p, err := predict.New(job.Model.ONNX(trained.Weights), jobtest.CPU(t))
		jobtest.Check(t, err)
		reader, loss := dataset.NewReader(job.Data, job.Fetch, jobtest.Engine(t)), 0.0
		inputs, label := make([]float32, 1), make([]float32, 1)
		for row := range job.Data.Test.Rows {
			jobtest.Check(t, reader.Read(dataset.Test, []int{row}, inputs, label))
			got, err := p.StoredRow(&job.Data.Layout, inputs)
			jobtest.Check(t, err)
			loss += math.Pow(float64(got[0].Value-label[0]), 2) / float64(job.Data.Test.Rows)
		}
		p.Close()
		if math.Abs(loss/trained.Test.Loss-1) > 1e-4 {
			t.Errorf("with standardize %v the loss is %g, and the job's is %g", standardize, loss, trained.Test.Loss)
		}
	}
}
