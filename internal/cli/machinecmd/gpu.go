package machinecmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/node/gpu"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// gpuCommand returns the command assay gpu, with its subcommand list.
func (a *commands) gpuCommand() *cobra.Command {
	return app.Group("gpu", "Look at this machine's GPUs",
		a.Command("list", "List them, with their memory, load, temperature and power", a.listGPUs))
}

// listGPUs runs assay gpu list.
func (a *commands) listGPUs(context.Context, []string) error {
	if !gpu.Linked() {
		return handOver(a.Args)
	}
	readings, err := gpu.List()
	if err != nil {
		return err
	}
	return a.Report(map[string]any{"gpus": readings}, func(t *app.Table) {
		t.Row("ID\tMODEL\tMEMORY\tLOAD\tTEMPERATURE\tPOWER")
		for _, r := range readings {
			t.Row("%d\t%s", r.ID, strings.Join(DescribeGPU(r), "\t"))
		}
	})
}

// DescribeGPU formats a GPU's model, memory, load, temperature and power, in that order. A value that the driver does
// not report is "-".
func DescribeGPU(r gpu.Reading) []string {
	format := func(value *float64, scale float64, unit string) string {
		if value == nil {
			return "-"
		}
		return fmt.Sprintf("%.0f%s", *value*scale, unit)
	}
	memory := fmt.Sprintf("%d MiB", r.MemoryBytes>>20)
	if r.UsedBytes != nil {
		memory = fmt.Sprintf("%d of %s", *r.UsedBytes>>20, memory)
	}
	return []string{r.Model, memory, format(r.Load, 100, "%"), format(r.Celsius, 1, " °C"), format(r.Watts, 1, " W")}
}

// ReadingOf converts what a peer has reported about one of its GPUs to a gpu.Reading.
func ReadingOf(g *assayv1.GPU) gpu.Reading {
	return gpu.Reading{
		ID: int(g.GetId()), Model: g.GetModel(), MemoryBytes: g.GetMemoryBytes(), UsedBytes: g.UsedBytes, Load: g.Load,
		Celsius: g.Celsius, Watts: g.Watts,
	}
}
