package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/ingest"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func fromSource(source string) ingest.Config {
	return ingest.Config{Spec: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: source}}}
}

// readSource reads the built-in dataset if the source is its name and no file's.
func (a *app) readSource(ctx context.Context, c ingest.Config) (*dataset.Manifest, error) {
	if _, err := os.Stat(c.Spec.GetSource()); err != nil && c.Spec.GetSource() == dataset.MNISTSmall {
		return ingest.BuiltIn(ctx, c.Put)
	}
	m, err := ingest.Read(ctx, c)
	return m, usage.Wrap(err)
}

// localData is a dataset cut into shards in a temporary directory.
type localData struct {
	*dataset.Manifest
	store *blob.Store
	dir   string
}

func newLocalData(read func(ingest.Put) (*dataset.Manifest, error)) (d *localData, err error) {
	d = new(localData)
	if d.dir, err = os.MkdirTemp("", "assay-shards-*"); err != nil {
		return nil, err
	}
	if d.store, err = blob.OpenCache(d.dir); err == nil {
		d.Manifest, err = read(d.store.Put)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(d.dir))
	}
	return d, nil
}

func (a *app) readData(ctx context.Context, c ingest.Config) (*localData, error) {
	return newLocalData(func(put ingest.Put) (*dataset.Manifest, error) {
		c.Put = put
		return a.readSource(ctx, c)
	})
}

func readBuiltIn(ctx context.Context) (*localData, error) {
	return newLocalData(func(put ingest.Put) (*dataset.Manifest, error) { return ingest.BuiltIn(ctx, put) })
}

func (d *localData) remove() { _ = os.RemoveAll(d.dir) } // the system clears what is left

type datasetJSON struct {
	Name           string   `json:"name"`
	ContentHash    string   `json:"content_hash"`
	TrainRows      uint32   `json:"train_rows"`
	ValidationRows uint32   `json:"validation_rows"`
	TestRows       uint32   `json:"test_rows"`
	Shape          []uint32 `json:"shape"`
	Classes        uint32   `json:"classes"`
}

func newDatasetJSON(d *assayv1.Dataset) datasetJSON {
	return datasetJSON{d.GetName(), d.GetContentHash(), d.GetTrainRows(), d.GetValidationRows(), d.GetTestRows(), d.GetShape(), d.GetClasses()}
}

func (a *app) reportDataset(d *assayv1.Dataset) error {
	return a.report(newDatasetJSON(d), func(t *table) {
		if d.GetName() != "" {
			t.row("name\t%s", d.GetName())
		}
		t.row("rows\t%d training, %d validation, %d test", d.GetTrainRows(), d.GetValidationRows(), d.GetTestRows())
		t.row("shape\t%v", d.GetShape())
		t.row("labels\t%s", labelsText(d))
		t.row("content hash\t%s", d.GetContentHash())
	})
}

func labelsText(d *assayv1.Dataset) string {
	if d.GetClasses() == 0 {
		return "real values"
	}
	return fmt.Sprintf("%d classes", d.GetClasses())
}

func (a *app) datasetCommand() *cobra.Command {
	inspect := a.command("inspect SOURCE", "Read a dataset on this machine, and describe it", func(ctx context.Context, args []string) error {
		c := fromSource(args[0])
		c.Put = ingest.Discard
		m, err := a.readSource(ctx, c)
		if err != nil {
			return err
		}
		return a.reportDataset(jobspec.Describe("", m))
	})
	var name string
	add := a.clientCommand("add SOURCE", "Upload a dataset, and name it", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.addDataset(ctx, cluster, args[0], name)
	})
	add.Flags().StringVar(&name, "name", "", "the name by which jobs will ask for it")
	return a.withCoordinators(group("dataset", "Inspect datasets, and keep them on a cluster", inspect, required(add, "name"),
		a.clientCommand("list", "List the cluster's datasets", a.listDatasets),
		a.clientCommand("rm NAME", "Forget a dataset; jobs that use it keep it", a.removeDataset)))
}

func (a *app) addDataset(ctx context.Context, cluster *client.Cluster, source, name string) error {
	data, err := a.readData(ctx, fromSource(source))
	if err != nil {
		return err
	}
	defer data.remove()
	request := &assayv1.AddDatasetRequest{Name: name, ContentHash: data.Hash().String(), RequestId: rand.Text()}
	var reply *assayv1.AddDatasetResponse
	if err := cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		if err = client.PutDataset(ctx, conn, data.Manifest, data.store.Get); err == nil {
			reply, err = assayv1.NewDatasetServiceClient(conn).AddDataset(ctx, request)
		}
		return err
	}); err != nil {
		return err
	}
	return a.reportDataset(reply.GetDataset())
}

func (a *app) listDatasets(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewDatasetServiceClient, assayv1.DatasetServiceClient.ListDatasets, &assayv1.ListDatasetsRequest{})
	if err != nil {
		return err
	}
	var list []datasetJSON
	for _, d := range reply.GetDatasets() {
		list = append(list, newDatasetJSON(d))
	}
	return a.report(map[string]any{"datasets": list}, func(t *table) {
		t.row("NAME\tTRAIN\tTEST\tSHAPE\tLABELS\tHASH")
		for _, d := range reply.GetDatasets() {
			t.row("%s\t%d\t%d\t%v\t%s\t%.16s", d.GetName(), d.GetTrainRows(), d.GetTestRows(), d.GetShape(), labelsText(d), d.GetContentHash())
		}
	})
}

func (a *app) removeDataset(ctx context.Context, cluster *client.Cluster, args []string) error {
	if _, err := client.Call(ctx, cluster, assayv1.NewDatasetServiceClient, assayv1.DatasetServiceClient.RemoveDataset,
		&assayv1.RemoveDatasetRequest{Name: args[0], RequestId: rand.Text()}); err != nil {
		return err
	}
	return a.report(map[string]string{"name": args[0]}, func(t *table) { t.row("removed %s", args[0]) })
}
