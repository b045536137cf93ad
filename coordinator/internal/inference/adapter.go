package inference

import (
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
)

// A SaveAdapter writes a job's adapter into Dir, as the folder that from_pretrained loads. It does not need the base.
type SaveAdapter struct {
	Load
	Dir string
}

// saveAdapter carries out a SaveAdapter.
func (s *server) saveAdapter(o *SaveAdapter) error {
	const weightCopies = 3 // the file, the vector, and the bytes of the tensors that are saved
	l, err := s.reopen(o.Job)
	if err != nil {
		return err
	}
	files, err := s.baseFiles(l)
	if err != nil {
		return err
	}
	base := l.job.GetSpec().GetModel().GetPretrained()
	tuned := modelfolder.Tuned{
		Model: l.plan.Model.Pretrained, Classes: l.data.Classes, BaseName: base.GetName(), BaseCommit: base.GetCommit(),
	}
	tuned.Weights, err = s.readWeights(l, o.Weights, weightCopies, tokenizerCopies*len(files[modelindex.TokenizerFile]))
	if err != nil {
		return err
	}
	if tuned.Files, err = modelfolder.AsTrained(files, l.data.Tokenized.Prompts); err != nil {
		return err
	}
	return tuned.Save(o.Dir, s.fetch)
}
