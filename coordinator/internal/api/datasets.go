package api

import (
	"context"
	"errors"
	"regexp"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var datasetName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// maxReadingBytes bounds what the replicated state keeps about how one named table was read.
const maxReadingBytes = 16 << 10

// datasetService serves the RPCs on an account's named datasets.
type datasetService struct {
	assayv1.UnimplementedDatasetServiceServer
	node *replica.Node
}

// AddDataset checks a dataset that the caller has uploaded, and keeps it under a name.
func (s datasetService) AddDataset(
	ctx context.Context, r *assayv1.AddDatasetRequest,
) (*assayv1.AddDatasetResponse, error) {
	if err := checkDatasetName(r.GetName()); err != nil {
		return nil, err
	}
	var manifest *dataset.Manifest
	err := withMemory(ctx, func(meter *memory.Meter) (err error) {
		manifest, err = loadUploadedDataset(ctx, callerBlobs(ctx, meter), "content_hash", r.GetContentHash(), true)
		return err
	})
	if err != nil {
		return nil, err
	}
	if proto.Size(r.GetReading()) > maxReadingBytes {
		return nil, invalid("reading", "has more than %d bytes; shorten the names of the columns", maxReadingBytes)
	} else if err := jobspec.CheckReading(r.GetReading(), &manifest.Layout); err != nil {
		return nil, invalid("reading", "%v", err)
	}
	if err := s.node.Blobs.Replicate(ctx, manifest.Blobs()...); err != nil {
		return nil, err
	}
	add := &replicapb.AddDataset{Dataset: jobproto.DatasetMessage(r.GetName(), manifest)}
	add.Dataset.Reading = r.GetReading()
	_, err = applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_AddDataset{AddDataset: add}})
	return &assayv1.AddDatasetResponse{Dataset: add.GetDataset()}, err
}

// RemoveDataset forgets the name of one of the caller's datasets.
func (datasetService) RemoveDataset(
	ctx context.Context, r *assayv1.RemoveDatasetRequest,
) (*assayv1.RemoveDatasetResponse, error) {
	if err := checkDatasetName(r.GetName()); err != nil {
		return nil, err
	}
	remove := &replicapb.RemoveDataset{Name: r.GetName()}
	_, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveDataset{RemoveDataset: remove}})
	return &assayv1.RemoveDatasetResponse{}, err
}

// ListDatasets returns the built-in dataset, followed by the caller's named datasets.
func (s datasetService) ListDatasets(
	ctx context.Context, _ *assayv1.ListDatasetsRequest,
) (*assayv1.ListDatasetsResponse, error) {
	builtIn, err := ingest.SharedBuiltIn()
	if err != nil {
		return nil, err
	}
	list := new(assayv1.ListDatasetsResponse)
	list.Datasets = append(list.Datasets, jobproto.DatasetMessage(dataset.MNISTSmall, builtIn.Manifest))
	return list, s.node.State.View(func(tx *state.Tx) {
		for _, d := range tx.Datasets(gate.CallerOf(ctx).Account) {
			d.Reading = nil // A thousand readings could make the list too large to send.
			list.Datasets = append(list.Datasets, d)
		}
	})
}

func checkDatasetName(name string) error {
	switch {
	case name == dataset.MNISTSmall:
		return invalid("name", "%s is the built-in dataset, which cannot be replaced or removed", name)
	case secret.Redact(name) != name:
		return invalid("name", "is a token or an invitation, which must not be stored")
	case !datasetName.MatchString(name):
		return invalid("name",
			"must be 1 to 64 letters, digits, dots, dashes or underscores, and start with a letter or digit")
	}
	return nil
}

// findDataset returns the manifest of a job's dataset, which is built in, or named by the caller, or given by its hash.
// If checkShards is set, every shard of a dataset that is given by its hash is checked too.
func findDataset(
	ctx context.Context, fetch dataset.Fetch, spec *assayv1.DatasetSpec, checkShards bool,
) (*dataset.Manifest, error) {
	node, name := leaderOf(ctx).Node, spec.GetName()
	switch {
	case spec.GetSource() != "":
		return nil, invalid("dataset.source",
			"a server opens no path; submit with assay job submit, which uploads it, or give a name")
	case name == "":
		return loadUploadedDataset(ctx, fetch, "dataset.hash", spec.GetHash(), checkShards)
	case name == dataset.MNISTSmall:
		builtIn, err := ingest.SharedBuiltIn()
		if err != nil {
			return nil, err
		}
		return builtIn.Manifest, node.Blobs.Supply(ctx, builtIn.Blobs(), builtIn.Fetch)
	}
	var named *assayv1.Dataset
	err := node.State.View(func(tx *state.Tx) { named = tx.Dataset(gate.CallerOf(ctx).Account, name) })
	if err != nil {
		return nil, err
	}
	if named == nil {
		return nil, invalid("dataset.name",
			"there is no dataset %.80q; assay dataset list shows them, and assay dataset add adds one", name)
	}
	hash, err := blob.ParseHash(named.GetContentHash())
	if err != nil {
		return nil, err
	}
	return dataset.Load(hash, fetch)
}

// withNamedReading returns a job's spec with the reading that is kept beside its named dataset, unless the spec has a
// reading of its own. data is the manifest that findDataset has returned for the spec.
func withNamedReading(ctx context.Context, spec *assayv1.JobSpec, data *dataset.Manifest) (*assayv1.JobSpec, error) {
	name := spec.GetDataset().GetName()
	if name == "" || spec.GetDataset().GetReading() != nil {
		return spec, nil
	}
	var named *assayv1.Dataset
	err := leaderOf(ctx).Node.State.View(func(tx *state.Tx) { named = tx.Dataset(gate.CallerOf(ctx).Account, name) })
	if named.GetReading() != nil && named.GetContentHash() == data.Hash().String() {
		spec = proto.CloneOf(spec)
		spec.Dataset.Reading = named.GetReading()
	}
	return spec, err
}

// loadUploadedDataset returns the manifest of a dataset that the caller has uploaded, and blames any flaw on the given
// field of the request. If checkShards is set, it reads every shard too. A flaw that was found only later would stall
// the job, with every worker declining the same task.
func loadUploadedDataset(
	ctx context.Context, fetch dataset.Fetch, field, hashText string, checkShards bool,
) (*dataset.Manifest, error) {
	const maxManifestBytes = 64 << 20
	var manifest *dataset.Manifest
	l := leaderOf(ctx)
	hash, err := blob.ParseHash(hashText)
	if err == nil {
		err = l.Holdings.Check(ctx, gate.CallerOf(ctx), hash)
	}
	if err == nil && l.Node.Blobs.Size(ctx, hash) > maxManifestBytes {
		return nil, invalid(field, "is too large to be a dataset's manifest")
	}
	if err == nil {
		manifest, err = dataset.Load(hash, fetch)
	}
	if err == nil && checkShards {
		err = manifest.Check(fetch)
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return manifest, ctx.Err()
	case errors.Is(err, blob.ErrMissing):
		return nil, invalid(field, "the cluster lacks this dataset, or a part of it; upload it again")
	}
	return nil, invalid(field, "%v", err)
}
