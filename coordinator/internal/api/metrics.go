package api

import (
	"fmt"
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

// A collector reads a coordinator's Prometheus metrics from its state at each scrape. Only the leader reports the
// metrics of peers, jobs and money, so that a sum over all coordinators counts each of them once.
type collector struct {
	router      *router
	credentials *pki.Credentials // nil without TLS
}

// Describe announces no metrics in advance, because the set of metrics depends on whether this coordinator leads.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect sends the present value of every metric.
func (c collector) Collect(out chan<- prometheus.Metric) {
	s, l := metricSink(out), c.router.leader.Load()
	s.add("coordinator_leading", "Whether this coordinator is the leader.", oneIf(l != nil))
	s.add("coordinator_ready", "Whether this coordinator knows a leader.", oneIf(c.router.unready() == ""))
	if c.credentials != nil {
		s.add("certificate_expiry_timestamp_seconds", "When this coordinator's certificate expires.",
			float64(c.credentials.Expires().Unix()))
	}
	var jobs []*replicapb.Job
	err := c.router.node.State.View(func(tx *state.Tx) {
		s.add("raft_applied_index", "The last Raft log entry that this coordinator has applied.", float64(tx.Applied()))
		if l != nil {
			jobs = tx.ActiveJobs()
			s.addLedger(l, tx)
		}
	})
	if err == nil && l != nil {
		s.addJobs(l, jobs)
		s.addPeers(l)
	}
}

// A metricSink receives the metrics of one scrape.
type metricSink chan<- prometheus.Metric

// add sends one metric, which is a counter if its name ends in _total and otherwise a gauge. labels has each label's
// name followed by its value.
func (s metricSink) add(name, help string, value float64, labels ...string) {
	kind, fixed := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("assay_"+name, help, nil, fixed), kind, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// enumLabel turns an enum value such as ROLE_WORKER into a label value such as "worker".
func enumLabel(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// addLedger sends the metrics of convictions, of backups and of the treasury.
func (s metricSink) addLedger(l *leader.Leader, tx *state.Tx) {
	convictions, t := 0.0, l.Treasurer.Status(tx, true)
	for _, p := range tx.Peers() {
		convictions += float64(p.GetConvictions())
	}
	s.add("convictions_total", "Convictions of all peers since the cluster was founded.", convictions)
	if last := tx.LastBackup(); last != nil {
		s.add("last_backup_timestamp_seconds", "The moment that the newest backup holds.", float64(last.GetSeconds()))
	}
	s.add("treasury_held_up", "Whether deposits or payouts wait for something.", oneIf(t.GetHoldUp() != ""))
	s.add("payouts_paused", "Whether payouts are paused.", oneIf(t.GetPayoutsPaused()))
	s.add("treasury_shortfall_piconero", "What the wallet lacks of what is owed.", float64(t.GetShortfall()))
	s.add("payout_stuck", "Whether there is a payout that no block takes.", oneIf(t.GetPayoutStuck()))
	s.add("reversed_transactions", "Settled transactions that a reorg has undone.", float64(len(t.GetReversedTxids())))
	s.add("unassigned_deposits", "Addresses whose deposits wait for an admin.", float64(len(t.GetUnassignedDeposits())))
}

// addJobs sends the metrics of each unfinished job, and the number of jobs in each state.
func (s metricSink) addJobs(l *leader.Leader, records []*replicapb.Job) {
	counts := map[string]float64{"waiting": 0, "running": 0, "paused": 0}
	for _, record := range records {
		j := l.Status(record)
		counts[enumLabel(j.GetState(), "JOB_STATE_")]++
		add := func(name, help string, value float64) { s.add("job_"+name, help, value, "job_id", j.GetId()) }
		add("round", "The rounds that the job has completed.", float64(j.GetRound()))
		add("sealed_round", "The job's rounds that a failover cannot undo.", float64(j.GetSealedRound()))
		if loss := quality.ScoresOf(j).Training.Loss; loss != nil {
			add("loss", "The job's latest training loss.", *loss)
		}
		add("samples_per_second", "Training rows divided by the time of all the job's rounds.", j.GetSamplesPerSecond())
		add("tasks_total", "Results that were accepted for the job.", float64(j.GetTasks()))
		add("audits_total", "Audits that were settled for the job.", float64(j.GetAudits()))
		add("referee_queue", "The job's tasks that wait to be refereed.", float64(l.RefereeQueue(j.GetId())))
		add("rewinds_total", "How often the job was set back to a checkpoint.", float64(j.GetRewinds()))
		add("received_bytes_total", "Bytes of updates received for the job.", float64(j.GetBytesUp()))
		add("sent_bytes_total", "Bytes of weights and model deltas sent for the job.", float64(j.GetBytesDown()))
	}
	s.add("leader_recomputed_total", "Tasks that this leader has refereed itself in its term.", float64(l.Recomputed()))
	s.add("spilled_bytes", "The tensors that the leader keeps on its disk.", float64(l.SpilledBytes()))
	for jobState, n := range counts {
		s.add("jobs", "Jobs that have not ended.", n, "state", jobState)
	}
}

// addPeers sends the number of connected peers in each role, and the metrics of their GPUs.
func (s metricSink) addPeers(l *leader.Leader) {
	counts := map[assayv1.Role]float64{
		assayv1.Role_ROLE_WORKER:   0,
		assayv1.Role_ROLE_VERIFIER: 0,
		assayv1.Role_ROLE_RELAY:    0,
	}
	for id, p := range l.Fleet.Peers(nil) {
		counts[p.GetRole()]++
		for _, g := range p.GetGpus() {
			labels := []string{"peer", id, "gpu", strconv.Itoa(int(g.GetId())), "model", g.GetModel()}
			add := func(name, help string, value *float64) {
				if value != nil {
					s.add("gpu_"+name, help, *value, labels...)
				}
			}
			add("memory_bytes", "The GPU's memory.", new(float64(g.GetMemoryBytes())))
			if g.UsedBytes != nil {
				add("memory_used_bytes", "The GPU's memory that all programs use.", new(float64(g.GetUsedBytes())))
			}
			add("load_ratio", "The share of time in which a kernel runs on the GPU.", g.Load)
			add("temperature_celsius", "The GPU's temperature.", g.Celsius)
			add("power_watts", "The power that the GPU draws.", g.Watts)
		}
	}
	for role, n := range counts {
		s.add("peers", "Peers that are connected.", n, "role", enumLabel(role, "ROLE_"))
	}
}
