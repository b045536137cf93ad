package datacmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/ops/download"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// addPretrained uploads the pretrained model in a folder or on the Hub, and prints the line by which a job names it.
func (a *commands) addPretrained(ctx context.Context, cluster *client.Cluster, source string, public bool) error {
	m, err := modelfolder.Open(ctx, source, HubConfig(a.App))
	if err != nil {
		return BlameInput(ctx, err)
	}
	defer m.Close()
	request := &assayv1.AddModelRequest{
		Hash: m.Index.Hash().String(), Name: cmp.Or(m.Name, filepath.Base(m.Folder)), Pretrained: true, Public: public,
		RequestId: rand.Text(),
	}
	var reply *assayv1.AddModelResponse
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		// The first attempt sends no weights, so a model that the cluster has, or would refuse, costs no upload.
		for _, blobs := range [][]blob.Hash{m.Index.Blobs(), m.Hashes()} {
			if err := client.PutBlobsShowing(ctx, conn, blobs, m.Fetch, a.Progress.ShowCount); err != nil {
				return err
			}
			reply, err = assayv1.NewModelServiceClient(conn).AddModel(ctx, request)
			if status.Code(err) != codes.InvalidArgument {
				break
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	origin := ""
	if m.Commit != "" { // With these, an adapter can name its base.
		origin = fmt.Sprintf(", name: %s, commit: %q", m.Name, m.Commit)
	}
	return a.Report(newModelJSON(reply.GetModel()), func(t *app.Table) {
		t.Row("parameters\t%d", reply.GetModel().GetParameters())
		t.Row("in a job\tmodel: {pretrained: {hash: %q%s}, lora: {}}", request.GetHash(), origin)
	})
}

// downloadCommand returns the command assay model download.
func (a *commands) downloadCommand() *cobra.Command {
	var out string
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		hash, err := blob.ParseHash(args[0])
		if err != nil {
			return usererr.Errorf("%w; assay model list shows the models' hashes", err)
		}
		fetch := cluster.Fetch(ctx)
		text, err := fetch(hash)
		if status.Code(err) == codes.NotFound {
			return usererr.Errorf("there is no model %s; assay model list shows them", hash)
		} else if err != nil {
			return err
		}
		index, err := modelindex.Decode(text)
		if err != nil {
			return usererr.Wrap(err)
		}
		if err := download.Pretrained(out, index, fetch, a.Progress.ShowCount); err != nil {
			return err
		}
		// Opening the folder records where it is, so that later downloads and replays find their base there.
		m, err := modelfolder.Open(ctx, out, HubConfig(a.App))
		if err != nil {
			return err
		}
		m.Close()
		result := map[string]string{"hash": m.Index.Hash().String(), "out": out}
		return a.Report(result, func(t *app.Table) { t.Row("saved in\t%s", out) })
	}
	cmd := a.ClientCommand("download HASH", "Save a cluster's pretrained model as a folder", run)
	cmd.Flags().StringVar(&out, "out", "", "the new or empty `directory` to save into")
	return app.Required(cmd, "out")
}
