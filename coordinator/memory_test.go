package coordinator

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestABlobThatIsTooLargeToReadIsRefusedUnread(t *testing.T) {
	const size = 16 << 20
	conn := newCluster(t, 1, func(c *Config) { c.MemoryMiB = 32 }).dial(0)
	hash, err := client.PutBlobFrom(t.Context(), conn, io.LimitReader(rand.Reader, size))
	jobtest.Check(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, modelErr := assayv1.NewModelServiceClient(conn).AddModel(t.Context(),
		&assayv1.AddModelRequest{Hash: hash.String()})
	_, dataErr := assayv1.NewDatasetServiceClient(conn).AddDataset(t.Context(),
		&assayv1.AddDatasetRequest{Name: "large", ContentHash: hash.String()})
	runtime.ReadMemStats(&after)
	wantStatus(t, modelErr, codes.FailedPrecondition, "this takes 52 MiB on the leader")
	wantStatus(t, dataErr, codes.FailedPrecondition, "this takes 132 MiB on the leader")
	if taken := after.TotalAlloc - before.TotalAlloc; taken > size/2 {
		t.Errorf("refusing a blob of %d bytes allocated %d", size, taken)
	}
}

// The first layer of a table's model is too large here for a download to keep in memory, so the file is spilled.
func TestAModelWithALargeFoldedLayerDownloadsAndIsBackedUp(t *testing.T) {
	c := newCluster(t, 1)
	c.worker(peer.Honest)
	table := filepath.Join(t.TempDir(), "table.csv")
	jobtest.Check(t, os.WriteFile(table, []byte("a,b,c,label\n"+strings.Repeat("1,20,300,x\n4,50,700,y\n", 50)), 0o600))
	const text = "{dataset: {source: %q}, model: {mlp: {hidden: [8192]}}, rounds: 1}"
	s := c.submit(jobtest.Load(t, fmt.Sprintf(text, table)))
	s.succeed()
	got, err := client.DownloadModel(t.Context(), c.dial(0), s.id)
	jobtest.Check(t, err)
	want := s.Model.Safetensors(s.Train(t).Weights)
	if held := s.Model.SafetensorsMemory(); held < 1<<20 || !bytes.Equal(got.GetData(), want) {
		t.Errorf("the file differs from that of training here, or holds only %d bytes in memory", held)
	}
	var reported atomic.Int64
	saved, _, err := backup.Save(t.Context(), c.Cluster, t.TempDir(), func(string, int64, int64) { reported.Add(1) })
	jobtest.Check(t, err)
	if reported.Load() != int64(len(saved.Blobs)) {
		t.Errorf("progress was shown %d times for %d blobs", reported.Load(), len(saved.Blobs))
	}
}

func TestAPanicInATaskFailsOnlyThatTask(t *testing.T) {
	var panics atomic.Int64
	c := newCluster(t, 1)
	w := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if w.Task.Round == 3 && panics.Add(1) == 1 {
			panic("a bug")
		}
		return peer.Honest(ctx, w)
	})
	c.submit(small(t, "rounds: 6")).succeed()
	if panics.Load() == 0 || closed(w.ended) {
		t.Errorf("after %d tasks of the faulty round, the worker has ended with %v", panics.Load(), w.err)
	}
}
