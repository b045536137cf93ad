package coordinator

import (
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (c *cluster) terms() *assayv1.GetTermsResponse {
	return ask(c.t, c.Cluster, assayv1.NewTermsServiceClient, assayv1.TermsServiceClient.GetTerms,
		new(assayv1.GetTermsRequest))
}

func (c *cluster) setTerms(by *client.Cluster, terms *assayv1.Terms) error {
	_, err := client.Call(c.t.Context(), by, assayv1.NewTermsServiceClient, assayv1.TermsServiceClient.SetTerms,
		&assayv1.SetTermsRequest{Terms: terms})
	return err
}

// wantTermsUnderEachLeader makes every coordinator the leader in turn. It checks the price at which each leader quotes
// a job, and whether that leader admits an uninvited worker.
func (c *cluster) wantTermsUnderEachLeader(wantPrice uint64, wantOpen bool) {
	t := c.t
	t.Helper()
	for _, p := range c.coordinators {
		jobtest.Eventually(t, p.id+" to lead", func() bool {
			_, _ = client.Call(t.Context(), c.Cluster, assayv1.NewOperatorServiceClient,
				assayv1.OperatorServiceClient.HandOver,
				&assayv1.HandOverRequest{Id: p.id}) // who leads is what counts
			return c.leader() == p
		})
		quote := ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.QuoteJob,
			&assayv1.QuoteJobRequest{Spec: submission(t, digits).GetSpec()})
		_, err := c.newKey().challenge()
		if quote.GetPrice() != wantPrice || (err == nil) != wantOpen {
			t.Errorf("under %s the price is %d, and a stranger gets the error %v", p.id, quote.GetPrice(), err)
		}
	}
}

func TestAClusterHasOneSetOfTermsWhoeverLeads(t *testing.T) {
	c := newSecuredCluster(t, 3, func(c *Config) {
		c.Limits.InviteOnly = c.ID != "c0"
		if c.ID == "c0" {
			c.Price = 0
		}
	})
	c.wantTermsUnderEachLeader(price, false)

	change := &assayv1.Terms{Price: new(uint64(7)), InviteOnly: new(false)}
	wantStatus(t, c.setTerms(c.account("alice").Cluster, change), denied, "")
	wantStatus(t, c.setTerms(c.Cluster, &assayv1.Terms{MinStake: new(uint64(1))}), invalid, "terms: a minimum stake")
	jobtest.Check(t, c.setTerms(c.Cluster, change))
	c.wantTermsUnderEachLeader(7, true)
	if overruled := c.terms().GetOverruledFlags(); len(overruled) != 2 || overruled["c1"].GetPrice() != price {
		t.Errorf("the overruled flags are %v", overruled)
	}
}

func TestFlagsChangeATermOnlyWhenTheyAllChange(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	only := c.coordinators[0]
	restartWith := func(flag, want uint64) {
		t.Helper()
		only.stop()
		only.config.Price = flag
		only.start()
		if got := c.terms().GetTerms().GetPrice(); got != want {
			t.Errorf("started with a price of %d, the cluster has %d, want %d", flag, got, want)
		}
	}
	restartWith(0, price)
	restartWith(5, 5)
	jobtest.Check(t, c.setTerms(c.Cluster, &assayv1.Terms{Price: new(uint64(7))}))
	restartWith(5, 7)
	restartWith(6, 6)
}
