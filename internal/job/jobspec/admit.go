package jobspec

import (
	"errors"
	"fmt"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// admitONNX refuses a new job whose ONNX model would train, but not in the way that the user intends. s is nil for a
// built-in model.
func (r *resolver) admitONNX(s *assayv1.ModelSpec_Onnx, job *training.Job, fetch dataset.Fetch) {
	if s == nil || r.stored || r.err != nil {
		return
	}
	r.require(fill(&s.Revision, onnx.Revision) == onnx.Revision, "model.onnx.revision",
		"is %d, and a new job gets revision %d; leave it out", s.GetRevision(), onnx.Revision)
	m := job.Model
	r.require(!m.Folded || s.GetAcceptFolded(), "model.onnx",
		"the exporter has folded BatchNorm into other layers, so it would not train, and the weights would load back "+
			"into the module wrongly; export with torch.onnx.export(module.eval(), (rows,), PATH, optimize=False, "+
			`external_data=False, dynamic_shapes=[{0: "batch"}]), or set accept_folded: true to train the folded graph`)
	r.require(len(m.Inputs()) == 1 && len(m.Data.Fields) <= 1 || !m.Scales(), "dataset",
		"cannot scale the rows of a model with several inputs; scale them in the model, or in the data")
	r.require(m.TakesFloats() || !m.Scales() && m.Data.Storage != dataset.Pixels, "model.onnx",
		"its input is of a type for whole numbers, and the job's rows are scaled or are pixels from 0 to 1; "+
			"export it with a float32 input")

	trial, err := m.Trial(job.BatchSize)
	err = errors.Join(err, trial.Objection, m.CheckOrigin())
	r.require(err == nil, "model", "%v", err)
	if r.err == nil {
		r.checkUnclearTensors(s, job, trial.Learns)
	}
	if r.err == nil && !r.forQuote {
		r.err = checkLookups(job, fetch)
	}
}

// checkUnclearTensors refuses an ONNX model with a tensor that could be either a parameter or a buffer, unless the spec
// says which. A wrong guess is harmful: an attention mask that trains can let a model see its labels. learns says for
// each tensor whether a gradient reaches it.
func (r *resolver) checkUnclearTensors(s *assayv1.ModelSpec_Onnx, job *training.Job, learns []bool) {
	declared, err := job.Model.Select(s.GetParameters())
	r.require(err == nil, "model.onnx.parameters", "%v", err)
	var names []string
	for i, t := range job.Model.Tensors {
		if err == nil && t.Unclear && learns[i] && !job.Frozen[i] && !declared[i] {
			names = append(names, fmt.Sprintf("%.100q", t.Name))
		}
	}
	const most = 10
	if len(names) > most {
		names = append(names[:most], "others")
	}
	r.require(names == nil, "model.onnx",
		"the file does not say whether these are parameters or buffers: %s; list each "+
			"under model.onnx.parameters to train it, or under model.freeze to keep it as it is",
		strings.Join(names, ", "))
}

// checkLookups reads the whole dataset, and refuses a row with an id that is outside one of the model's embedding
// tables.
func checkLookups(job *training.Job, fetch dataset.Fetch) error {
	engine, err := kernel.Detect(1)
	if err != nil {
		return err
	}
	check, err := job.Model.NewLookupCheck(training.CPU(engine))
	if err != nil || check == nil {
		return err
	}
	defer check.Close()
	var reader *dataset.Reader
	inputs, labels := make([]float32, job.Data.Inputs()), make([]float32, job.Data.Targets)
	for split := range dataset.Test + 1 {
		for row := range job.Data.Part(split).Rows {
			if row%job.Data.ShardRows() == 0 { // A new reader for each shard keeps only one shard in memory.
				reader = dataset.NewReader(job.Data, fetch, engine)
			}
			if err := reader.Read(split, []int{row}, inputs, labels); err != nil {
				return err
			}
			if err := check.Check(inputs); err != nil {
				problem := fmt.Sprintf("%s row %d after shuffling, which holds %s: %v; "+
					"correct the data, or export the model with a larger table",
					split, row+1, rowText(job.Data, inputs), err)
				return &Error{Field: "dataset", Problem: problem}
			}
		}
	}
	return nil
}

// rowText formats a row's first values as they are in the user's file, so that the user can find the row there.
func rowText(data *dataset.Manifest, inputs []float32) string {
	const most = 12
	var cells []string
	for i, x := range inputs[:min(len(inputs), most)] {
		cells = append(cells, data.FormatInput(i, x))
	}
	if len(inputs) > most {
		cells = append(cells, "...")
	}
	return "[" + strings.Join(cells, ", ") + "]"
}
