package coordinator

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestTheAPIGivesBaselinesAndNullForWhatWasNotMeasured(t *testing.T) {
	notShort(t)
	v, option := withPage(t)
	newCluster(t, 1, option).worker(peer.Honest)
	table, flat := "x,y\n", "x,y\n"
	for i := range 100 {
		table += fmt.Sprintf("%d,%d.5\n", i, 5000+20*i)
		flat += fmt.Sprintf("1,%d.5\n", i)
	}
	v.ask(`PUT /api/datasets/line?filename=line.csv&options={"validation":0.1}`, table, 200, "")
	v.ask("PUT /api/datasets/flat?filename=flat.csv", flat, 200, "")
	const service = "POST /api/assay.v1.JobService/"
	run := func(name, rate string) (job map[string]any, history string) {
		spec := `{"spec": {"dataset": {"name": "` + name + `", "standardize_labels": true}, "model": {"linear": {}}, ` +
			`"slots": 1, "rounds": 40, "optimizer": {"sgd": {"lr": ` + rate + `}}}}`
		v.ask(service+"QuoteJob", spec, 200, "")
		_, text := v.ask(service+"SubmitJob", spec, 200, `"test_loss":null`)
		if strings.Contains(text, `"train_loss":null`) {
			t.Errorf("a job that has not ended has no training loss to print: %s", text)
		}
		var reply struct{ Job map[string]any }
		jobtest.Check(t, json.Unmarshal([]byte(text), &reply))
		id := fmt.Sprintf(`{"id": %q}`, reply.Job["id"])
		v.ask(service+"WatchJob", id, 200, "")
		_, text = v.ask(service+"GetJob", id, 200, "")
		jobtest.Check(t, json.Unmarshal([]byte(text), &reply))
		_, history = v.ask(service+"GetJobHistory", id, 200, "")
		return reply.Job, history
	}

	good, history := run("line", "0.2")
	guessed := good["baseline"].(map[string]any)["test_loss"].(float64)
	if guessed < 1e5 || good["test_loss"].(float64) > 1 || good["test_accuracy"] != nil ||
		fmt.Sprint(good["warnings"]) != "[]" {
		t.Errorf("a job that learns: %v", good)
	}
	_, text := v.ask(fmt.Sprintf("POST /api/jobs/%s/test", good["id"]), "", 200, "")
	var trial struct {
		BaselineError float64 `json:"baseline_error"`
	}
	jobtest.Check(t, json.Unmarshal([]byte(text), &trial))
	if trial.BaselineError < 100 || trial.BaselineError > 1000 { // the labels run evenly over 2,000
		t.Errorf("its test: %s", text)
	}
	if !strings.Contains(history, `"accuracy":null`) {
		t.Errorf("its history: %s", history)
	}
	idle, _ := run("flat", "0.2")
	if !strings.Contains(fmt.Sprint(idle["warnings"]), "no better than its baseline (always the mean") {
		t.Errorf("a job that learns nothing: %v", idle)
	}
	diverged, _ := run("line", "3")
	for _, name := range []string{"train_loss", "validation_loss", "test_loss"} {
		if value, has := diverged[name]; !has || value != nil || diverged["state"] != "JOB_STATE_FAILED" {
			t.Errorf("a job that diverges has the %s %v", name, value)
		}
	}
}

// An account may train on the built-in digits, though it holds none of their shards.
func TestAnAccountLeavesAClassOfTheBuiltInDigitsOut(t *testing.T) {
	notShort(t)
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 1\n"+
		"loss: {cross_entropy: {class_weights: [0, 1, 1, 1, 1, 1, 1, 1, 1, 1]}}")
	alice := newSecuredCluster(t, 1).account("alice")
	request := &assayv1.SubmitJobRequest{Spec: job.Spec}
	reply := ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.SubmitJob, request)
	if got := reply.GetJob().GetBaseline(); got.GetTestAccuracy() < 0.05 || got.GetTestAccuracy() > 0.15 {
		t.Errorf("the baseline is %v", got)
	}
}
