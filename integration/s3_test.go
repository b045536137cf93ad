//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// startSeaweed runs a real S3 store with one bucket, named assay.
func startSeaweed(t *testing.T) *minio.Client {
	dir, addrs := t.TempDir(), freeAddrs(t, 8)
	users := `{"identities": [{"name": "test", "credentials": [{"accessKey": "access", "secretKey": "secret"}],
		"actions": ["Admin", "Read", "Write", "List"]}]}`
	jobtest.Check(t, os.WriteFile(filepath.Join(dir, "users.json"), []byte(users), 0o600))
	args := []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=users.json", "-s3.port.iceberg=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
		"-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=100", "-master.raftHashicorp",
	}
	for i, addr := range addrs {
		_, port, _ := net.SplitHostPort(addr)
		args = append(args, fmt.Sprintf("-%s.port%s=%s", []string{"s3", "master", "volume", "filer"}[i/2],
			[]string{"", ".grpc"}[i%2], port))
	}
	var log bytes.Buffer
	weed := exec.Command(need(t, "weed"), args...)
	weed.Dir, weed.Stderr, weed.SysProcAttr = dir, &log, proc.Attributes()
	jobtest.Check(t, weed.Start())
	t.Cleanup(func() {
		_, _ = weed.Process.Kill(), weed.Wait()
		if t.Failed() {
			t.Log(log.String()[max(log.Len()-4000, 0):])
		}
	})
	store, err := minio.New(addrs[0],
		&minio.Options{Creds: credentials.NewStaticV4("access", "secret", ""), MaxRetries: 1})
	jobtest.Check(t, err)
	jobtest.Eventually(t, "the store", func() bool {
		return store.MakeBucket(t.Context(), "assay", minio.MakeBucketOptions{}) == nil
	})
	return store
}

// objectsOf returns the names of the blobs in the S3 store.
func objectsOf(t *testing.T, store *minio.Client) (names []string) {
	for object := range store.ListObjectsIter(t.Context(), "assay", minio.ListObjectsOptions{Recursive: true}) {
		jobtest.Check(t, object.Err)
		if path.Base(object.Key) != "OWNER" {
			names = append(names, object.Key)
		}
	}
	return names
}

func TestBlobsInAnS3Store(t *testing.T) {
	store, dir, addr := startSeaweed(t), t.TempDir(), freeAddrs(t, 1)[0]
	d := &dev{t: t, Coordinators: []member{{Addr: addr}}}
	data, url := filepath.Join(dir, "data"), store.EndpointURL().String()
	coordinator := []string{"coordinator", "--id", "a", "--listen", addr, "--data-dir", data, "--dashboard-listen",
		"off"}
	withS3 := func(bucket, login string) []string {
		return append(coordinator[:len(coordinator):len(coordinator)], "--s3", url+"/"+bucket, "--s3-login",
			jobtest.File(t, login), "--s3-cache", "1")
	}
	for want, args := range map[string][]string{"check the keys": withS3("assay", "access:wrong"),
		"has no bucket other": withS3("other", "access:secret")} {
		if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err == nil ||
			!strings.Contains(string(out), want) {
			t.Errorf("got %s, want %s", out, want)
		}
	}

	// One job is from before the move to the bucket, and one from after.
	file := jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 5}`)
	_, stop := start(t, coordinator...)
	start(t, d.on("worker", "--data-dir", filepath.Join(dir, "worker"), "--dashboard-listen", "off")...)
	before := d.job("submit", file, "--wait")
	jobtest.Check(t, stop())
	local := func() []os.DirEntry { files, _ := os.ReadDir(filepath.Join(data, "blobs")); return files }
	kept := len(local())
	_, stop = start(t, withS3("assay/some/prefix", "access:secret")...)
	jobtest.Eventually(t, "the move", func() bool { return len(objectsOf(t, store)) == kept })
	after := d.job("submit", jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 6}`), "--wait")
	jobtest.Check(t, stop())
	all := objectsOf(t, store)

	// A coordinator that has lost its blobs has lost nothing.
	jobtest.Check(t, os.Rename(filepath.Join(data, "blobs"), filepath.Join(dir, "lost")))
	start(t, withS3("assay/some/prefix", "access:secret")...)
	for _, j := range []job{before, after} {
		out := t.TempDir()
		assay[struct{}](t, d.on("job", "download", j.ID, "--out", out, "--with-data")...)
		if replayed := assay[job](t, "replay", out); replayed.ModelHash != j.ModelHash {
			t.Errorf("the replay gives %s, want %s", replayed.ModelHash, j.ModelHash)
		}
	}

	// The checkpoints and transcripts of a job that is removed leave the bucket, and the cache shrinks to its size.
	last := d.job("submit", jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 7}`), "--wait")
	withLast := objectsOf(t, store)
	assay[struct{}](t, d.on("job", "rm", last.ID)...)
	jobtest.Eventually(t, "the collection", func() bool {
		var size int64
		for _, f := range local() {
			if info, err := f.Info(); err == nil {
				size += info.Size()
			}
		}
		return len(objectsOf(t, store)) == len(all) && size <= 1<<20
	})
	if len(all) <= kept || len(withLast) <= len(all) || !strings.HasPrefix(all[0], "some/prefix/") {
		t.Errorf("the bucket had %v with two jobs, and %v with three", all, withLast)
	}
}
