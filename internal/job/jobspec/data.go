package jobspec

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// hash parses an optional field that holds a hash. An unset field gives the zero hash.
func (r *resolver) hash(field string, text *string) (hash blob.Hash) {
	if text != nil {
		var err error
		hash, err = blob.ParseHash(*text)
		r.require(err == nil, field, "%v", err)
	}
	return hash
}

// dataset checks that a spec names its data, and that it has reading options only beside a source.
func (r *resolver) dataset(s *assayv1.DatasetSpec) {
	r.require(s.GetName()+s.GetSource()+s.GetHash() != "", "dataset",
		"is required; try {name: %s}, or {source: PATH}", dataset.MNISTSmall)
	if s == nil {
		return
	}
	r.hash("dataset.hash", s.Hash)
	for _, option := range readoption.Given(s) {
		r.require(s.GetSource() != "", "dataset."+option,
			"says how a source is read, and this data has been read already; give it to assay dataset add")
	}
}

// Pin returns a copy of a spec that names its data by the manifest's hash, without a source or reading options. Pin
// fails if the spec already names another hash.
func Pin(spec *assayv1.JobSpec, data *dataset.Manifest) (*assayv1.JobSpec, error) {
	var r resolver
	spec = proto.CloneOf(spec)
	r.pin(spec.GetDataset(), data)
	r.parties(spec, data)
	return spec, r.err
}

func (r *resolver) pin(s *assayv1.DatasetSpec, data *dataset.Manifest) {
	hash := data.Hash().String()
	r.require(strings.EqualFold(fill(&s.Hash, hash), hash), "dataset.hash",
		"is %s, but the data has the hash %s", s.GetHash(), hash)
	s.Hash = &hash
	if s.GetSource() != "" {
		s.Origin = nil // The hash identifies the data, and the user's path stays private.
	}
	for _, option := range readoption.Fields() {
		s.ProtoReflect().Clear(option)
	}
}

// preprocessing resolves what is done to the input rows during training. It writes their scaling into the model card,
// and returns the augmentation.
func (r *resolver) preprocessing(job *assayv1.JobSpec, data *dataset.Manifest, card *model.Card,
) dataset.Augmentation {
	s := job.GetDataset()
	r.pin(s, data)
	card.Reading = r.reading(s.GetReading(), &data.Layout)
	table, image := data.Columns != nil, len(data.Shape) == 3
	if fill(&s.Standardize, table && job.GetModel().GetOnnx() == nil && s.GetNormalize() == nil) {
		r.require(table && s.GetNormalize() == nil, "dataset.standardize",
			"is for a table, and cannot stand beside normalize")
		card.Shift, card.Scale = data.Mean, data.Deviation
	}
	if n := s.GetNormalize(); n != nil {
		count := len(n.GetMean())
		countsFit := count == len(n.GetStd()) && (count == 1 || count == data.Shape[0])
		r.require(countsFit && data.Storage != dataset.Text, "dataset.normalize",
			"needs one mean and one std, or one of each for every entry of the first axis of %v, "+
				"and cannot apply to text", data.Shape)
		for i := 0; i < count && r.err == nil; i++ {
			mean := r.number("dataset.normalize.mean", n.GetMean()[i], -largest, largest)
			deviation := r.number("dataset.normalize.std", n.GetStd()[i], 1/largest, largest)
			card.Shift, card.Scale = append(card.Shift, float32(mean)), append(card.Scale, float32(deviation))
		}
	}
	if !s.GetStandardize() && r.err == nil {
		restoreOffsets(card, s.GetNormalize())
	}
	a := dataset.Augmentation{
		Flip: fill(&s.Flip, false),
		Crop: r.count("dataset.crop", fill(&s.Crop, 0), 0, slices.Max(data.Shape)),
	}
	r.require(image || !a.Flip, "dataset.flip", "is for images, and the rows have the shape %v", data.Shape)
	r.require(image || a.Crop == 0, "dataset.crop", "is for images, and the rows have the shape %v", data.Shape)
	return a
}

// restoreOffsets changes the input scaling in a model card so that the offsets of a table's columns are added back.
// Those offsets were subtracted when the table was stored, to keep its precision. A job that does not standardize must
// see the values of the user's file, scaled by n if that is not nil.
func restoreOffsets(card *model.Card, n *assayv1.DatasetSpec_Normalize) {
	if card.Data.Offsets == nil {
		return
	}
	means, deviations := []float64{0}, []float64{1}
	if n != nil {
		means, deviations = n.GetMean(), n.GetStd()
	}
	card.Shift, card.Scale = nil, nil
	for i, offset := range card.Data.Offsets {
		card.Shift = append(card.Shift, float32(means[i%len(means)]-offset))
		card.Scale = append(card.Scale, float32(deviations[i%len(means)]))
	}
}

// loss resolves the job's loss function, whose default depends on the labels. If data is nil, loss only checks the
// values that the spec gives.
func (r *resolver) loss(s *assayv1.LossSpec, data *dataset.Layout) (loss training.Loss) {
	classes := 0
	if data != nil {
		classes = data.ClassCount()
	}
	fits, weighted := classes == 0, classes
	switch kind := s.GetKind().(type) {
	case *assayv1.LossSpec_CrossEntropy_:
		ce := ensure(&kind.CrossEntropy)
		loss = training.Loss{Kind: training.CrossEntropy, ClassWeights: ce.GetClassWeights()}
		loss.Smoothing = r.fraction("loss.cross_entropy.label_smoothing", fill(&ce.LabelSmoothing, 0))
		fits = classes > 1
	case *assayv1.LossSpec_BinaryCrossEntropy_:
		loss.Kind, loss.ClassWeights = training.BinaryCrossEntropy, kind.BinaryCrossEntropy.GetClassWeights()
		fits, weighted = classes == 0 || classes == 2, 2
	case *assayv1.LossSpec_Mse_:
		loss.Kind = training.MSE
	case *assayv1.LossSpec_L1_:
		loss.Kind = training.L1
	case *assayv1.LossSpec_Graph_:
		loss.Kind, fits = training.InGraph, true
		output := fill(&ensure(&kind.Graph).Output, "loss")
		r.require(output != "" && isLabel(output), "loss.graph.output",
			"must be one line of 1 to %d bytes", maxNameBytes)
	default:
		if data == nil {
			return loss
		}
		s.Kind = new(assayv1.LossSpec_CrossEntropy_)
		if data.Targets == 0 {
			s.Kind = new(assayv1.LossSpec_Graph_)
		} else if classes == 0 {
			s.Kind = &assayv1.LossSpec_Mse_{Mse: new(assayv1.LossSpec_Mse)}
		}
		return r.loss(s, data)
	}
	path := "loss." + loss.Kind
	for _, weight := range loss.ClassWeights {
		r.number(path+".class_weights", weight, 0, largest)
	}
	counts := func(weight float64) bool { return float32(weight) > 0 }
	r.require(r.stored || len(loss.ClassWeights) == 0 || slices.ContainsFunc(loss.ClassWeights, counts),
		path+".class_weights", "are all 0, so nothing would be learnt; give some class a weight above 0")
	if data != nil {
		r.require(data.Targets > 0 || loss.Kind == training.InGraph, path,
			"needs labels, and the data has none; add them, or set loss to {graph: {}} if the model computes its own")
		r.require(fits, path, "does not suit labels of %d classes, where 0 stands for real values", classes)
		r.require(loss.ClassWeights == nil || len(loss.ClassWeights) == weighted, path+".class_weights",
			"has %d, and must have %d", len(loss.ClassWeights), weighted)
	}
	return loss
}
