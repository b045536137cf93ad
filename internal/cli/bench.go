package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/sys/usererr"
)

func (a *app) benchCommand() *cobra.Command {
	var (
		compute computeFlags
		names   []string
		seconds float64
		price   uint64
	)
	known := mapped(bench.Works, func(w bench.Work) string { return w.Name })
	cmd := a.command("bench", "Measure how fast this machine trains", func(ctx context.Context, _ []string) error {
		if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 {
			return usererr.Errorf("--work: there is no %q; choose from %s", names[i], strings.Join(known, ", "))
		} else if !(seconds > 0 && seconds <= 3600) {
			return usererr.Errorf("--seconds must be above 0, and at most 3600")
		}
		machine, err := compute.open()
		if err != nil {
			return err
		}
		defer compute.close()
		results := []bench.Result{}
		for _, w := range bench.Works {
			if len(names) > 0 && !slices.Contains(names, w.Name) || machine.Device != nil && w.LargeSize == 0 {
				continue
			}
			a.progress.status("timing " + w.Name)
			r, err := w.Measure(ctx, machine, time.Duration(seconds*float64(time.Second)))
			if err != nil {
				return err
			}
			results = append(results, r)
		}
		return a.report(map[string]any{"machine": machine.String(), "threads": machine.Engine.Threads(), "results": results}, func(t *table) {
			t.row("On %s; threads: %d.\n", machine, machine.Engine.Threads())
			describeBench(t, results, price)
		})
	})
	cmd.Long = cmd.Short + `.

Each model trains on rows of noise, in this process. A worker is paid by its operations, so the last
column is the most that it could earn: it leaves out the time spent waiting for tasks and on the network.`
	f := cmd.Flags()
	f.StringSliceVar(&names, "work", nil, "`which` of "+strings.Join(known, ", ")+" (default all)")
	f.Float64Var(&seconds, "seconds", 2, "how long to time each")
	f.Var((*amount)(&price), "at-price", "show a day's earnings at this price for 10^12 operations")
	return a.withCompute(cmd, &compute)
}

func describeBench(t *table, results []bench.Result, price uint64) {
	heading := "10^12 OPERATIONS A DAY"
	if price > 0 {
		heading = "XMR A DAY"
	}
	t.row("WORK\tSIZE\tRATE\t%s", heading)
	for _, r := range results {
		perDay, yield := r.OperationsPerSecond*day.Seconds()/1e12, "-"
		if perDay > 0 && price > 0 {
			yield = fmt.Sprintf("%.4g", perDay*float64(price)/xmr.One)
		} else if perDay > 0 {
			yield = fmt.Sprintf("%.0f", perDay)
		}
		t.row("%s\t%d\t%.1f %s\t%s", r.Work, r.Size, r.Rate, r.Unit, yield)
	}
}
