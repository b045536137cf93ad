package machinecmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/sys/usererr"
)

// benchCommand returns the command assay bench.
func (a *commands) benchCommand() *cobra.Command {
	var (
		compute ComputeFlags
		names   []string
		seconds float64
		price   uint64
	)
	known := app.Mapped(bench.Works, func(w bench.Work) string { return w.Name })
	run := func(ctx context.Context, _ []string) error {
		if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 {
			return usererr.Errorf("--work: there is no %q; choose from %s", names[i], strings.Join(known, ", "))
		} else if !(seconds > 0 && seconds <= 3600) {
			return usererr.Errorf("--seconds must be above 0, and at most 3600")
		}
		machine, err := compute.Open()
		if err != nil {
			return err
		}
		defer compute.Close()
		results := []bench.Result{}
		for _, w := range bench.Works {
			wanted := slices.Contains(names, w.Name) || len(names) == 0 && !w.OnRequest
			if !wanted || machine.Device != nil && w.LargeSize == 0 {
				continue
			} else if machine.Device == nil && w.Size == 0 {
				return usererr.Errorf("--work: %s runs only on a GPU", w.Name)
			}
			a.Progress.Status("timing " + w.Name)
			r, err := w.Measure(ctx, machine, time.Duration(seconds*float64(time.Second)))
			if err != nil {
				return err
			}
			results = append(results, r)
		}
		result := map[string]any{"machine": machine.String(), "threads": machine.Engine.Threads(), "results": results}
		return a.Report(result, func(t *app.Table) {
			t.Row("On %s; threads: %d.\n", machine, machine.Engine.Threads())
			describeBench(t, results, price)
		})
	}
	cmd := a.Command("bench", "Measure how fast this machine trains", run)
	cmd.Long = cmd.Short + `.

Each model trains on rows of noise, in this process. A worker is paid by its operations, so the last
column is the most that it could earn: it leaves out the time spent waiting for tasks and on the network.`
	f := cmd.Flags()
	f.StringSliceVar(&names, "work", nil, "`which` of "+strings.Join(known, ", ")+" (default all but language models)")
	f.Float64Var(&seconds, "seconds", 2, "how long to time each")
	f.Var((*app.Amount)(&price), "at-price", "show a day's earnings at this price for 10^12 operations")
	return WithCompute(a.App, cmd, &compute)
}

// describeBench writes a table of measured speeds. Its last column is a day's operations, or a day's earnings if a
// price is given.
func describeBench(t *app.Table, results []bench.Result, price uint64) {
	heading := "10^12 OPERATIONS A DAY"
	if price > 0 {
		heading = "XMR A DAY"
	}
	t.Row("WORK\tSIZE\tRATE\t%s", heading)
	for _, r := range results {
		perDay, yield := r.OperationsPerSecond*app.Day.Seconds()/1e12, "-"
		if perDay > 0 && price > 0 {
			yield = fmt.Sprintf("%.4g", perDay*float64(price)/xmr.One)
		} else if perDay > 0 {
			yield = fmt.Sprintf("%.0f", perDay)
		}
		t.Row("%s\t%d\t%.1f %s\t%s", r.Work, r.Size, r.Rate, r.Unit, yield)
	}
}
