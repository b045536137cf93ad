package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func submission(t *testing.T, spec string) *assayv1.SubmitJobRequest {
	request := new(assayv1.SubmitJobRequest)
	jobtest.Check(t, protojson.Unmarshal([]byte(`{"spec": {`+spec+`}}`), request))
	return request
}

func wantStatus(t *testing.T, err error, code codes.Code, prefix string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.HasPrefix(s.Message(), prefix) {
		t.Errorf("got %v, want %v: %s", err, code, prefix)
	}
}

const digits = `"dataset": {"name": "mnist-small"}, "model": {"linear": {}}`

func TestABadJobIsRefusedByField(t *testing.T) {
	notShort(t)
	c := newCluster(t, 3)
	for i := range c.addrs {
		jobs := assayv1.NewJobServiceClient(c.dial(i))
		for spec, want := range map[string]string{
			``: "dataset: ",
			`"dataset": {"source": "/etc"}, "model": {"linear": {}}`:                           "dataset.source: ",
			`"dataset": {"name": "nothing"}, "model": {"linear": {}}`:                          "dataset.name: ",
			`"dataset": {"hash": "` + strings.Repeat("0", 64) + `"}, "model": {"linear": {}}`:  "dataset.hash: ",
			`"dataset": {"name": "mnist-small"}, "model": {"mlp": {"hidden": [99999, 99999]}}`: "model: ",
			digits + `, "slots": 0`:             "slots: ",
			digits + `, "budget": "0.00000001"`: "budget: ",
			`"dataset": {"name": "mnist-small"}, "model": {"linear": {}, "init": {"job": "` +
				strings.Repeat("x", 20000) + `"}}`: "spec: ",
			digits +
				`, "slots": 6, "aggregation": {"krum": {"byzantine": 2}}`: "aggregation.krum: needs at least 7 slots",
		} {
			_, err := jobs.SubmitJob(t.Context(), submission(t, spec))
			wantStatus(t, err, codes.InvalidArgument, want)
		}
		_, err := jobs.GetJob(t.Context(), &assayv1.GetJobRequest{Id: "none"})
		wantStatus(t, err, codes.NotFound, "there is no job")
		if list, err := jobs.ListJobs(t.Context(), &assayv1.ListJobsRequest{}); err != nil || len(list.GetJobs()) > 0 {
			t.Errorf("refused jobs left %v, %v", list, err)
		}
	}
}

func TestARequestIDMakesARetrySafe(t *testing.T) {
	notShort(t)
	c := newCluster(t, 3)
	var ids []string
	for i, requestID := range []string{"a", "a", "b", "", "a"} {
		request := submission(t, digits)
		request.RequestId = requestID
		reply, err := assayv1.NewJobServiceClient(c.dial(i%3)).SubmitJob(t.Context(), request)
		jobtest.Check(t, err)
		if id := reply.GetJob().GetId(); !slices.Contains(ids, id) {
			ids = slices.Insert(ids, 0, id)
		}
	}
	jobs := assayv1.NewJobServiceClient(c.dial(0))
	other := submission(t, digits+`, "seed": 2`)
	other.RequestId = "a"
	_, err := jobs.SubmitJob(t.Context(), other)
	wantStatus(t, err, codes.AlreadyExists, "request_id: ")

	var listed []string
	for request := (&assayv1.ListJobsRequest{PageSize: 2}); listed == nil || request.GetPageToken() != ""; {
		page, err := jobs.ListJobs(t.Context(), request)
		jobtest.Check(t, err)
		for _, job := range page.GetJobs() {
			listed = append(listed, job.GetId())
		}
		request.PageToken = page.GetNextPageToken()
	}
	if len(ids) != 3 || !slices.Equal(listed, ids) {
		t.Errorf("submitted %v, and listed %v", ids, listed)
	}
}

func TestADatasetMustBeWholeToGetAName(t *testing.T) {
	c, job := newCluster(t, 1), small(t, "")
	conn := c.dial(0)
	datasets, add := assayv1.NewDatasetServiceClient(conn), &assayv1.AddDatasetRequest{
		Name: "noise", ContentHash: job.Data.Hash().String(),
	}
	_, err := datasets.AddDataset(t.Context(), add)
	wantStatus(t, err, codes.InvalidArgument, "content_hash: the cluster lacks")
	jobtest.Check(t, client.PutBlobs(t.Context(), conn, job.Data.Blobs(), job.Fetch))
	_, err = datasets.AddDataset(t.Context(), add)
	jobtest.Check(t, err)

	other := jobtest.Load(t, "{"+digits+"}")
	jobtest.Check(t, client.PutBlobs(t.Context(), conn, other.Data.Blobs(), other.Fetch))
	_, err = datasets.AddDataset(t.Context(),
		&assayv1.AddDatasetRequest{Name: "noise", ContentHash: other.Data.Hash().String()})
	wantStatus(t, err, codes.AlreadyExists, `the name "noise" belongs to other data`)
}

func TestAJobOnANamedTableTakesItsReading(t *testing.T) {
	source := jobtest.File(t, "a;y\n"+strings.Repeat("1,5;p\n2,5;q\n", 40))
	job := jobtest.Load(t, fmt.Sprintf("{dataset: {source: %q, format: table}, model: {linear: {}}}", source))
	conn := newCluster(t, 1).dial(0)
	jobtest.Check(t, client.PutBlobs(t.Context(), conn, job.Data.Blobs(), job.Fetch))
	add := func(reading *assayv1.DatasetSpec_Reading) error {
		_, err := assayv1.NewDatasetServiceClient(conn).AddDataset(t.Context(),
			&assayv1.AddDatasetRequest{Name: "houses", ContentHash: job.Data.Hash().String(), Reading: reading})
		return err
	}
	wantStatus(t, add(&assayv1.DatasetSpec_Reading{Decimal: "dot"}), codes.InvalidArgument, "reading: ")
	wantStatus(t, add(&assayv1.DatasetSpec_Reading{Charset: strings.Repeat("x", 1<<15)}), codes.InvalidArgument,
		"reading: has more than")
	jobtest.Check(t, add(&assayv1.DatasetSpec_Reading{Decimal: "comma"}))
	for own, want := range map[string]string{``: "comma", `, "reading": {"decimal": "point"}`: "point"} {
		reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(t.Context(),
			submission(t, `"dataset": {"name": "houses"`+own+`}, "model": {"linear": {}}`))
		jobtest.Check(t, err)
		if got := reply.GetJob().GetSpec().GetDataset().GetReading().GetDecimal(); got != want {
			t.Errorf("the job's decimal mark is %q, want %q", got, want)
		}
	}
}

func TestHealthFollowsTheMajority(t *testing.T) {
	c := newCluster(t, 3)
	health := isServing(t, healthpb.NewHealthClient(c.dial(0)))
	jobtest.Eventually(t, "health", health)
	c.coordinators[1].stop()
	c.coordinators[2].stop()
	jobtest.Eventually(t, "ill health", func() bool { return !health() })
	c.coordinators[2].start()
	jobtest.Eventually(t, "health again", health)
}

func isServing(t *testing.T, service healthpb.HealthClient) func() bool {
	return func() bool {
		reply, _ := service.Check(t.Context(), &healthpb.HealthCheckRequest{})
		return reply.GetStatus() == healthpb.HealthCheckResponse_SERVING
	}
}

func TestAClientKeepsToTheClusterThatItWasGiven(t *testing.T) {
	other := newCluster(t, 1)
	// This coordinator believes that the other cluster's address is its own.
	c := newCluster(t, 1, func(c *Config) { c.Peers = map[string]string{c.ID: other.addrs[0]} })
	if c.status().GetClusterId() == other.status().GetClusterId() {
		t.Error("the client went over to another cluster")
	}
}

func TestADataDirectoryKeepsItsGroup(t *testing.T) {
	c := newCluster(t, 1)
	config := Config{ID: "other", DataDir: c.coordinators[0].dir, Listen: reserve(t, 1)[0], Logger: logger(t, "other")}
	for _, want := range []string{"another process is using", "belongs to coordinator c0"} {
		if err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		c.coordinators[0].stop()
	}
}

func TestARetriedSubmissionGetsTheFirstAnswerAfterTheLimitsChange(t *testing.T) {
	c := newCluster(t, 1)
	request := submission(t, `"dataset": {"name": "mnist-small"}, "model": {"mlp": {}}`)
	request.RequestId = "once"
	submit := func() string {
		return ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.SubmitJob,
			request).GetJob().GetId()
	}
	first := submit()
	only := c.coordinators[0]
	only.stop()
	only.config.MemoryMiB = 1
	only.start()
	if again := submit(); again != first {
		t.Errorf("the retry gives the job %s, want %s", again, first)
	}
}
