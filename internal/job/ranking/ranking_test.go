package ranking

import (
	"math"
	"testing"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// jobs returns jobs whose ids are single letters. Only a and b have succeeded with a score, and they cost the most.
func jobs() []*assayv1.Job {
	job := func(id string, state assayv1.JobState, loss, accuracy float64, spent uint64) *assayv1.Job {
		return &assayv1.Job{
			Id: id, State: state, Round: 9, ValidationLoss: loss, ValidationAccuracy: accuracy, Spent: spent,
		}
	}
	return []*assayv1.Job{
		job("f", assayv1.JobState_JOB_STATE_FAILED, 0.01, 1, 1),
		job("w", assayv1.JobState_JOB_STATE_WAITING, 0, 0, 0),
		job("n", assayv1.JobState_JOB_STATE_RUNNING, math.NaN(), math.NaN(), 2),
		job("c", assayv1.JobState_JOB_STATE_CANCELLED, 0.1, 0.99, 3),
		job("b", assayv1.JobState_JOB_STATE_SUCCEEDED, 0.5, 0.9, 4e11),
		job("a", assayv1.JobState_JOB_STATE_SUCCEEDED, 0.3, 0.8, 5e11),
	}
}

func TestOnlyAJobThatSucceededRanksBest(t *testing.T) {
	orders := map[Figure]string{ValidationLoss: "abcwnf", ValidationAccuracy: "bacwnf", Spent: "bawncf"}
	for figure, want := range orders {
		list, got := jobs(), ""
		figure.Sort(list)
		for _, job := range list {
			got += job.GetId()
		}
		if got != want {
			t.Errorf("by %s the order is %s, want %s", figure, got, want)
		}
	}
}

func TestConditions(t *testing.T) {
	for text, want := range map[string]string{
		"validation_loss<0.5": "ca", "validation-loss <= 0.5": "cba", "validation_accuracy>0.9": "c", "cost>=0.5": "a",
		"test_loss<9": "", "spent=1": "refused", "loss<1": "refused", "spent<NaN": "refused", "spent<": "refused",
		"test_accuracy>90": "refused",
	} {
		filter, err := NewFilter(&assayv1.ListJobsRequest{Where: []string{text}})
		got := ""
		for _, job := range jobs() {
			if err != nil {
				got = "refused"
			} else if filter.Admits(job) {
				got += job.GetId()
			}
		}
		if got != want {
			t.Errorf("%s admits %q, want %q", text, got, want)
		}
	}
}
