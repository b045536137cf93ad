package coordinator

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
)

func TestEachWorkerDownloadsItsShare(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	c.workers(7, peer.Honest)
	s := c.submit(jobtest.Load(t, fmt.Sprintf(`
dataset: {source: %q}
model: {linear: {}}
epochs: 1
batch_size: 100
audit_rate: 0
aggregation: {mean: {}}`, idxtest.Noise(t, 7000, 3, 4000))))
	whole := float64(7000 * s.Data.RowBytes())
	got := float64(s.succeed().GetBytesData()) / whole
	t.Logf("together they downloaded the data %.2f times", got)
	// On a slow machine a few late tasks go to a second worker, which then fetches another worker's shards.
	if got < 1 || got > 2 {
		t.Error("want about once")
	}
}

func manyShards(t *testing.T) *jobtest.Job {
	return jobtest.Load(t,
		fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nepochs: 1\nslots: 1\nbatch_size: 100",
			idxtest.Noise(t, 1300, 3, 4000)))
}

func TestAnInterruptedUploadResumes(t *testing.T) {
	c, job := newCluster(t, 1), manyShards(t)
	conn, all := c.dial(0), job.Data.Blobs()
	var sent atomic.Int64
	upload := func(most int) error {
		sent.Store(0)
		return client.PutBlobs(t.Context(), conn, all, func(hash blob.Hash) ([]byte, error) {
			if sent.Add(1) > int64(most) {
				return nil, errors.New("the line went dead")
			}
			return job.Fetch(hash)
		})
	}
	const before, inFlight = 15, 4
	if upload(before) == nil {
		t.Fatal("it was not interrupted")
	}
	jobtest.Check(t, upload(len(all)))
	if int(sent.Load()) > len(all)-before+inFlight {
		t.Errorf("%d of %d blobs were sent again", sent.Load(), len(all))
	}
	c.worker(peer.Honest)
	c.submit(job).succeed()
}

func TestAWorkerFetchesOnlyItsDamagedShardAgain(t *testing.T) {
	c, job := newCluster(t, 1), manyShards(t)
	w := c.worker(peer.Honest)
	c.submit(job).succeed()
	name, damaged := job.Data.Train.Shards[0].String(), 0
	jobtest.Check(t, filepath.WalkDir(w.dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && len(d.Name()) > 32 && strings.HasSuffix(name, d.Name()) {
			damaged++
			return os.WriteFile(path, []byte("rot"), 0o600)
		}
		return err
	}))
	got, want := c.submit(job).succeed().GetBytesData(), uint64(job.Data.ShardRows()*job.Data.RowBytes())
	if damaged != 1 || got != want {
		t.Errorf("with %d shards damaged it fetched %d bytes, want %d", damaged, got, want)
	}
}
