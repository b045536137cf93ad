package coordinator

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// headOnBackbone is a captured module for the digits. It only declares its backbone, and its head has no values yet.
const headOnBackbone = `
opset_import {version: 20}
metadata_props {key: "assay.capture" value: '{"format": 1, "roles": {"backbone": "base", "head": "parameter"}}'}
graph {
  node {op_type: "MatMul" input: ["x", "backbone"] output: "features"}
  node {op_type: "MatMul" input: ["features", "head"] output: "y"}
  initializer {name: "backbone" data_type: 1 dims: [784, 32]}
  initializer {name: "head" data_type: 1 dims: [32, 10]}
  input {name: "x" type {tensor_type {elem_type: 1 shape {dim {} dim {dim_value: 784}}}}}
  output {name: "y"}
}`

// onBackbone returns a job that trains a head, whose weights all start at one value, on a base that is always the same.
func onBackbone(t *testing.T, head float32, settings string) *jobtest.Job {
	dir, module, backbone := t.TempDir(), new(onnxpb.Model), make([]float32, 784*32)
	for i := range backbone {
		backbone[i] = float32(i*i%101-50) / 1000
	}
	entries := []tensorfile.Entry{{Name: "backbone", Element: codec.F32, Shape: graph.Shape{784, 32}}}
	jobtest.Check(t, tensorfile.Write(filepath.Join(dir, "base"), entries, nil,
		func(int) ([]byte, error) { return codec.Bytes(backbone), nil }))
	jobtest.Check(t, prototext.Unmarshal([]byte(headOnBackbone), module))
	module.GetGraph().GetInitializer()[1].RawData = codec.Bytes(slices.Repeat([]float32{head}, 32*10))
	encoded, err := proto.Marshal(module)
	jobtest.Check(t, err)

	const text = "model: {onnx: {hash: %q, base: {path: %q}}}\ndataset: {name: mnist-small}\n%s"
	path := jobtest.File(t, fmt.Sprintf(text, blob.Sum(encoded), filepath.Join(dir, "base"), settings))
	file, err := jobfile.Read(path)
	jobtest.Check(t, err)
	files := &jobinput.Files{Model: map[blob.Hash][]byte{blob.Sum(encoded): encoded}}
	t.Cleanup(files.Remove)
	jobtest.Check(t, files.ReadBase(t.Context(), file, nil))
	jobtest.Check(t, files.RequireData(t.Context(), file.Spec.GetDataset()))
	job := &jobtest.Job{Fetch: files.Fetch}
	job.Spec, job.Job, err = jobspec.Resolve(file.Spec, files.Data.Manifest, files.Fetch)
	jobtest.Check(t, err)
	return job
}

func TestTheRefereeReadsTheBaseOfAnONNXModel(t *testing.T) {
	c := newCluster(t, 1)
	cheat := c.worker(flipFrom(0))
	c.verifier()
	s := c.submit(onBackbone(t, 0, "rounds: 4\nslots: 2\naudit_rate: 1"))
	s.await("a conviction", func(job *assayv1.Job) bool { return len(job.GetConvicted()) > 0 })
	c.worker(peer.Honest)
	s.succeed(cheat)
}

func TestAnotherHeadOnTheSameBaseMovesNoneOfIt(t *testing.T) {
	v, page := withPage(t)
	c := newCluster(t, 1, page)
	c.worker(peer.Honest)
	job := onBackbone(t, 0, "rounds: 2\nslots: 1")
	base, first := job.Model.BaseManifest(), c.submit(job).succeed()
	if first.GetBytesData() < uint64(base.Bytes()) || first.GetBytesDown() > uint64(3*4*job.Model.Size()) {
		t.Errorf("the first job moved %d bytes of data and %d of weights", first.GetBytesData(), first.GetBytesDown())
	}

	other := onBackbone(t, 0.5, "rounds: 2\nslots: 1")
	withoutChunks := *other
	withoutChunks.Fetch = func(hash blob.Hash) ([]byte, error) {
		if base.Sizes()[hash] > 0 {
			return nil, fmt.Errorf("the chunk %s is uploaded again", hash)
		}
		return other.Fetch(hash)
	}
	s := c.submit(&withoutChunks)
	s.Job = other
	second := s.succeed()
	if got := second.GetBytesData(); got >= uint64(base.Bytes()) {
		t.Errorf("the second job fetched %d bytes, and the base has %d", got, base.Bytes())
	}
	v.ask("GET /api/jobs/"+s.id+"/files/model.safetensors", "", http.StatusOK, "head")
	v.ask("GET /api/jobs/"+s.id+"/files/model.onnx", "", http.StatusBadRequest, "a model with a base")
	right := math.Round(second.GetTestAccuracy() * float64(s.Data.Test.Rows))
	v.ask("POST /api/jobs/"+s.id+"/test", "", http.StatusOK, fmt.Sprintf(`"right":%.0f,`, right))
}

func TestTheBaseOfAnONNXModelIsItsOwnersUntilTheJobIsRemoved(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) {
		c.replicaTimes.Grace, c.replicaTimes.UpkeepInterval = 2*time.Second, 20*time.Millisecond
	})
	c.invitedWorker()
	alice, bob := c.account("alice"), c.account("bob")
	s, err := c.submitBy(alice.Cluster, onBackbone(t, 0, "rounds: 2\nslots: 1"))
	jobtest.Check(t, err)
	s.succeed()
	model := pretrainedOf(t, s.Job)
	for _, hash := range model.Blobs() {
		_, err = bob.Fetch(t.Context())(hash)
		wantStatus(t, err, hidden, "")
	}
	// An account that has every blob but the chunks knows their hashes, and still cannot name them.
	conn := c.dialAs(0, bob.credentials)
	onnxHash, err := blob.ParseHash(s.Spec.GetModel().GetOnnx().GetHash())
	jobtest.Check(t, err)
	jobtest.Check(t, client.PutBlobs(t.Context(), conn, append(model.Index.Blobs(), onnxHash), s.Fetch))
	_, err = assayv1.NewJobServiceClient(conn).SubmitJob(t.Context(), &assayv1.SubmitJobRequest{Spec: s.Spec})
	wantStatus(t, err, invalid, "model.onnx.base.hash: the cluster lacks this base")

	// Once an unnamed upload is gone, the base is kept and counted only through the job's record.
	stored := func(hash blob.Hash) bool {
		_, err := os.Stat(filepath.Join(c.coordinators[0].dir, "blobs", hash.String()))
		return err == nil
	}
	unnamed := []byte("an upload that no job names")
	jobtest.Check(t, client.PutBlobs(t.Context(), conn, []blob.Hash{blob.Sum(unnamed)},
		func(blob.Hash) ([]byte, error) { return unnamed, nil }))
	jobtest.Eventually(t, "a collection", func() bool { return !stored(blob.Sum(unnamed)) })
	account := ask(t, alice.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.GetAccount,
		&assayv1.GetAccountRequest{})
	chunk := model.Base.Tensors[0].Chunks[0]
	if !stored(chunk) || account.GetStoredBytes() < uint64(model.Base.Bytes()) {
		t.Errorf("the base is kept: %v, and its owner stores %d bytes", stored(chunk), account.GetStoredBytes())
	}
	ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob,
		&assayv1.RemoveJobRequest{Id: s.id})
	jobtest.Eventually(t, "the base to be deleted", func() bool { return !slices.ContainsFunc(model.Blobs(), stored) })
}
