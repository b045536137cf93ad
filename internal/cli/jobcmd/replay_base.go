package jobcmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// replayBase finds the base of a pretrained model for a replay. It uses the model that --base names, or else a copy
// that this machine has already, so that a replay downloads nothing unless it is told to.
type replayBase struct {
	app *app.App
	ctx context.Context
	// source is the folder or the name that --base gives.
	source string
	// model is nil until open has succeeded.
	model *modelfolder.Model
}

// open maps the base that a resolved job names.
func (b *replayBase) open(s *assayv1.ModelSpec_Pretrained) (*graph.Base, error) {
	want, err := blob.ParseHash(s.GetBaseHash())
	if err != nil {
		return nil, fmt.Errorf("model.pretrained.base_hash: %w", err)
	}
	config := datacmd.HubConfig(b.app)
	if b.source != "" {
		if err := b.try(b.source, config, want); err != nil {
			return nil, datacmd.BlameInput(b.ctx, fmt.Errorf("--base: %w", err))
		}
		return b.model.Base(), nil
	}
	var onHub string
	if s.GetName() != "" && s.GetCommit() != "" {
		onHub = s.GetName() + "@" + s.GetCommit()
	}
	config.Offline = true
	for _, source := range []string{onHub, modelfolder.LastFolder(want)} {
		if source != "" && b.try(source, config, want) == nil {
			return b.model.Base(), nil
		}
	}
	return nil, cmp.Or(b.ctx.Err(), usererr.Errorf("this machine lacks the job's base; give --base %s, "+
		"or get the base with assay model download %s --out FOLDER", cmp.Or(onHub, "FOLDER"), s.GetHash()))
}

// try opens the model at a source, and keeps it if its base has the wanted hash.
func (b *replayBase) try(source string, config hub.Config, want blob.Hash) error {
	m, err := modelfolder.Open(b.ctx, source, config)
	if err != nil {
		return err
	} else if m.Index.Base != want {
		m.Close()
		return fmt.Errorf("%s is not the job's base, since it has other weights or another config.json", source)
	}
	b.model = m
	return nil
}

// close unmaps the base, if open has mapped one.
func (b *replayBase) close() {
	if b.model != nil {
		b.model.Close()
	}
}
