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

func (a *commands) modelCommand() *cobra.Command {
	return a.WithAccount(app.Group("model", "Keep ONNX models on a cluster",
		a.ClientCommand("add FILE", "Upload an ONNX model, and print the hash that jobs name it by", a.addModel),
		a.ClientCommand("list", "List the cluster's models", a.listModels),
		a.ClientCommand("rm HASH", "Forget a model; jobs that use it keep it", a.removeModel)))
}

type modelJSON struct {
	Hash       string   `json:"hash"`
	Name       string   `json:"name"`
	Parameters uint64   `json:"parameters"`
	Warnings   []string `json:"warnings"`
}

func newModelJSON(m *assayv1.Model) modelJSON {
	return modelJSON{m.GetHash(), m.GetName(), m.GetParameters(), app.OrEmpty(m.GetWarnings())}
}

func (a *commands) addModel(ctx context.Context, cluster *client.Cluster, args []string) error {
	file, err := jobfile.ReadModel(args[0])
	if err != nil {
		return usererr.Wrap(err)
	}
	hash := blob.Sum(file)
	request := &assayv1.AddModelRequest{Hash: hash.String(), Name: filepath.Base(args[0]), RequestId: rand.Text()}
	var reply *assayv1.AddModelResponse
	if err := cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		if err = client.PutBlobs(ctx, conn, []blob.Hash{hash}, func(blob.Hash) ([]byte, error) { return file, nil }); err == nil {
			reply, err = assayv1.NewModelServiceClient(conn).AddModel(ctx, request)
		}
		return err
	}); err != nil {
		return err
	}
	a.Warn(reply.GetModel().GetWarnings())
	return a.Report(newModelJSON(reply.GetModel()), func(t *app.Table) {
		t.Row("parameters\t%d", reply.GetModel().GetParameters())
		t.Row("in a job\tmodel: {onnx: {hash: %s}}", hash)
	})
}

func (a *commands) listModels(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.ListModels, &assayv1.ListModelsRequest{})
	if err != nil {
		return err
	}
	models := []modelJSON{}
	for _, m := range reply.GetModels() {
		models = append(models, newModelJSON(m))
	}
	return a.Report(map[string]any{"models": models}, func(t *app.Table) {
		t.Row("HASH\tPARAMETERS\tNAME")
		for _, m := range models {
			t.Row("%s\t%d\t%q", m.Hash, m.Parameters, m.Name)
		}
	})
}

func (a *commands) removeModel(ctx context.Context, cluster *client.Cluster, args []string) error {
	if _, err := client.Call(ctx, cluster, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.RemoveModel,
		&assayv1.RemoveModelRequest{Hash: args[0], RequestId: rand.Text()}); err != nil {
		return err
	}
	return a.Report(map[string]string{"hash": args[0]}, func(t *app.Table) { t.Row("removed %s", args[0]) })
}
