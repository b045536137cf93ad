package jobcmd

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/cli/app"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// coverageJSON says how much of a job's model was recomputed, as --json prints it.
type coverageJSON struct {
	Tasks      uint64 `json:"tasks"`
	Recomputed uint64 `json:"recomputed"`
	// EscapeChances has the chance of an escape, by the number of wrong updates.
	EscapeChances map[uint32]float64 `json:"escape_chances"`
}

// newCoverageJSON converts a job's coverage from the API for printing. It returns nil for a job without one.
func newCoverageJSON(c *assayv1.Coverage) *coverageJSON {
	if c == nil {
		return nil
	}
	chances := map[uint32]float64{}
	for _, e := range c.GetEscapeChances() {
		chances[e.GetWrongUpdates()] = e.GetChance()
	}
	return &coverageJSON{Tasks: c.GetTasks(), Recomputed: c.GetRecomputed(), EscapeChances: chances}
}

// describeCoverage writes how many of the tasks in a job's model were recomputed by audits, and the chances of an
// escape. It writes nothing for a job without a sealed task.
func describeCoverage(t *app.Table, c *assayv1.Coverage) {
	if c.GetTasks() == 0 {
		return
	}
	t.Row("audited\t%d of the %d tasks in the model were recomputed; %d were not",
		c.GetRecomputed(), c.GetTasks(), c.GetTasks()-c.GetRecomputed())
	chances := app.Mapped(c.GetEscapeChances(), func(e *assayv1.EscapeChance) string {
		return fmt.Sprintf("%s for %d", chanceText(e.GetChance()), e.GetWrongUpdates())
	})
	t.Row("chance of escape\t%s wrong updates, at most, if the verifiers are honest", strings.Join(chances, ", "))
}

// chanceText formats a probability as a percentage. Only a chance of exactly 0 is shown as 0%.
func chanceText(chance float64) string {
	if chance > 0 && chance < 1e-5 {
		return "under 0.001%"
	}
	return fmt.Sprintf("%.3g%%", 100*chance)
}
