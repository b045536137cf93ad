package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	tables "github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func fromSource(source string) ingest.Config {
	return ingest.Config{Spec: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: source}}}
}

// readSource reads the built-in dataset if the source is its name and no file's.
func (a *app) readSource(ctx context.Context, c ingest.Config) (*dataset.Manifest, error) {
	if _, err := os.Stat(c.Spec.GetSource()); err != nil && c.Spec.GetSource() == dataset.MNISTSmall {
		if options := ingest.OptionsSet(c.Spec); len(options) > 0 {
			return nil, usererr.Errorf("%s does not apply to %s, which is built in; remove it", options[0], dataset.MNISTSmall)
		}
		return ingest.BuiltIn(ctx, c.Put)
	}
	c.Progress = a.progress.showCount
	if c.Note == nil {
		c.Note = func(text string) { a.progress.note("%s", text) }
	}
	defer a.progress.clear()
	m, err := ingest.Read(ctx, c)
	if errors.Is(err, ingest.ErrDownload) || errors.Is(err, syscall.ENOSPC) || ctx.Err() != nil {
		return m, err
	}
	return m, usererr.Wrap(err)
}

// showCount shows how much of a source has been read. total is 0 when it is not known.
func (p *progress) showCount(what string, done, total int64) {
	const barCells, barInterval, lineInterval = 30, 100 * time.Millisecond, 5 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.shownAt); since < barInterval || p.width <= 0 && since < lineInterval {
		return
	}
	p.shownAt = time.Now()
	line, bar := fmt.Sprintf("%d %s", done, what), ""
	if total > 0 {
		line = fmt.Sprintf("%d of %d %s", done, total, what)
		bar = fmt.Sprintf("[%-*s] ", barCells, strings.Repeat("=", int(barCells*min(done, total)/total)))
	}
	if p.width <= 0 {
		p.write(line+"\n", false)
		return
	}
	p.write((bar + line)[:min(len(bar)+len(line), p.width-1)], true)
}

// localData is a dataset cut into shards in a temporary directory.
type localData struct {
	*dataset.Manifest
	store *blobstore.Store
	dir   string
}

func newLocalData(read func(ingest.Put) (*dataset.Manifest, error)) (d *localData, err error) {
	d = new(localData)
	if d.dir, err = os.MkdirTemp("", "assay-shards-*"); err != nil {
		return nil, err
	}
	if d.store, err = blobstore.OpenCache(d.dir); err == nil {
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

func describeDataset(t *table, d *assayv1.Dataset) {
	if d.GetName() != "" {
		t.row("name\t%s", d.GetName())
	}
	t.row("rows\t%d training, %d validation, %d test", d.GetTrainRows(), d.GetValidationRows(), d.GetTestRows())
	t.row("shape\t%v", d.GetShape())
	t.row("labels\t%s", labelsText(d))
	t.row("content hash\t%s", d.GetContentHash())
}

func labelsText(d *assayv1.Dataset) string {
	if d.GetClasses() == 0 {
		return "real values"
	}
	return fmt.Sprintf("%d classes", d.GetClasses())
}

func (a *app) datasetCommand() *cobra.Command {
	var inspected, added func(source string) ingest.Config
	inspect := a.command("inspect SOURCE", "Read a dataset on this machine, and describe it", func(ctx context.Context, args []string) error {
		return a.inspectDataset(ctx, inspected(args[0]))
	})
	var name string
	add := a.clientCommand("add SOURCE", "Upload a dataset, and name it", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.addDataset(ctx, cluster, added(args[0]), name)
	})
	inspected, added = sourceFlags(inspect), sourceFlags(add)
	a.shareContextFlag(inspect)
	a.shareContextFlag(add)
	add.Flags().StringVar(&name, "name", "", "the name by which jobs will ask for it")
	return a.withAccount(group("dataset", "Inspect datasets, and keep them on a cluster", inspect, required(add, "name"),
		a.clientCommand("list", "List the cluster's datasets", a.listDatasets),
		a.clientCommand("rm NAME", "Forget a dataset; jobs that use it keep it", a.removeDataset)))
}

func (a *app) inspectDataset(ctx context.Context, c ingest.Config) error {
	const mostColumns = 40
	var notes []string
	c.GuessLabel = true
	c.Put, c.Note = ingest.Discard, func(text string) { notes = append(notes, text) }
	m, err := a.readSource(ctx, c)
	if err != nil {
		return err
	}
	d := jobspec.Describe("", m)
	return a.report(struct {
		datasetJSON
		ClassNames []string         `json:"class_names"`
		Columns    []dataset.Column `json:"columns"`
		Notes      []string         `json:"notes"`
	}{newDatasetJSON(d), orEmpty(m.Classes), orEmpty(m.Columns), orEmpty(notes)}, func(t *table) {
		describeDataset(t, d)
		if len(m.Classes) > 0 {
			t.row("classes\t%s", tables.List(m.Classes))
		}
		if m.Targets > 1 {
			t.row("labels a row\t%d", m.Targets)
		}
		input := 0
		for _, column := range m.Columns[:min(len(m.Columns), mostColumns)] {
			if n := len(column.Categories); n > 0 {
				t.row("input %s\t%d categories: %s", column.Name, n, tables.List(column.Categories))
			} else {
				t.row("input %s\tnumbers, mean %s, deviation %.6g",
					column.Name, m.FormatInput(input, m.Mean[input]), m.Deviation[input])
			}
			input += max(len(column.Categories), 1)
		}
		if len(m.Columns) > mostColumns {
			t.row("other inputs\t%d, which --json lists", len(m.Columns)-mostColumns)
		}
		for _, note := range notes {
			t.row("note\t%s", note)
		}
	})
}

func (a *app) addDataset(ctx context.Context, cluster *client.Cluster, c ingest.Config, name string) error {
	data, err := a.readData(ctx, c)
	if err != nil {
		return err
	}
	defer data.remove()
	request := &assayv1.AddDatasetRequest{Name: name, ContentHash: data.Hash().String(), RequestId: rand.Text()}
	var reply *assayv1.AddDatasetResponse
	if err := cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		if err = client.PutBlobs(ctx, conn, data.Blobs(), data.store.Get); err == nil {
			reply, err = assayv1.NewDatasetServiceClient(conn).AddDataset(ctx, request)
		}
		return err
	}); err != nil {
		return err
	}
	return a.report(newDatasetJSON(reply.GetDataset()), func(t *table) { describeDataset(t, reply.GetDataset()) })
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
