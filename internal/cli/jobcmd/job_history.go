package jobcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// history runs assay job history.
func (a *commands) history(ctx context.Context, cluster *client.Cluster, args []string) error {
	h, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
		&assayv1.GetJobHistoryRequest{Id: args[0]})
	if err != nil {
		return err
	}
	type row struct {
		round uint32
		text  string
	}
	var rows []row
	losses := app.Mapped(h.GetLosses(), func(p *assayv1.LossPoint) map[string]any {
		rows = append(rows, row{p.GetRound(), "training\t" + scoreText(quality.Score{Loss: new(p.GetLoss())})})
		return map[string]any{"round": p.GetRound(), "loss": p.GetLoss()}
	})
	validations := app.Mapped(h.GetValidations(), func(v *assayv1.Validation) map[string]any {
		score := quality.Score{Loss: new(v.GetLoss())}
		if !slices.Contains(v.GetUnmeasured(), "accuracy") {
			score.Accuracy = new(v.GetAccuracy())
		}
		rows = append(rows, row{v.GetRound(), "validation\t" + scoreText(score)})
		return map[string]any{"round": v.GetRound(), "loss": score.Loss, "accuracy": score.Accuracy}
	})
	incidents := app.Mapped(h.GetIncidents(), func(i *assayv1.Incident) map[string]any {
		rows = append(rows, row{i.GetRound(), "incident\t" + incidentText(i)})
		return map[string]any{
			"time": app.TimeText(i.GetTime()), "round": i.GetRound(), "peer_id": i.GetPeerId(), "back_to": i.BackTo,
			"dismissed": i.GetDismissed(),
		}
	})
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.round, b.round) })
	result := map[string]any{"losses": losses, "validations": validations, "incidents": incidents}
	return a.Report(result, func(t *app.Table) {
		t.Row("ROUND\tKIND\tRESULT")
		for _, r := range rows {
			t.Row("%d\t%s", r.round, r.text)
		}
	})
}

// incidentText says what happened in an incident.
func incidentText(i *assayv1.Incident) string {
	text := "an audit convicted " + i.GetPeerId()
	if i.GetPeerId() == "" {
		text = "the job diverged"
	} else if i.GetDismissed() {
		text = i.GetPeerId() + " was shut out of this job, but not convicted: " +
			"its result differed from a referee's, which no second machine could confirm"
	}
	if i.BackTo != nil {
		text += fmt.Sprintf(", and training went back to round %d", i.GetBackTo())
	}
	return text
}
