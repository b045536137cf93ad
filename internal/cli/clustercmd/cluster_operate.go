package clustercmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// addCoordinator runs assay cluster add.
func (a *commands) addCoordinator(ctx context.Context, cluster *client.Cluster, args []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.AddCoordinator,
		&assayv1.AddCoordinatorRequest{Id: args[0], Addr: args[1]})
	return a.Confirm(err, args[0], "has caught up, and votes")
}

// removeCoordinator runs assay cluster remove.
func (a *commands) removeCoordinator(ctx context.Context, cluster *client.Cluster, args []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient,
		assayv1.OperatorServiceClient.RemoveCoordinator, &assayv1.RemoveCoordinatorRequest{Id: args[0]})
	return a.Confirm(err, args[0], "is out of the group; stop it, and delete its data directory")
}

// handOverCommand returns the command assay cluster handover. Without --to, it hands the lead to the first healthy
// follower.
func (a *commands) handOverCommand() *cobra.Command {
	var to string
	run := func(ctx context.Context, cluster *client.Cluster, _ []string) error {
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
		_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.HandOver,
			&assayv1.HandOverRequest{Id: to})
		return a.Confirm(err, to, "leads")
	}
	cmd := a.ClientCommand("handover", "Have another coordinator lead", run)
	cmd.Flags().StringVar(&to, "to", "", "its `id` (default any that is up)")
	return cmd
}

// backUp runs assay cluster backup.
func (a *commands) backUp(ctx context.Context, cluster *client.Cluster, args []string) error {
	b, size, err := backup.Save(ctx, cluster, args[0], a.Progress.ShowCount)
	a.Progress.Clear()
	if err != nil {
		return err
	}
	result := map[string]any{
		"dir": args[0], "cluster_id": b.ClusterID, "time": b.Time, "blobs": len(b.Blobs), "bytes": size,
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("%s has the cluster as of %s: its state and %d blobs, %.1f MB in all.",
			args[0], b.Time.Format(time.RFC3339), len(b.Blobs), float64(size)/1e6)
	})
}

// takeBucket runs assay cluster take-bucket, by which a restored cluster becomes the owner of its folder in the S3
// bucket.
func (a *commands) takeBucket(ctx context.Context, cluster *client.Cluster, _ []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.TakeBucket,
		new(assayv1.TakeBucketRequest))
	if err != nil {
		return err
	}
	return a.Report(map[string]bool{"owns_bucket": true}, func(t *app.Table) {
		t.Row("This cluster owns its folder in the bucket, and will delete the objects there that it does not name.")
	})
}
