package coordinator

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/s3/s3test"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// newLoneWithBucket returns a group of one coordinator that keeps its blobs in an S3 bucket. The coordinator tidies
// often, and soon deletes a blob that no record refers to.
func newLoneWithBucket(t *testing.T, store *s3test.Store) *group {
	g := newGroup(t, 1)
	config := g.coordinators[0].config
	config.S3 = S3{URL: store.URL, LoginFile: jobtest.File(t, "key:secret")}
	config.replicaTimes.Grace, config.replicaTimes.UpkeepInterval = 2*time.Second, 100*time.Millisecond
	return g
}

// plantBlob puts a blob that no record refers to into a coordinator's directory, with the given time of last use. It
// returns a function that reports whether the blob is still there.
func plantBlob(t *testing.T, dir string, used time.Time) (there func() bool) {
	store, err := blobstore.Open(filepath.Join(dir, "blobs"))
	jobtest.Check(t, err)
	hash, err := store.Put([]byte(used.String()))
	jobtest.Check(t, err)
	store.SetUsed(hash, used)
	return func() bool { return store.Size(hash) > 0 }
}

// awaitUpkeep waits until a lone coordinator has served for a whole grace period, and has then tidied its blobs.
func (g *group) awaitUpkeep() {
	g.awaitLeader()
	there := plantBlob(g.t, g.coordinators[0].dir, time.Now())
	jobtest.Eventually(g.t, "upkeep", func() bool { return !there() })
}

func blobsIn(store *s3test.Store) []string {
	return slices.DeleteFunc(store.Keys(), func(key string) bool { return strings.HasSuffix(key, "/OWNER") })
}

func TestOnlyTheOwnerOfABucketDeletesFromIt(t *testing.T) {
	notShort(t)
	store, saved := s3test.Start(t), t.TempDir()
	live := newLoneWithBucket(t, store)
	live.start(0)
	live.write()
	_, _, err := backup.Save(t.Context(), live.Cluster, saved, noProgress)
	jobtest.Check(t, err)
	live.stop(0)
	image, older := live.images()[0], blobsIn(store)
	live.start(0)
	otherData := idxtest.Noise(t, 300, 10, 8)
	job := live.submit(jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}", otherData)))
	all := blobsIn(store)
	if len(all) <= len(older) {
		t.Fatalf("the second job has added nothing to %v", older)
	}
	wantUntouched := func(other *group) {
		t.Helper()
		other.start(0)
		other.awaitUpkeep()
		got, trouble := blobsIn(store), other.status().GetBucketTrouble()
		if !slices.Equal(got, all) || !strings.Contains(trouble, "take-bucket") {
			t.Errorf("the bucket has %d of %d blobs, and the status says %q", len(got), len(all), trouble)
		}
	}

	copied, restored := newLoneWithBucket(t, store), newLoneWithBucket(t, store)
	putBack(t, copied.coordinators[0].dir, image)
	wantUntouched(copied)
	copied.stop(0)
	jobtest.Check(t, Restore(saved, restored.coordinators[0].dir))
	wantUntouched(restored)
	if trouble := live.status().GetBucketTrouble(); trouble != "" {
		t.Errorf("the live cluster has lost its bucket: %s", trouble)
	}

	// The first release left no note of the owner in its folder of the S3 bucket.
	live.stop(0)
	restored.stop(0)
	store.Delete(filepath.Dir(all[0]) + "/OWNER")
	wantUntouched(restored)

	_, err = client.Call(t.Context(), restored.Cluster, assayv1.NewOperatorServiceClient,
		assayv1.OperatorServiceClient.TakeBucket, new(assayv1.TakeBucketRequest))
	jobtest.Check(t, err)
	jobtest.Eventually(t, "the new owner to tidy", func() bool { return slices.Equal(blobsIn(store), older) })
	all = older
	wantUntouched(live)
	for _, hash := range job.Data.Blobs() {
		_, err := live.Fetch(t.Context())(hash)
		jobtest.Check(t, err)
	}
}

func TestACheckpointThatHasLeftTheCacheIsDeletedWithItsJob(t *testing.T) {
	store := s3test.Start(t)
	c := newCluster(t, 1, free, func(config *Config) {
		config.S3 = S3{URL: store.URL, LoginFile: jobtest.File(t, "key:secret"), CacheMiB: 1}
		config.replicaTimes.UpkeepInterval = 50 * time.Millisecond
	})
	c.worker(peer.Honest)
	// This model's checkpoint is larger than the cache, and its data is much smaller.
	const text = "dataset: {source: %q}\nmodel: {mlp: {hidden: [600, 600]}}\nrounds: 1\nworkers: anyone"
	s := c.submit(jobtest.Load(t, fmt.Sprintf(text, idxtest.Noise(t, 300, 10, 8))))
	s.succeed()
	isUncached := func(key string) bool {
		_, err := os.Stat(filepath.Join(c.coordinators[0].dir, "blobs", filepath.Base(key)))
		return err != nil
	}
	var checkpoint string
	jobtest.Eventually(t, "the checkpoint to leave the cache", func() bool {
		checkpoint = slices.MaxFunc(blobsIn(store), func(a, b string) int { return store.Size(a) - store.Size(b) })
		return isUncached(checkpoint)
	})

	ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob,
		&assayv1.RemoveJobRequest{Id: s.id, RequestId: s.id})
	// The grace period of an hour would outlast this wait.
	jobtest.Eventually(t, "the checkpoint to leave the bucket", func() bool { return store.Size(checkpoint) == 0 })
}

func TestAnOutageDoesNotUseUpAnUploadsGrace(t *testing.T) {
	notShort(t)
	g := newGroup(t, 1)
	times, dir := &g.coordinators[0].config.replicaTimes, g.coordinators[0].dir
	times.UpkeepInterval = 20 * time.Millisecond
	// This upload is two hours old, and the cluster has served for none of that time.
	there := plantBlob(t, dir, time.Now().Add(-2*time.Hour))
	g.start(0)
	g.awaitLeader()
	for range 2 { // a pass of upkeep begins by clearing away unfinished writes
		litter := filepath.Join(dir, "blobs", ".partial")
		jobtest.Check(t, os.WriteFile(litter, nil, 0o600))
		jobtest.Check(t, os.Chtimes(litter, time.Time{}, time.Now().Add(-2*time.Hour)))
		jobtest.Eventually(t, "upkeep", func() bool { _, err := os.Stat(litter); return err != nil })
	}
	if !there() {
		t.Fatal("the upload is gone")
	}
	g.stop(0)
	times.Grace = time.Millisecond
	g.start(0)
	jobtest.Eventually(t, "the upload to go", func() bool { return !there() })
}
