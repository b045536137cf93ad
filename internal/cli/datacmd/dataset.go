package datacmd

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// datasetJSON is a dataset as --json prints it.
type datasetJSON struct {
	Name           string   `json:"name"`
	ContentHash    string   `json:"content_hash"`
	TrainRows      uint32   `json:"train_rows"`
	ValidationRows uint32   `json:"validation_rows"`
	TestRows       uint32   `json:"test_rows"`
	Shape          []uint32 `json:"shape"`
	Classes        uint32   `json:"classes"`
}

// newDatasetJSON converts a dataset from the API for printing.
func newDatasetJSON(d *assayv1.Dataset) datasetJSON {
	return datasetJSON{
		Name:           d.GetName(),
		ContentHash:    d.GetContentHash(),
		TrainRows:      d.GetTrainRows(),
		ValidationRows: d.GetValidationRows(),
		TestRows:       d.GetTestRows(),
		Shape:          d.GetShape(),
		Classes:        d.GetClasses(),
	}
}

// describeDataset writes a dataset's name, sizes, labels and hash.
func describeDataset(t *app.Table, d *assayv1.Dataset) {
	if d.GetName() != "" {
		t.Row("name\t%s", d.GetName())
	}
	t.Row("rows\t%d training, %d validation, %d test", d.GetTrainRows(), d.GetValidationRows(), d.GetTestRows())
	t.Row("shape\t%v", d.GetShape())
	t.Row("labels\t%s", labelsText(d))
	t.Row("content hash\t%s", d.GetContentHash())
}

// labelsText describes a dataset's labels, as a number of classes or as real values.
func labelsText(d *assayv1.Dataset) string {
	if d.GetClasses() == 0 {
		return "real values"
	}
	return fmt.Sprintf("%d classes", d.GetClasses())
}

// datasetCommand returns the command assay dataset, with its subcommands.
func (a *commands) datasetCommand() *cobra.Command {
	var inspected, added func(source string) ingest.Config
	var inspect *cobra.Command
	var name, model string
	var show int
	const shownRows = 5 // the default of --show for a table
	runInspect := func(ctx context.Context, args []string) error {
		if inspect.Flags().Changed("tokenizer") {
			return a.inspectTokens(ctx, inspected(args[0]), model, show)
		} else if !inspect.Flags().Changed("show") {
			show = shownRows
		}
		return a.inspectDataset(ctx, inspected(args[0]), show)
	}
	runAdd := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.addDataset(ctx, cluster, added(args[0]), name)
	}
	inspect = a.Command("inspect SOURCE", "Read a dataset on this machine, and describe it", runInspect)
	add := a.ClientCommand("add SOURCE", "Upload a dataset, and name it", runAdd)
	inspected, added = SourceFlags(inspect), SourceFlags(add)
	a.shareContextFlag(inspect)
	a.shareContextFlag(add)
	inspect.Flags().StringVar(&model, "tokenizer", "",
		"read the rows for this pretrained `model`: a folder, or a name on the Hugging Face Hub")
	inspect.Flags().IntVar(&show, "show", 1,
		"show this `number` of a table's first rows (5), or with --tokenizer of rows with their trained tokens")
	add.Flags().StringVar(&name, "name", "", "the name by which jobs will ask for it")
	return a.WithAccount(app.Group("dataset", "Inspect datasets, and keep them on a cluster",
		inspect, app.Required(add, "name"),
		a.ClientCommand("list", "List the cluster's datasets", a.listDatasets),
		a.ClientCommand("rm NAME", "Forget a dataset; jobs that use it keep it", a.removeDataset)))
}

// addDataset runs assay dataset add, which reads a source, uploads its shards, and gives the dataset a name.
func (a *commands) addDataset(ctx context.Context, cluster *client.Cluster, c ingest.Config, name string) error {
	c.Summary = new(ingest.Summary)
	data, err := ReadData(ctx, a.App, c)
	if err != nil {
		return err
	}
	defer data.Remove()
	request := &assayv1.AddDatasetRequest{
		Name: name, ContentHash: data.Hash().String(), RequestId: rand.Text(), Reading: c.Summary.Reading,
	}
	var reply *assayv1.AddDatasetResponse
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		err := client.PutBlobs(ctx, conn, data.Blobs(), data.Store.Get)
		if err == nil {
			reply, err = assayv1.NewDatasetServiceClient(conn).AddDataset(ctx, request)
		}
		return err
	})
	if err != nil {
		return err
	}
	return a.Report(newDatasetJSON(reply.GetDataset()), func(t *app.Table) { describeDataset(t, reply.GetDataset()) })
}

// listDatasets runs assay dataset list.
func (a *commands) listDatasets(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewDatasetServiceClient, assayv1.DatasetServiceClient.ListDatasets,
		&assayv1.ListDatasetsRequest{})
	if err != nil {
		return err
	}
	var list []datasetJSON
	for _, d := range reply.GetDatasets() {
		list = append(list, newDatasetJSON(d))
	}
	return a.Report(map[string]any{"datasets": list}, func(t *app.Table) {
		t.Row("NAME\tTRAIN\tTEST\tSHAPE\tLABELS\tHASH")
		for _, d := range reply.GetDatasets() {
			t.Row("%s\t%d\t%d\t%v\t%s\t%.16s",
				d.GetName(), d.GetTrainRows(), d.GetTestRows(), d.GetShape(), labelsText(d), d.GetContentHash())
		}
	})
}

// removeDataset runs assay dataset rm.
func (a *commands) removeDataset(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RemoveDatasetRequest{Name: args[0], RequestId: rand.Text()}
	_, err := client.Call(ctx, cluster, assayv1.NewDatasetServiceClient, assayv1.DatasetServiceClient.RemoveDataset,
		request)
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"name": args[0]}, func(t *app.Table) { t.Row("removed %s", args[0]) })
}
