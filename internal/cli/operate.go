package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) addCoordinator(ctx context.Context, cluster *client.Cluster, args []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.AddCoordinator, &assayv1.AddCoordinatorRequest{Id: args[0], Addr: args[1]})
	return a.confirm(err, args[0], "has caught up, and votes")
}

func (a *app) removeCoordinator(ctx context.Context, cluster *client.Cluster, args []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.RemoveCoordinator, &assayv1.RemoveCoordinatorRequest{Id: args[0]})
	return a.confirm(err, args[0], "is out of the group; stop it, and delete its data directory")
}

func (a *app) handOverCommand() *cobra.Command {
	var to string
	cmd := a.clientCommand("handover", "Have another coordinator lead", func(ctx context.Context, cluster *client.Cluster, _ []string) error {
		if to == "" {
			s, err := cluster.Status(ctx)
			if err != nil {
				return err
			}
			i := slices.IndexFunc(s.GetCoordinators(), func(c *assayv1.Coordinator) bool {
				return c.GetReachable() && !c.GetJoining() && c.GetTrouble() == "" && c.GetAddr() != s.GetLeader()
			})
			if i < 0 {
				return fmt.Errorf("no coordinator is up but the leader, at %s", s.GetLeader())
			}
			to = s.GetCoordinators()[i].GetId()
		}
		_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.HandOver, &assayv1.HandOverRequest{Id: to})
		return a.confirm(err, to, "leads")
	})
	cmd.Flags().StringVar(&to, "to", "", "its `id` (default any that is up)")
	return cmd
}

func (a *app) backUp(ctx context.Context, cluster *client.Cluster, args []string) error {
	b, size, err := backup.Save(ctx, cluster, args[0])
	if err != nil {
		return err
	}
	return a.report(map[string]any{"dir": args[0], "cluster_id": b.ClusterID, "time": b.Time, "blobs": len(b.Blobs), "bytes": size}, func(t *table) {
		t.row("%s has the cluster as of %s: its state and %d blobs, %.1f MB in all.", args[0], b.Time.Format(time.RFC3339), len(b.Blobs), float64(size)/1e6)
	})
}

func (a *app) takeBucket(ctx context.Context, cluster *client.Cluster, _ []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.TakeBucket,
		new(assayv1.TakeBucketRequest))
	if err != nil {
		return err
	}
	return a.report(map[string]bool{"owns_bucket": true}, func(t *table) {
		t.row("This cluster owns its folder in the bucket, and will delete the objects there that it does not name.")
	})
}

func (a *app) restoreCommand() *cobra.Command {
	return a.restartingCommand("restore BACKUP", "Fill a coordinator's empty data directory from a backup",
		func(dataDir string, args []string) error { return coordinator.Restore(args[0], dataDir) })
}

func (a *app) recoverCommand() *cobra.Command {
	return a.restartingCommand("recover", "Go on from one stopped coordinator's data, giving up what only the others had",
		func(dataDir string, _ []string) error { return coordinator.Recover(dataDir) })
}

// restartingCommand returns a command that prepares the data directory from which a cluster starts again.
func (a *app) restartingCommand(use, short string, prepare func(dataDir string, args []string) error) *cobra.Command {
	var dataDir string
	cmd := a.command(use, short, func(_ context.Context, args []string) error {
		if err := prepare(dataDir, args); err != nil {
			return err
		}
		return a.report(map[string]string{"data_dir": dataDir}, func(t *table) {
			t.row("%s has the cluster. Start this coordinator on that directory, and the others on empty ones.", dataDir)
			t.row("With real money, assay payouts status then says what payouts wait for.")
		})
	})
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the `directory` of one coordinator")
	return required(cmd, "data-dir")
}
