package ingest

import (
	"strings"

	"google.golang.org/protobuf/proto"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ForJob returns the configuration for reading the source that a job names. The job's model sets the length of a row
// of text, and a loss for regression makes whole-number labels real values.
func ForJob(job *assayv1.JobSpec) Config {
	return Config{
		Spec:        job.GetDataset(),
		Context:     int(job.GetModel().GetGpt().GetContext()),
		RealLabels:  job.GetLoss().GetMse() != nil || job.GetLoss().GetL1() != nil,
		TakesImages: job.GetModel().GetCnn() != nil || job.GetModel().GetResnet() != nil,
		Summary:     new(Summary),
	}
}

// RecordReading writes into c.Spec how Read has read a table, unless the spec says so already. The trained model then
// carries that. c must come from ForJob.
func (c Config) RecordReading() {
	if c.Spec != nil && c.Spec.GetReading() == nil {
		c.Spec.Reading = c.Summary.Reading
	}
}

// applyRealLabels makes real the default of the label_kind option, if the caller asks for that and the format has the
// option.
func (r *reading) applyRealLabels(f *format) {
	if r.RealLabels && r.Spec.LabelKind == nil && strings.Contains(f.options, "label_kind") {
		r.Spec = proto.CloneOf(r.Spec)
		r.Spec.LabelKind = new("real")
	}
}
