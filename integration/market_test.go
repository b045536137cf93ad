//go:build unix

package integration

import (
	"errors"
	"io"
	"net/http"
	"reflect"
	"testing"

	"github.com/assay/assay/internal/node/outlook"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A covered is the part of a job's JSON that says how much of the job was recomputed.
type covered struct {
	ID       string
	Coverage struct {
		Tasks, Recomputed int
		EscapeChances     map[int]float64 `json:"escape_chances"`
	}
}

func TestOwnersSeeTheMarketAndTheCoverage(t *testing.T) {
	d := startDev(t, t.TempDir(), "--workers", "1", "--coordinators", "1")
	before := assay[outlook.Outlook](t, d.on("market", "--threads", "1")...)
	if before.Price != 1e12 || before.Workers != 1 || before.Estimate.BusyDay == 0 || before.Estimate.NextDay != 0 {
		t.Errorf("the market without a job is %+v, with %+v", before, before.Estimate)
	}

	out := t.TempDir()
	status := assay[covered](t, d.on("job", "submit", linearDigits(t, 60, "audit_rate: 0.25"), "--wait")...)
	if c := status.Coverage; c.Recomputed == 0 || c.Recomputed >= c.Tasks || c.EscapeChances[1] != 0.75 {
		t.Errorf("the job's coverage is %+v", c)
	}
	downloaded := assay[covered](t, d.on("job", "download", status.ID, "--out", out)...)
	replayed := assay[covered](t, "replay", out)
	if !reflect.DeepEqual(downloaded, status) || !reflect.DeepEqual(replayed, status) {
		t.Errorf("the status has %+v, the download %+v, and the replay %+v", status, downloaded, replayed)
	}

	jobtest.Eventually(t, "an estimate on the worker's page", func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, d.Workers[0].Page+"/api/status", nil)
		jobtest.Check(t, err)
		reply, err := http.DefaultClient.Do(request)
		jobtest.Check(t, err)
		body, err := io.ReadAll(reply.Body)
		jobtest.Check(t, errors.Join(err, reply.Body.Close()))
		after := decode[struct{ Market outlook.Outlook }](t, body).Market
		return after.Price == before.Price && after.Estimate != nil && after.Estimate.BusyDay > 0
	})
}
