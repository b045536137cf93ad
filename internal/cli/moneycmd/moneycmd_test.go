package moneycmd

import (
	"bytes"
	"encoding/csv"
	"testing"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestTextStaysTextInCSV(t *testing.T) {
	for text, want := range map[string]string{
		"digits-2, again": "digits-2, again", `say "hi"`: `say "hi"`, "0.25": "0.25",
		"=1+1": "'=1+1", "+1": "'+1", "-1+1": "'-1+1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1", "\u00a0=1": "'\u00a0=1",
		"＝1":   "'＝1",
		"a;=1": "a;'=1", `a;"=1"`: `a;'"=1"`, "a\t=1": "a\t'=1", "a\n=1": "a\n'=1", "a,=1": "a,=1",
	} {
		var out bytes.Buffer
		s := sheet{columns: "name,amount"}
		s.add(text, app.Piconero(1))
		jobtest.Check(t, (&commands{App: &app.App{Stdout: &out}, csv: true}).reportSheet(nil, s, nil))
		records, err := csv.NewReader(&out).ReadAll()
		if err != nil || records[1][0] != want || records[1][1] != "0.000000000001" {
			t.Errorf("%q came out as %q, %v", text, records, err)
		}
	}
}

func TestPayoutsCountAgainstTheEarningsThatVestedFirst(t *testing.T) {
	rows := newEarningsJSON([]*assayv1.Earning{
		{Day: "2", JobId: "b", Pending: 1, Vested: 4}, {Day: "2", JobId: "a", Vested: 5, Compensation: 1},
		{Day: "1", JobId: "a", Vested: 10},
	}, &assayv1.GetEarningsResponse{Paid: 11, Fees: 1, VestedByJob: map[string]uint64{"a": 8}})
	byJob := sumBy(rows, func(r earningJSON) earningJSON { return earningJSON{JobID: r.JobID} })
	if len(byJob) != 2 || byJob[0] != (earningJSON{JobID: "b", Pending: 1, Paid: 4}) ||
		byJob[1] != (earningJSON{JobID: "a", Vested: 8, Paid: 8, Compensation: 1}) || rows[1].Paid > 0 {
		t.Errorf("%+v", byJob)
	}
}
