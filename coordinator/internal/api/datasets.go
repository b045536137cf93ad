package api

import (
	"context"
	"errors"
	"regexp"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type datasetService struct {
	assayv1.UnimplementedDatasetServiceServer
	node *replica.Node
}

func (datasetService) AddDataset(ctx context.Context, r *assayv1.AddDatasetRequest) (*assayv1.AddDatasetResponse, error) {
	d, err := leaderOf(ctx).AddDataset(ctx, r)
	return &assayv1.AddDatasetResponse{Dataset: d}, err
}

func (datasetService) RemoveDataset(ctx context.Context, r *assayv1.RemoveDatasetRequest) (*assayv1.RemoveDatasetResponse, error) {
	return &assayv1.RemoveDatasetResponse{}, leaderOf(ctx).RemoveDataset(ctx, r)
}

func (s datasetService) ListDatasets(ctx context.Context, _ *assayv1.ListDatasetsRequest) (*assayv1.ListDatasetsResponse, error) {
	builtIn, err := ingest.BuiltIn(ctx, ingest.Discard)
	if err != nil {
		return nil, err
	}
	list := &assayv1.ListDatasetsResponse{Datasets: []*assayv1.Dataset{jobproto.DatasetMessage(dataset.MNISTSmall, builtIn)}}
	return list, s.node.State.View(func(tx *state.Tx) { list.Datasets = append(list.Datasets, tx.Datasets(gate.CallerOf(ctx).Account)...) })
}

func (l leading) findDataset(ctx context.Context, spec *assayv1.DatasetSpec, whole bool) (*dataset.Manifest, error) {
	switch name := spec.GetName(); {
	case spec.GetSource() != "":
		return nil, invalid("dataset.source", "a server opens no path; submit with assay job submit, which uploads it, or give a name")
	case name == "":
		return l.checkUpload(ctx, "dataset.hash", spec.GetHash(), whole)
	case name == dataset.MNISTSmall:
		return ingest.BuiltIn(ctx, func(data []byte) (blob.Hash, error) {
			if hash := blob.Sum(data); l.Node.Blobs.Local.Touch(hash) {
				return hash, nil
			}
			return l.Node.Blobs.Local.Put(data)
		})
	}
	var named *assayv1.Dataset
	if err := l.Node.State.View(func(tx *state.Tx) { named = tx.Dataset(gate.CallerOf(ctx).Account, spec.GetName()) }); err != nil {
		return nil, err
	} else if named == nil {
		return nil, invalid("dataset.name", "there is no dataset %.80q; assay dataset list shows them, and assay dataset add adds one", spec.GetName())
	}
	hash, err := blob.ParseHash(named.GetContentHash())
	if err != nil {
		return nil, err
	}
	return dataset.Load(hash, l.fetch(ctx))
}

// checkUpload reads the manifest of a dataset that a client has put, or the whole of it. A flaw found
// any later would stall its job, with every worker declining the same task.
func (l leading) checkUpload(ctx context.Context, field, text string, whole bool) (*dataset.Manifest, error) {
	var m *dataset.Manifest
	hash, err := blob.ParseHash(text)
	const maxManifestBytes = 64 << 20
	if err == nil {
		err = l.Holdings.Check(ctx, gate.CallerOf(ctx), hash)
	}
	if err == nil && l.Node.Blobs.Size(ctx, hash) > maxManifestBytes {
		err = errors.New("is too large to be a dataset's manifest")
	}
	if err == nil {
		m, err = dataset.Load(hash, l.fetch(ctx))
	}
	if err == nil && whole {
		err = m.Check(l.fetch(ctx))
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return m, ctx.Err()
	case errors.Is(err, blob.ErrMissing):
		return nil, invalid(field, "the cluster lacks this dataset, or a part of it; upload it again")
	}
	return nil, invalid(field, "%v", err)
}

var datasetName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func checkDatasetName(name string) error {
	switch {
	case name == dataset.MNISTSmall:
		return invalid("name", "%s is the built-in dataset, which cannot be replaced or removed", name)
	case secret.Redact(name) != name:
		return invalid("name", "is a token or an invitation, which must not be stored")
	case !datasetName.MatchString(name):
		return invalid("name", "must be 1 to 64 letters, digits, dots, dashes or underscores, and start with a letter or digit")
	}
	return nil
}

// AddDataset gives a name to an uploaded dataset.
func (l leading) AddDataset(ctx context.Context, r *assayv1.AddDatasetRequest) (*assayv1.Dataset, error) {
	if err := checkDatasetName(r.GetName()); err != nil {
		return nil, err
	}
	m, err := l.checkUpload(ctx, "content_hash", r.GetContentHash(), true)
	if err != nil {
		return nil, err
	}
	if err := l.Node.Blobs.Replicate(ctx, m.Blobs()...); err != nil {
		return nil, err
	}
	c := &replicapb.AddDataset{Dataset: jobproto.DatasetMessage(r.GetName(), m)}
	_, err = l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_AddDataset{AddDataset: c}})
	return c.GetDataset(), err
}

// RemoveDataset forgets a dataset's name.
func (l leading) RemoveDataset(ctx context.Context, r *assayv1.RemoveDatasetRequest) error {
	if err := checkDatasetName(r.GetName()); err != nil {
		return err
	}
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveDataset{RemoveDataset: &replicapb.RemoveDataset{Name: r.GetName()}}})
	return err
}
