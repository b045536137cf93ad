package datacmd

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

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
	return a.WithAccount(app.Group("model", "Keep models on a cluster, and merge adapters",
		a.addCommand(),
		a.downloadCommand(),
		a.ClientCommand("list", "List the cluster's models", a.listModels),
		a.ClientCommand("rm HASH", "Forget a model; jobs that use it keep it", a.removeModel),
		a.mergeCommand()))
}

// modelJSON is an uploaded model as --json prints it.
type modelJSON struct {
	Hash       string   `json:"hash"`
	Name       string   `json:"name"`
	Parameters uint64   `json:"parameters"`
	Warnings   []string `json:"warnings"`
	Pretrained bool     `json:"pretrained"`
	Public     bool     `json:"public"`
	BaseBytes  uint64   `json:"base_bytes"`
}

// newModelJSON converts a model from the API for printing.
func newModelJSON(m *assayv1.Model) modelJSON {
	return modelJSON{
		Hash: m.GetHash(), Name: m.GetName(), Parameters: m.GetParameters(), Warnings: app.OrEmpty(m.GetWarnings()),
		Pretrained: m.GetPretrained(), Public: m.GetPublic(), BaseBytes: m.GetBaseBytes(),
	}
}

// kind says in a word or two what sort of model m is.
func (m modelJSON) kind() string {
	switch {
	case m.Public:
		return "pretrained, public"
	case m.Pretrained:
		return "pretrained"
	}
	return "onnx"
}

// addCommand returns the command assay model add. A file is an ONNX model, and any other source is a pretrained one.
func (a *commands) addCommand() *cobra.Command {
	var public bool
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		info, err := os.Stat(args[0])
		switch isFile := err == nil && !info.IsDir() || err != nil && strings.HasSuffix(args[0], ".onnx"); {
		case !isFile:
			return a.addPretrained(ctx, cluster, args[0], public)
		case public:
			return usererr.Errorf("--public is for a pretrained model's folder or name, and %s is a file", args[0])
		}
		return a.addONNX(ctx, cluster, args[0])
	}
	cmd := a.ClientCommand("add MODEL",
		"Upload an ONNX file or a pretrained model, and print the hash that jobs name it by", run)
	cmd.Flags().BoolVar(&public, "public", false, "offer the pretrained model to every account (for admins)")
	return cmd
}

// addONNX uploads an ONNX model, and prints the line by which a job file names it.
func (a *commands) addONNX(ctx context.Context, cluster *client.Cluster, path string) error {
	file, err := jobfile.ReadModel(path)
	if err != nil {
		return usererr.Wrap(err)
	}
	hash := blob.Sum(file)
	request := &assayv1.AddModelRequest{Hash: hash.String(), Name: filepath.Base(path), RequestId: rand.Text()}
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
		t.Row("HASH\tPARAMETERS\tKIND\tNAME")
		for _, m := range models {
			t.Row("%s\t%d\t%s\t%q", m.Hash, m.Parameters, m.kind(), m.Name)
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
