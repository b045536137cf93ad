package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/node/gpu"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) gpuCommand() *cobra.Command {
	return group("gpu", "Look at this machine's GPUs", a.command("list", "List them, with their memory, load, temperature and power", func(context.Context, []string) error {
		if !gpu.Linked() {
			return handOver(a.args)
		}
		readings, err := gpu.List()
		if err != nil {
			return err
		}
		return a.report(map[string]any{"gpus": readings}, func(t *table) {
			t.row("ID\tMODEL\tMEMORY\tLOAD\tTEMPERATURE\tPOWER")
			for _, r := range readings {
				t.row("%d\t%s", r.ID, strings.Join(describeGPU(r), "\t"))
			}
		})
	}))
}

func describeGPU(r gpu.Reading) []string {
	told := func(value *float64, scale float64, unit string) string {
		if value == nil {
			return "-"
		}
		return fmt.Sprintf("%.0f%s", *value*scale, unit)
	}
	memory := fmt.Sprintf("%d MiB", r.MemoryBytes>>20)
	if r.UsedBytes != nil {
		memory = fmt.Sprintf("%d of %s", *r.UsedBytes>>20, memory)
	}
	return []string{r.Model, memory, told(r.Load, 100, "%"), told(r.Celsius, 1, " °C"), told(r.Watts, 1, " W")}
}

func readingOf(g *assayv1.GPU) gpu.Reading {
	return gpu.Reading{ID: int(g.GetId()), Model: g.GetModel(), MemoryBytes: g.GetMemoryBytes(), UsedBytes: g.UsedBytes, Load: g.Load, Celsius: g.Celsius, Watts: g.Watts}
}
