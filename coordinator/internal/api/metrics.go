package api

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/wire/identity/pki"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// metrics are read from the state at each scrape. Only the leader has those of peers, jobs and money, so that
// a sum over coordinators counts each once.
type metrics struct {
	*router
	credentials *pki.Credentials
}

// Describe says nothing, since what there is depends on who leads.
func (metrics) Describe(chan<- *prometheus.Desc) {}

// A sink takes metrics. A name that ends in _total is a counter's, and labels are names and values by turns.
type sink chan<- prometheus.Metric

func (s sink) add(name, help string, value float64, labels ...string) {
	kind, fixed := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("assay_"+name, help, nil, fixed), kind, value)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func word(value interface{ String() string }, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	s, l := sink(out), m.leader.Load()
	s.add("coordinator_leading", "Whether it leads.", truth(l != nil))
	s.add("coordinator_ready", "Whether it knows a leader.", truth(m.unready() == ""))
	if m.credentials != nil {
		s.add("certificate_expiry_timestamp_seconds", "When its certificate ends.", float64(m.credentials.Expires().Unix()))
	}
	var jobs []*replicapb.Job
	if m.node.State.View(func(tx *state.Tx) {
		if s.add("raft_applied_index", "The last entry of the log that it has applied.", float64(tx.Applied())); l != nil {
			jobs = tx.ActiveJobs()
			s.books(l, tx)
		}
	}) == nil && l != nil {
		s.jobs(l, jobs)
		s.peers(l)
	}
}

func (s sink) books(l *leader.Leader, tx *state.Tx) {
	convictions, treasury := 0.0, l.Treasurer.Status(tx, true)
	for _, p := range tx.Peers() {
		convictions += float64(p.GetConvictions())
	}
	s.add("convictions_total", "Of all peers, ever.", convictions)
	s.add("treasury_held_up", "Whether deposits or payouts wait for something.", truth(treasury.GetHoldUp() != ""))
	s.add("payouts_paused", "Whether they are.", truth(treasury.GetPayoutsPaused()))
	s.add("treasury_shortfall_piconero", "What the wallet lacks of what is owed.", float64(treasury.GetShortfall()))
	s.add("payout_stuck", "Whether no block takes a payout.", truth(treasury.GetPayoutStuck()))
	s.add("reversed_transactions", "Settled ones that a reorg has undone.", float64(len(treasury.GetReversedTxids())))
	s.add("unassigned_deposits", "Addresses whose deposits wait for an admin.",
		float64(len(treasury.GetUnassignedDeposits())))
}

func (s sink) jobs(l *leader.Leader, records []*replicapb.Job) {
	counts := map[string]float64{"waiting": 0, "running": 0, "paused": 0}
	for _, record := range records {
		j := l.Status(record)
		counts[word(j.GetState(), "JOB_STATE_")]++
		add := func(name, help string, value float64) { s.add("job_"+name, help, value, "job_id", j.GetId()) }
		add("round", "The rounds that it has completed.", float64(j.GetRound()))
		add("sealed_round", "Those that a failover cannot undo.", float64(j.GetSealedRound()))
		if loss := quality.ScoresOf(j).Training.Loss; loss != nil {
			add("loss", "Its latest training loss.", *loss)
		}
		add("samples_per_second", "Training rows over the time of all its rounds.", j.GetSamplesPerSecond())
		add("tasks_total", "Results accepted.", float64(j.GetTasks()))
		add("audits_total", "Audits settled.", float64(j.GetAudits()))
		add("rewinds_total", "How often it has been set back.", float64(j.GetRewinds()))
		add("received_bytes_total", "Of updates.", float64(j.GetBytesUp()))
		add("sent_bytes_total", "Of models.", float64(j.GetBytesDown()))
	}
	for state, n := range counts {
		s.add("jobs", "Those that have not ended.", n, "state", state)
	}
}

func (s sink) peers(l *leader.Leader) {
	counts := map[assayv1.Role]float64{assayv1.Role_ROLE_WORKER: 0, assayv1.Role_ROLE_VERIFIER: 0, assayv1.Role_ROLE_RELAY: 0}
	for id, p := range l.Fleet.Peers(nil) {
		counts[p.GetRole()]++
		for _, g := range p.GetGpus() {
			add := func(name, help string, value *float64) {
				if value != nil {
					s.add("gpu_"+name, help, *value, "peer", id, "gpu", strconv.Itoa(int(g.GetId())), "model", g.GetModel())
				}
			}
			if add("memory_bytes", "The card's memory.", new(float64(g.GetMemoryBytes()))); g.UsedBytes != nil {
				add("memory_used_bytes", "What all programs use of it.", new(float64(g.GetUsedBytes())))
			}
			add("load_ratio", "The share of time in which a kernel runs.", g.Load)
			add("temperature_celsius", "The card's temperature.", g.Celsius)
			add("power_watts", "The power that it draws.", g.Watts)
		}
	}
	for role, n := range counts {
		s.add("peers", "Those that are connected.", n, "role", word(role, "ROLE_"))
	}
}
