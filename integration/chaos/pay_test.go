//go:build linux

package chaos

import (
	"path/filepath"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A payment names the money of one job that went to one peer.
type payment struct{ job, peer string }

// reportedPay returns the pay that the cluster reports to each peer that was never convicted.
func (c *cluster) reportedPay(peers []*assayv1.Peer) map[payment]uint64 {
	reported := map[payment]uint64{}
	for _, p := range peers {
		reply, err := client.Call(c.t.Context(), c.admin, assayv1.NewClusterServiceClient,
			assayv1.ClusterServiceClient.GetPeerEarnings, &assayv1.GetPeerEarningsRequest{PeerId: p.GetId()})
		jobtest.Check(c.t, err)
		for _, e := range reply.GetEarnings() {
			if p.GetConvictions() == 0 {
				reported[payment{e.GetJobId(), p.GetId()}] += e.GetPending() + e.GetVested()
			}
		}
	}
	return reported
}

// postedPay reads the ledger of a stopped coordinator. It returns what has left each job's escrow for each peer, less
// what rewinds have put back. A convicted peer's pay is forfeited, but it has left the escrow like any other.
func (c *cluster) postedPay(from *process, jobs []*assayv1.Job) map[payment]uint64 {
	db, err := bolt.Open(filepath.Join(from.dir, "state.db"), 0, &bolt.Options{ReadOnly: true})
	jobtest.Check(c.t, err)
	defer func() { jobtest.Check(c.t, db.Close()) }()
	holder := func(account ledger.Account) string { // a peer's accounts are KIND/PEER and KIND/PEER/JOB
		return strings.Split(string(account)+"/", "/")[1]
	}
	posted := map[payment]uint64{}
	jobtest.Check(c.t, db.View(func(tx *bolt.Tx) error {
		book, err := ledger.Open(tx)
		for i := 0; i < len(jobs) && err == nil; i++ {
			var postings []ledger.Posting
			id := jobs[i].GetId()
			postings, err = book.PostingsUnder(id + "/")
			for _, p := range postings {
				if escrow := ledger.Account("escrow/" + id); p.From == escrow {
					posted[payment{id, holder(p.To)}] += p.Amount
				} else if p.To == escrow {
					posted[payment{id, holder(p.From)}] -= p.Amount
				}
			}
		}
		return err
	}))
	return posted
}

// checkReportedPay checks that the ledger has paid each peer what the cluster reports for each of the jobs.
func (c *cluster) checkReportedPay(jobs []*assayv1.Job, peers []*assayv1.Peer, reported, posted map[payment]uint64) {
	for _, job := range jobs {
		for _, p := range peers {
			pay := payment{job.GetId(), p.GetId()}
			if shown, listed := reported[pay]; listed && shown != posted[pay] {
				c.violated(paid, "peer %s is shown %d from job %s, and has got %d",
					pay.peer, shown, pay.job, posted[pay])
			}
		}
	}
}

// checkPay checks that each job that succeeded has paid for each of its tasks exactly once, whatever was rewound or
// forfeited on the way, and that it has cost no more than its quote.
func (o *owner) checkPay(jobs []*assayv1.Job, peers []*assayv1.Peer, posted map[payment]uint64) {
	for _, job := range jobs {
		id, want := job.GetId(), o.submitted[job.GetId()]
		var forTasks, forAudits uint64
		for _, p := range peers {
			pay := payment{id, p.GetId()}
			if p.GetRole() == assayv1.Role_ROLE_WORKER {
				forTasks += posted[pay]
			} else {
				forAudits += posted[pay]
			}
		}
		switch {
		case forTasks != want.cost:
			o.violated(paid, "job %s has paid workers %d, and its tasks cost %d", id, forTasks, want.cost)
		case job.GetSpent() != forTasks+forAudits:
			o.violated(paid, "job %s has spent %d, on tasks for %d and audits for %d",
				id, job.GetSpent(), forTasks, forAudits)
		case job.GetSpent() > want.quote || job.GetBudget() != want.quote:
			o.violated(quoted, "job %s has spent %d of a budget of %d, and its quote is %d",
				id, job.GetSpent(), job.GetBudget(), want.quote)
		default:
			o.paidExactly++
			o.withConvictions += min(len(job.GetConvicted()), 1)
		}
	}
}
