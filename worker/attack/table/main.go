// Table prints the table in docs/robustness.md, which shows what each attack does to each aggregation rule when no
// random audit catches the attack. It trains the demo's job in this process, with the code that a cluster and its
// cheats would run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/data/ingest"
)

// A rule is an aggregation rule with its settings, and makes one column of the table.
type rule struct {
	name    string
	spec    string // the aggregation field of a job file
	guarded bool
}

// rules are the table's columns. Bulyan is set for one hostile slot, since seven slots are too few for it to withstand
// two.
var rules = []rule{
	{name: "mean, guarded", spec: `{"mean": {}}`, guarded: true},
	{name: "mean", spec: `{"mean": {}}`},
	{name: "krum", spec: `{"krum": {"byzantine": 2}}`},
	{name: "multi_krum", spec: `{"multi_krum": {"byzantine": 2}}`},
	{name: "bulyan, f=1", spec: `{"bulyan": {"byzantine": 1}}`},
	{name: "median", spec: `{"median": {}}`},
	{name: "trimmed_mean", spec: `{"trimmed_mean": {"byzantine": 2}}`},
	{name: "clipping, mean", spec: `{"mean": {}, "clipping": {}}`},
	{name: "mixing, median", spec: `{"median": {}, "mixing": {"byzantine": 2}}`},
}

// attacks are the table's rows. Each has the strengths at which the attack is tried.
var attacks = []struct {
	kind      string
	strengths []float64
}{
	{"none", []float64{1}},
	{"sign_flip", []float64{0.3, 1, 3, 100}},
	{"noise", []float64{0.5, 2, 1000}},
	{"zero", []float64{1}},
	{"stale", []float64{1, 10, 100}},
	{"copy", []float64{1}},
	{"label_flip", []float64{0.1, 0.3, 1, 100}},
	{"alie", []float64{0.5, 1, 1.5, 2, 5, 100}},
	{"ipm", []float64{0.1, 0.5, 1, 2, 5, 100}},
	{"bit_flip", []float64{1}},
}

func main() {
	seeds := flag.Int("seeds", 3, "how many seeds each figure is the mean of")
	rounds := flag.Int("rounds", 300, "the length of each job")
	columns := flag.Int("columns", len(rules), "how many of the rules to measure, from the first")
	flag.Parse()
	if *columns < 1 || *columns > len(rules) {
		log.Fatalf("-columns must be from 1 to %d", len(rules))
	}
	table, err := measure(context.Background(), rules[:*columns], *seeds, *rounds)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(table)
}

// measure runs every attack against each of the given rules, and returns the table as Markdown.
func measure(ctx context.Context, rules []rule, seeds, rounds int) (string, error) {
	if seeds < 1 {
		return "", errors.New("-seeds must be at least 1")
	}
	data, err := ingest.InMemory(ctx, ingest.Config{})
	if err != nil {
		return "", err
	}
	header := []string{"Attack"}
	for _, rule := range rules {
		header = append(header, rule.name)
	}
	table := row(header) + strings.Repeat("|---", len(header)) + "|\n"
	for _, attack := range attacks {
		log.Print(attack.kind)
		cells := append([]string{"`" + attack.kind + "`"}, make([]string, len(rules))...)
		var columns errgroup.Group
		columns.SetLimit(runtime.GOMAXPROCS(0))
		for i, rule := range rules {
			columns.Go(func() (err error) {
				t := trial{data: data, rule: rule, rounds: rounds, kind: attack.kind}
				cells[1+i], err = worst(t, attack.strengths, seeds)
				return err
			})
		}
		if err := columns.Wait(); err != nil {
			return "", err
		}
		table += row(cells)
	}
	return table, nil
}

func row(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// worst runs a trial at each strength, and returns its cell of the table: the lowest mean accuracy over the seeds, and
// the strength that gave that accuracy.
func worst(t trial, strengths []float64, seeds int) (string, error) {
	means := make([]float64, len(strengths))
	for i, strength := range strengths {
		for seed := 1; seed <= seeds; seed++ {
			accuracy, err := t.run(strength, seed)
			if err != nil {
				return "", err
			}
			means[i] += accuracy / float64(seeds)
		}
	}
	i := slices.Index(means, slices.Min(means))
	cell := fmt.Sprintf("%.1f", 100*means[i])
	if math.IsInf(means[i], -1) {
		cell = "diverges"
	}
	if len(strengths) > 1 {
		cell += fmt.Sprintf(" (%g)", strengths[i])
	}
	return cell, nil
}
