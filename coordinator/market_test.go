package coordinator

import (
	"strings"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAStrangerSeesTheSumsOfTheWaitingWork(t *testing.T) {
	t.Parallel()
	c := newSecuredCluster(t, 1)
	open := c.submit(small(t, "name: secret plans\nrounds: 1000\nslots: 3"))
	private := small(t, "rounds: 1000000\nslots: 2\nbudget: '0.001'")
	private.Spec.Workers = new("invited")
	c.submit(private)
	market := ask(t, c.as(c.nobody()).Cluster, assayv1.NewMarketServiceClient, assayv1.MarketServiceClient.GetMarket,
		new(assayv1.GetMarketRequest))

	// At the tests' price an operation costs one piconero.
	exact, anyone := 3000*open.Operations(open.Round(0, 0)[0]), market.GetForAnyone()
	if anyone.GetJobs() != 1 || anyone.GetSlots() != 3 || anyone.GetOperations() != float64(anyone.GetPay()) ||
		anyone.GetPay() >= exact || anyone.GetPay() < exact/10*9 {
		t.Errorf("the work for anyone is %v, and its exact pay is %d", anyone, exact)
	}
	if invited := market.GetForInvited(); invited.GetJobs() != 1 || invited.GetPay() != 990e6 {
		t.Errorf("a job whose budget is 10^9 piconero shows as %v", invited)
	}
	text := market.String()
	if market.GetPrice() != price || strings.Contains(text, "secret") || strings.Contains(text, open.id) {
		t.Errorf("the market is %s", text)
	}
}

func TestEveryTaskPaysAtTheLowestPrice(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, func(config *Config) { config.Price = 1 })
	w := c.worker(peer.Honest)
	s := c.submit(small(t, "rounds: 5\nslots: 2"))
	quote := ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.QuoteJob,
		&assayv1.QuoteJobRequest{Spec: s.Spec})
	job := s.succeed()
	if earned := c.record(w).GetEarned(); earned != job.GetTasks() || earned != quote.GetWork() ||
		job.GetSpent() != quote.GetLeast() {
		t.Errorf("%d tasks earned %d and cost %d, and the quote is %v", job.GetTasks(), earned, job.GetSpent(), quote)
	}
}
