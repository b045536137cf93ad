package coordinator

import (
	"fmt"
	"slices"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestJobsAreFilteredAndRankedAcrossPages(t *testing.T) {
	v, option := withPage(t)
	c := newCluster(t, 1, option)
	c.worker(peer.Honest)
	var ids []string
	for _, settings := range []string{"rounds: 4", "rounds: 2", "rounds: 4", "rounds: 6"} {
		ids = append(ids, c.submit(small(t, "slots: 1\ntags: [a]\n"+settings)).end().GetId())
	}
	c.submit(small(t, "slots: 1\nrounds: 1")).end()
	ids = append(ids, c.submit(small(t, "slots: 1\ntags: [b, a]\nmin_workers: 2")).id)

	pages := func(request *assayv1.ListJobsRequest) (jobs []*assayv1.Job) {
		for request.PageSize = 1; ; {
			page, err := assayv1.NewJobServiceClient(c.dial(0)).ListJobs(t.Context(), request)
			jobtest.Check(t, err)
			jobs, request.PageToken = append(jobs, page.GetJobs()...), page.GetNextPageToken()
			if request.GetPageToken() == "" {
				return jobs
			}
		}
	}
	order := func(jobs []*assayv1.Job) (places []int) {
		for _, job := range jobs {
			places = append(places, slices.Index(ids, job.GetId()))
		}
		return places
	}
	if got := order(pages(&assayv1.ListJobsRequest{Tags: []string{"a"}})); fmt.Sprint(got) != "[4 3 2 1 0]" {
		t.Errorf("the tagged jobs come in the order %v", got)
	}
	ranked := pages(&assayv1.ListJobsRequest{Tags: []string{"a"}, Sort: "test_loss"})
	if got := order(ranked); len(got) != 5 || got[4] != 4 || slices.Index(got, 2)+1 != slices.Index(got, 0) {
		t.Fatalf("the ranked jobs come in the order %v", got)
	}
	for i := range 3 {
		if ranked[i].GetTestLoss() > ranked[i+1].GetTestLoss() {
			t.Errorf("the loss %v ranks before %v", ranked[i].GetTestLoss(), ranked[i+1].GetTestLoss())
		}
	}
	v.ask(listJobs, `{"tags": ["a", "b"], "states": ["JOB_STATE_WAITING"]}`, 200, ids[4])
	v.ask(listJobs, `{"tags": ["b"], "where": ["test_loss<9"]}`, 200, `"jobs":[]`)
	v.ask(listJobs, `{"sort": "test_los"}`, 400, `"field":"sort"`)
	v.ask(listJobs, `{"where": ["test_loss"]}`, 400, `"field":"where"`)
	v.ask(listJobs, `{"sort": "spent", "page_token": "3"}`, 400, `"field":"page_token"`)
}

func TestAListOfUnfinishedJobsHasOnlyTheCallersOwn(t *testing.T) {
	c := newSecuredCluster(t, 1)
	alice, bob, job := c.account("alice"), c.account("bob"), small(t, "")
	var ids []string
	for _, o := range []owner{alice, bob, alice, alice} {
		s, err := c.submitBy(o.Cluster, job)
		jobtest.Check(t, err)
		ids = append(ids, s.id)
	}
	ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.CancelJob,
		&assayv1.CancelJobRequest{Id: ids[2]})
	jobtest.Eventually(t, "alice's two waiting jobs, the newer first", func() bool {
		var listed []string
		request := &assayv1.ListJobsRequest{PageSize: 1, States: []assayv1.JobState{assayv1.JobState_JOB_STATE_WAITING}}
		for listed == nil || request.GetPageToken() != "" {
			page := ask(t, alice.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs, request)
			listed, request.PageToken = append(listed, page.GetJobs()[0].GetId()), page.GetNextPageToken()
		}
		return slices.Equal(listed, []string{ids[3], ids[0]})
	})
}
