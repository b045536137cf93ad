package jobinput

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
)

// ReadBase opens the base of an ONNX model if the job file gives its path, and changes the file's spec to name that
// base by its hash.
func (f *Files) ReadBase(ctx context.Context, file *jobfile.File, progress func(what string, done, total int64),
) (err error) {
	s := file.Spec.GetModel().GetOnnx().GetBase()
	if s.GetPath() == "" {
		return nil
	}
	f.Pretrained, err = modelfolder.OpenBase(ctx, file.BasePath(), progress)
	if err != nil {
		return blame(ctx, jobspec.BaseField+".path", err)
	}
	hash := f.Pretrained.Index.Hash().String()
	if s.Hash != nil && !strings.EqualFold(s.GetHash(), hash) {
		problem := fmt.Sprintf("is %s, but the base has the hash %s", s.GetHash(), hash)
		return &jobspec.Error{Field: jobspec.BaseField + ".hash", Problem: problem}
	}
	s.Path, s.Hash = nil, &hash
	maps.Copy(f.Model, f.Pretrained.SmallBlobs())
	f.Paths = append(f.Paths, f.Pretrained.Paths()...)
	return nil
}
