package jobinput

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Access says where the pretrained model of a job may be found, and how much of it is needed.
type Access struct {
	Hub hub.Config
	// Cluster fetches the small blobs of a model that a job names only by its hash. It is nil for a local run.
	Cluster dataset.Fetch
	// Outline leaves the model's weights unread, for a job that is only to be priced.
	Outline bool
}

// ReadPretrained opens the pretrained model and the adapter that a job file names, and changes the file's spec to name
// them by their hashes. It returns the model's configuration, tokenizer and template, which reading the data needs.
func (f *Files) ReadPretrained(ctx context.Context, file *jobfile.File, access Access) (map[string][]byte, error) {
	s, lora := file.Spec.GetModel().GetPretrained(), file.Spec.GetModel().GetLora()
	source := file.ModelSource(s.GetSource())
	if source == "" && access.Cluster == nil && s.GetName() != "" && s.GetCommit() != "" {
		source = s.GetName() + "@" + s.GetCommit() // A resolved job says where on the Hub its model is.
	}
	var (
		files map[string][]byte
		index *modelindex.Index
		fetch = access.Cluster
		err   error
	)
	if source != "" {
		err = f.openPretrained(ctx, s, source, access)
	}
	if err != nil {
		return nil, err
	}
	if f.Pretrained != nil {
		fetch = f.Pretrained.Fetch
	} else if fetch == nil {
		const problem = "names a model on a cluster, and this command reads only this machine; give its source"
		return nil, &jobspec.Error{Field: "model.pretrained", Problem: problem}
	}
	hash, err := blob.ParseHash(s.GetHash())
	if err == nil {
		index, err = modelindex.Load(hash, fetch)
	}
	if err == nil {
		files, err = index.ReadFiles(fetch)
	}
	if err != nil {
		return nil, fmt.Errorf("the model %.12s: %w", s.GetHash(), err)
	}
	if lora.GetSource() != "" {
		err = f.readAdapter(ctx, lora, file.ModelSource(lora.GetSource()), access.Hub, index, fetch)
	}
	return files, err
}

// openPretrained opens the model at a source, and pins s to it.
func (f *Files) openPretrained(ctx context.Context, s *assayv1.ModelSpec_Pretrained, source string, access Access,
) (err error) {
	open := modelfolder.Open
	if access.Outline {
		open = modelfolder.OpenOutline
		s.Hash, s.BaseHash = nil, nil // An outline's hashes are made up.
	}
	f.Pretrained, err = open(ctx, source, access.Hub)
	if err != nil {
		return blame(ctx, "model.pretrained.source", err)
	}
	m, hash := f.Pretrained, f.Pretrained.Index.Hash().String()
	if s.Hash != nil && !strings.EqualFold(s.GetHash(), hash) {
		problem := fmt.Sprintf("is %s, but the model has the hash %s", s.GetHash(), hash)
		return &jobspec.Error{Field: "model.pretrained.hash", Problem: problem}
	}
	if s.Commit != nil && s.GetCommit() != m.Commit && m.Commit != "" {
		problem := fmt.Sprintf("is %s, but the source is at %s; end the source in @COMMIT", s.GetCommit(), m.Commit)
		return &jobspec.Error{Field: "model.pretrained.commit", Problem: problem}
	}
	s.Source, s.Hash = nil, &hash // The hash identifies the model, and the user's path stays private.
	if m.Commit != "" {
		s.Name, s.Commit = &m.Name, &m.Commit
	}
	maps.Copy(f.Model, m.SmallBlobs())
	f.Paths = append(f.Paths, m.Paths()...)
	return nil
}

// blame attributes an error to a field of the job file, unless it comes from the network or from an interrupt.
func blame(ctx context.Context, field string, err error) error {
	if errors.Is(err, hub.ErrUnavailable) || ctx.Err() != nil {
		return err
	}
	return &jobspec.Error{Field: field, Problem: err.Error()}
}

// readAdapter reads the adapter that a job goes on from, and records its hash and its settings in s.
func (f *Files) readAdapter(ctx context.Context, s *assayv1.ModelSpec_Lora, source string, c hub.Config,
	index *modelindex.Index, fetch dataset.Fetch,
) error {
	base, err := pretrained.LoadManifest(index.Base, fetch)
	if err != nil {
		return err
	}
	adapter, err := modelfolder.OpenAdapter(ctx, source, c)
	if err != nil {
		return blame(ctx, "model.lora.source", err)
	}
	defer adapter.Close()
	model, err := adapter.Fit(base)
	if err != nil {
		return blame(ctx, "model.lora.source", err)
	}
	own, hash := model.Tuning.LoRA, blob.Sum(adapter.File.Bytes())
	for _, c := range []struct {
		field  string
		agrees bool
		own    any
	}{
		{"rank", s.Rank == nil || int(s.GetRank()) == own.Rank, own.Rank},
		{"alpha", s.Alpha == nil || s.GetAlpha() == own.Alpha, own.Alpha},
		{"targets", s.Targets == nil || slices.Equal(slices.Sorted(slices.Values(s.GetTargets())), own.Targets),
			own.Targets},
		{"hash", s.Hash == nil || strings.EqualFold(s.GetHash(), hash.String()), hash},
	} {
		if !c.agrees {
			problem := fmt.Sprintf("differs from that of the adapter in source, which is %.200s; leave it out",
				fmt.Sprint(c.own))
			return &jobspec.Error{Field: "model.lora." + c.field, Problem: problem}
		}
	}
	s.Source, s.Hash = nil, new(hash.String())
	s.Rank, s.Alpha, s.Targets = new(uint32(own.Rank)), &own.Alpha, own.Targets
	if s.Dropout == nil {
		s.Dropout = &own.Dropout
	}
	f.Model[hash], f.Paths = slices.Clone(adapter.File.Bytes()), append(f.Paths, adapter.File.Path)
	f.adapterClasses = adapter.Classes
	return nil
}

// CheckClasses returns an error if the job goes on from a classifier whose classes are not those of the job's data.
func (f *Files) CheckClasses() error {
	if f.adapterClasses == nil || f.Data == nil || slices.Equal(f.adapterClasses, f.Data.Classes) {
		return nil
	}
	problem := fmt.Sprintf("has a head for the classes %.200s, and the data has %.200s; "+
		"merge the adapter with assay model merge, and tune the result", fmt.Sprint(f.adapterClasses),
		fmt.Sprint(f.Data.Classes))
	return &jobspec.Error{Field: "model.lora.source", Problem: problem}
}
