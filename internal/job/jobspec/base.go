package jobspec

import (
	"errors"

	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/pretrained"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// BaseField is the field of a job file that names the base of an ONNX model.
const BaseField = "model.onnx.base"

// attachBase gives an ONNX model the base that s names, which may be nil. It fetches none of the base's chunks.
func (r *resolver) attachBase(m *model.Model, s *assayv1.ModelSpec_Base, fetch dataset.Fetch) {
	if s == nil {
		r.require(!m.NeedsBase(), BaseField, "is required, since the ONNX file only declares its frozen tensors; "+
			"try {path: %s}", model.BaseFile)
		return
	}
	file := r.uploaded(BaseField, s.GetPath(), s.Hash, fetch)
	if r.err != nil {
		return
	}
	index, err := modelindex.Decode(file)
	r.require(err == nil && len(index.Files) == 0, BaseField+".hash", "is not the hash of an ONNX model's base")
	if r.err != nil {
		return
	}
	file, err = fetch(index.Base)
	r.require(!errors.Is(err, blob.ErrMissing), BaseField+".hash", "a part of this base is missing; give its path")
	if r.err == nil {
		r.err = err
	}
	if r.err != nil {
		return
	}
	manifest, err := pretrained.DecodeManifest(file)
	if err == nil {
		err = m.SetBaseManifest(manifest)
	}
	r.require(err == nil, BaseField, "%v", err)
}
