package coordinator

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This test leaves out the metrics of GPUs, which are tested with the stand-in for CUDA.
func TestEveryRoleHasTheMetricsThatAreWatched(t *testing.T) {
	addrs, g := reserve(t, 5), newBarrier(3)
	c := newSecuredCluster(t, 1, func(c *Config) { c.MetricsListen = addrs[0] })
	c.join(func(ctx context.Context, config peer.Config) error {
		config.MetricsListen = addrs[1]
		return relay.Run(ctx, config, addrs[3])
	})
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER)
	c.worker(g.before(peer.Honest), func(c *peer.Config) {
		c.MetricsListen, c.Relay, c.DashboardListen, c.Join = addrs[2], addrs[3], addrs[4], invitation.GetJoin()
	})
	c.submit(small(t, "slots: 2\nbucket_size: 2"))
	g.await(t)
	at := func(i int) visitor { return visitor{t: t, url: "http://" + addrs[i]} }
	var pages string
	for i, line := range []string{
		`assay_peers{role="relay"} 1`, "assay_relay_sums_total 3", `assay_peer_tasks_total{outcome="done"} 6`,
	} {
		at(i).ask("GET /readyz", "", 200, "ok")
		_, page := at(i).ask("GET /metrics", "", 200, line+"\n")
		pages += page
	}
	at(0).ask("GET /metrics", "", 200,
		`grpc_server_handled_total{grpc_code="OK",grpc_method="SubmitJob",`+
			`grpc_service="assay.v1.JobService",grpc_type="unary"} 1`)
	for _, file := range []string{"../deploy/monitoring/alerts.yaml", "../deploy/monitoring/grafana.json"} {
		text, err := os.ReadFile(file)
		jobtest.Check(t, err)
		names := regexp.MustCompile(`\b(assay|grpc_server|process)_[a-z_]+`).FindAllString(string(text), -1)
		for _, name := range names {
			if len(names) < 10 ||
				!strings.HasPrefix(name, "assay_gpu_") && !regexp.MustCompile(`\n`+name+`[{ ]`).MatchString(pages) {
				t.Errorf("%s names %s, which no role has", file, name)
			}
		}
	}

	own := at(4)
	own.ask("POST /api/assay.v1.EarningsService/GetEarnings", "", 200, "peer_id")
	own.ask("POST /api/assay.v1.EarningsService/SetPayoutAddress", `{"address": "`+someAddress+`"}`, 404, "")
	own.with("Host", "other.example").ask("GET /api/status", "", 403, "")
	own.with("Origin", "https://other.example").ask("GET /api/status", "", 403, "")
	c.coordinators[0].stop()
	jobtest.Eventually(t, "the worker to say so", func() bool {
		_, status := own.ask("GET /api/status", "", 200, "")
		return strings.Contains(status, `"connected":false`)
	})
	at(2).ask("GET /readyz", "", 503, "not connected")
	at(2).ask("GET /healthz", "", 200, "ok")
}
