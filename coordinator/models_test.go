package coordinator

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAnImportedModelIsHealedLikeAnyOther(t *testing.T) {
	notShort(t)
	fixtures, err := filepath.Abs("../internal/engine/onnx/testdata")
	jobtest.Check(t, err)
	c := newCluster(t, 3)
	cheats := c.attackers(1, "alie@12")
	c.workers(2, peer.Honest)
	c.verifier()
	s := c.submit(jobtest.Load(t, fmt.Sprintf(`
dataset: {source: %q, validation: 0.25, flip: true, crop: 2}
model: {onnx: {path: %q}, freeze: ["4.bias"]}
rounds: 20
slots: 5
batch_size: 4
validate_every: 3
clip_norm: 1`, filepath.Join(fixtures, "images.npz"), filepath.Join(fixtures, "cnn_b.onnx"))))
	job, want := s.succeed(cheats...), s.Train(t)
	if job.GetValidationLoss() != want.Metrics.Validation.Loss || len(job.GetConfusion().GetCounts()) != 9 ||
		!slices.EqualFunc(job.GetConfusion().GetCounts(), slices.Concat(want.Confusion...),
			func(a uint32, b int) bool { return int(a) == b }) {
		t.Errorf("%v, want %+v", job, want.Metrics)
	}
}

func TestAJobStartsFromAnEarlierOne(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	c.worker(peer.Honest)
	first := c.submit(small(t, "rounds: 20"))
	earlier, jobs := first.succeed(), assayv1.NewJobServiceClient(c.dial(0))

	// At a learning rate of zero, the new job ends with the weights that it starts from.
	spec := proto.CloneOf(first.Spec)
	spec.Seed, spec.GetOptimizer().GetAdam().Lr = new(uint64(2)), new(0.0)
	spec.Model.Init = &assayv1.ModelSpec_Init{Origin: &assayv1.ModelSpec_Init_Job{Job: first.id}}
	reply, err := jobs.SubmitJob(t.Context(), &assayv1.SubmitJobRequest{Spec: spec})
	jobtest.Check(t, err)
	if job := (&submitted{c: c, id: reply.GetJob().GetId()}).end(); job.GetModelHash() != earlier.GetModelHash() {
		t.Errorf("%v", job)
	}

	spec.Model.GetMlp().Hidden = []uint32{9}
	_, err = jobs.SubmitJob(t.Context(), &assayv1.SubmitJobRequest{Spec: spec})
	wantStatus(t, err, codes.InvalidArgument, `model.init: the file's "fc1.weight" has the shape`)

	for want, init := range map[string]string{
		"model.init.job: there is no job":                             `{"job": "none"}`,
		"model.init.path: a server opens no path":                     `{"path": "weights"}`,
		"model.init: the earlier model was trained without the class": fmt.Sprintf(`{"job": %q}`, first.id),
	} {
		_, err := jobs.SubmitJob(t.Context(),
			submission(t, `"dataset": {"name": "mnist-small"}, "model": {"linear": {}, "init": `+init+"}"))
		wantStatus(t, err, codes.InvalidArgument, want)
	}
	_, err = jobs.SubmitJob(t.Context(),
		submission(t, `"dataset": {"name": "mnist-small"}, "model": {"onnx": {"path": "net.onnx"}}`))
	wantStatus(t, err, codes.InvalidArgument, "model.onnx.path: a server opens no path")
}
