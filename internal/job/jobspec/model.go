package jobspec

import (
	"errors"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/onnx"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// widths resolves a list of layer widths. An empty list is replaced by the default widths in usual.
func (r *resolver) widths(field string, list *[]uint32, usual ...uint32) (widths []int) {
	if len(*list) == 0 {
		*list = usual
	}
	r.require(len(*list) <= maxLayers, field, "has %d layers, and the limit is %d", len(*list), maxLayers)
	for _, width := range *list {
		widths = append(widths, r.count(field, width, 1, maxWidth))
	}
	return widths
}

// patterns checks that a list of tensor name patterns is small enough to be stored with a job.
func (r *resolver) patterns(field string, patterns []string) {
	const most, mostBytes = 256, 256
	tooLong := func(pattern string) bool { return len(pattern) > mostBytes }
	r.require(len(patterns) <= most && !slices.ContainsFunc(patterns, tooLong),
		field, "may have %d names, of %d bytes each", most, mostBytes)
}

// architecture checks a model's settings, and returns the built-in architecture that they choose. It returns nil for an
// ONNX model or a pretrained one.
func (r *resolver) architecture(s *assayv1.ModelSpec) model.Architecture {
	r.patterns("model.freeze", s.GetFreeze())
	if init := s.GetInit(); init != nil {
		r.require(init.GetPath()+init.GetJob()+init.GetHash() != "", "model.init", "needs a path, a job or a hash")
		r.hash("model.init.hash", init.Hash)
		r.patterns("model.init.skip", init.GetSkip())
	}
	switch kind := s.GetKind().(type) {
	case *assayv1.ModelSpec_Linear_:
		return model.MLP{}
	case *assayv1.ModelSpec_Mlp_:
		return model.MLP{Hidden: r.widths("model.mlp.hidden", &ensure(&kind.Mlp).Hidden, 128)}
	case *assayv1.ModelSpec_Cnn_:
		return model.CNN{
			Channels: r.widths("model.cnn.channels", &ensure(&kind.Cnn).Channels, 32, 64),
			Hidden:   r.widths("model.cnn.hidden", &kind.Cnn.Hidden, 128),
		}
	case *assayv1.ModelSpec_Resnet_:
		depth := int(fill(&ensure(&kind.Resnet).Depth, 18))
		r.require(slices.Contains([]int{18, 34, 50}, depth), "model.resnet.depth",
			"is %d, and must be 18, 34 or 50", depth)
		width := r.count("model.resnet.width", fill(&kind.Resnet.Width, 64), 1, maxWidth)
		return model.ResNet{Depth: depth, Width: width}
	case *assayv1.ModelSpec_Gpt_:
		gpt := ensure(&kind.Gpt)
		g := model.GPT{
			Layers:  r.count("model.gpt.layers", fill(&gpt.Layers, 2), 1, maxLayers),
			Heads:   r.count("model.gpt.heads", fill(&gpt.Heads, 4), 1, maxWidth),
			Width:   r.count("model.gpt.width", fill(&gpt.Width, 128), 1, maxWidth),
			Context: r.count("model.gpt.context", gpt.GetContext(), 0, maxWidth),
		}
		r.require(g.Width%max(g.Heads, 1) == 0, "model.gpt.heads",
			"is %d, and must divide the width, %d", g.Heads, g.Width)
		return g
	case *assayv1.ModelSpec_Onnx_:
		r.require(kind.Onnx.GetPath()+kind.Onnx.GetHash() != "", "model.onnx", "needs a path or a hash")
		r.hash("model.onnx.hash", ensure(&kind.Onnx).Hash)
		if base := kind.Onnx.GetBase(); base != nil {
			r.require(base.GetPath()+base.GetHash() != "", BaseField, "needs a path or a hash")
			r.hash(BaseField+".hash", base.Hash)
		}
		r.patterns("model.onnx.parameters", kind.Onnx.GetParameters())
		r.require(kind.Onnx.GetRevision() <= onnx.Revision, "model.onnx.revision",
			"is %d, and this version of Assay has revision %d; upgrade it", kind.Onnx.GetRevision(), onnx.Revision)
	case *assayv1.ModelSpec_Pretrained_:
		ensure(&kind.Pretrained)
	default:
		r.require(false, "model", "is required; try {mlp: {hidden: [128]}}, {onnx: {path: FILE}}, "+
			"or {pretrained: {source: FOLDER_OR_NAME}}")
	}
	return nil
}

// uploaded fetches a model file that the spec names by its hash. A file that is still named by a path or by a job is an
// error.
func (r *resolver) uploaded(field, path string, hash *string, fetch dataset.Fetch) []byte {
	r.require(path == "", field+".path",
		"a server opens no path; submit with assay job submit, which uploads it, or give a hash")
	r.require(hash != nil, field,
		"names a job, which only a cluster has; download it, and give the path of its model.safetensors")
	if r.err != nil {
		return nil
	}
	data, err := fetch(r.hash(field+".hash", hash))
	r.require(!errors.Is(err, blob.ErrMissing), field+".hash",
		"there is no such file here; upload it, or give its path")
	if r.err == nil {
		r.err = err
	}
	return data
}

// model builds the job's model, with the given number of outputs for each label, and loads any initial weights. frozen
// says for each of the model's tensors whether training leaves it unchanged.
func (r *resolver) model(s *assayv1.ModelSpec, card model.Card, outputs int, fetch dataset.Fetch,
) (m *model.Model, frozen []bool) {
	// ok records err against a field, and reports whether the spec is still free of errors.
	ok := func(field string, err error) bool {
		r.require(err == nil, field, "%v", err)
		return r.err == nil
	}
	if gpt := s.GetGpt(); gpt != nil {
		fill(&gpt.Context, uint32(card.Data.Shape[0]))
	}
	var err error
	if a := r.architecture(s); a != nil {
		m, err = model.Build(a, card, outputs)
	} else {
		m, err = r.importONNX(s.GetOnnx(), card, fetch)
	}
	if !ok("model", err) {
		return nil, nil
	}
	if init := s.GetInit(); init != nil {
		skipped, err := m.Select(init.GetSkip())
		file := r.uploaded("model.init", init.GetPath(), init.Hash, fetch)
		if ok("model.init.skip", err) {
			ok("model.init", m.StartFrom(file, skipped))
		}
	}
	frozen, err = m.Select(s.GetFreeze())
	ok("model.freeze", err)
	return m, frozen
}

// importONNX builds a model from an uploaded ONNX file. A stored job keeps the revision of the operators that it was
// submitted with. If the file cannot be fetched, importONNX returns nothing and leaves the error in r.err.
func (r *resolver) importONNX(s *assayv1.ModelSpec_Onnx, card model.Card, fetch dataset.Fetch) (*model.Model, error) {
	file := r.uploaded("model.onnx", s.GetPath(), s.Hash, fetch)
	if r.err != nil {
		return nil, nil
	}
	revision := onnx.Revision
	if r.stored {
		revision = max(int(s.GetRevision()), 1)
	}
	parsed, err := onnx.ParseAs(file, revision)
	if err != nil {
		return nil, err
	}
	if len(parsed.Tensors) == 0 {
		return nil, errors.New("the ONNX file has no parameters to train")
	}
	if output := card.LossOutput; output != "" && !parsed.Captured() {
		r.require(slices.Contains(parsed.Outputs(), output), "loss.graph.output",
			"is %q, and the model's outputs are %.500q", output, strings.Join(parsed.Outputs(), ", "))
	}
	m, err := model.Import(parsed, card)
	if err == nil {
		r.attachBase(m, s.GetBase(), fetch)
	}
	return m, err
}
