package datacmd

import (
	"context"
	"crypto/rand"
	"path/filepath"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// modelCommand returns the command assay model, with its subcommands.
func (a *commands) modelCommand() *cobra.Command {
	return a.WithAccount(app.Group("model", "Keep ONNX models on a cluster",
		a.ClientCommand("add FILE", "Upload an ONNX model, and print the hash that jobs name it by", a.addModel),
		a.ClientCommand("list", "List the cluster's models", a.listModels),
		a.ClientCommand("rm HASH", "Forget a model; jobs that use it keep it", a.removeModel),
		a.mergeCommand()))
}

// modelJSON is an uploaded ONNX model as --json prints it.
type modelJSON struct {
	Hash       string   `json:"hash"`
	Name       string   `json:"name"`
	Parameters uint64   `json:"parameters"`
	Warnings   []string `json:"warnings"`
}

// newModelJSON converts a model from the API for printing.
func newModelJSON(m *assayv1.Model) modelJSON {
	return modelJSON{
		Hash: m.GetHash(), Name: m.GetName(), Parameters: m.GetParameters(), Warnings: app.OrEmpty(m.GetWarnings()),
	}
}

// addModel runs assay model add, and prints the line by which a job file names the uploaded model.
func (a *commands) addModel(ctx context.Context, cluster *client.Cluster, args []string) error {
	file, err := jobfile.ReadModel(args[0])
	if err != nil {
		return usererr.Wrap(err)
	}
	hash := blob.Sum(file)
	request := &assayv1.AddModelRequest{Hash: hash.String(), Name: filepath.Base(args[0]), RequestId: rand.Text()}
	var reply *assayv1.AddModelResponse
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		err := client.PutBlobs(ctx, conn, []blob.Hash{hash}, func(blob.Hash) ([]byte, error) { return file, nil })
		if err == nil {
			reply, err = assayv1.NewModelServiceClient(conn).AddModel(ctx, request)
		}
		return err
	})
	if err != nil {
		return err
	}
	a.Warn(reply.GetModel().GetWarnings())
	return a.Report(newModelJSON(reply.GetModel()), func(t *app.Table) {
		t.Row("parameters\t%d", reply.GetModel().GetParameters())
		t.Row("in a job\tmodel: {onnx: {hash: %s}}", hash)
	})
}

// listModels runs assay model list.
func (a *commands) listModels(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.ListModels,
		&assayv1.ListModelsRequest{})
	if err != nil {
		return err
	}
	models := app.Mapped(reply.GetModels(), newModelJSON)
	return a.Report(map[string]any{"models": models}, func(t *app.Table) {
		t.Row("HASH\tPARAMETERS\tNAME")
		for _, m := range models {
			t.Row("%s\t%d\t%q", m.Hash, m.Parameters, m.Name)
		}
	})
}

// removeModel runs assay model rm.
func (a *commands) removeModel(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RemoveModelRequest{Hash: args[0], RequestId: rand.Text()}
	_, err := client.Call(ctx, cluster, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.RemoveModel, request)
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"hash": args[0]}, func(t *app.Table) { t.Row("removed %s", args[0]) })
}
