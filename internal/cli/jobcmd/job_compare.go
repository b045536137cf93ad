package jobcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/ranking"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A comparedJob is a job in the JSON of assay job compare.
type comparedJob struct {
	JobJSON
	// Settings holds the job's value of each setting in which the jobs differ, or null if the job lacks that setting.
	Settings map[string]any `json:"settings"`
}

// compareCommand returns the command assay job compare.
func (a *commands) compareCommand() *cobra.Command {
	var (
		tags []string
		sort string
	)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		jobs, err := chosenJobs(ctx, cluster, args, tags)
		if err != nil {
			return err
		}
		figure, err := ranking.ParseFigure(cmp.Or(sort, string(ranking.Usual(jobs))))
		if err != nil {
			return usererr.Errorf("--sort: %w", err)
		}
		return a.reportComparison(jobs, figure)
	}
	cmd := a.ClientCommand("compare [ID...]", "Rank jobs, and show the settings in which they differ", run)
	cmd.Flags().StringVar(&sort, "sort", "",
		"rank the jobs by this `figure`, as assay job list does (default validation_loss, or else test_loss)")
	return onSeveralJobs(cmd, &tags)
}

// reportComparison prints jobs from the best to the worst, each with its results and the settings in which they differ.
func (a *commands) reportComparison(jobs []*assayv1.Job, figure ranking.Figure) error {
	figure.Sort(jobs)
	settings := app.Mapped(jobs, func(j *assayv1.Job) map[string]any { return settingsOf(j.GetSpec()) })
	keys := differingKeys(settings)
	compared := make([]comparedJob, len(jobs))
	for i, j := range jobs {
		compared[i] = comparedJob{NewJobJSON(j), map[string]any{}}
		for _, key := range keys {
			compared[i].Settings[key] = settings[i][key]
		}
	}
	result := map[string]any{"jobs": compared, "settings": app.OrEmpty(keys), "sorted_by": figure}
	return a.Report(result, func(t *app.Table) {
		t.Row("%s", strings.Join(slices.Concat([]string{"ID", "NAME"}, keys, []string{"STATE", resultHeadings}), "\t"))
		for i, j := range jobs {
			cells := app.Mapped(keys, func(key string) string { return settingText(settings[i][key]) })
			cells = append(cells, StateName(j), resultCells(j))
			t.Row("%s\t%s\t%s", j.GetId(), j.GetSpec().GetName(), strings.Join(cells, "\t"))
		}
		if figure.RankOf(jobs[0]).CanBeBest() {
			t.Row("\nThe jobs are ranked by %s, the best first.", figure)
		} else {
			t.Row("\nNo job is best: %v.", noBest(figure))
		}
	})
}

// settingsOf returns the values in a spec by the keys that --set takes. It leaves out the name and the tags, which are
// no settings, and the budget and a parent's checkpoint, which follow from the settings.
func settingsOf(spec *assayv1.JobSpec) map[string]any {
	var top map[string]any
	_ = json.Unmarshal(messageJSON(spec), &top) // The text is a JSON object.
	settings := map[string]any{}
	var add func(prefix string, object map[string]any)
	add = func(prefix string, object map[string]any) {
		for key, value := range object {
			if inner, _ := value.(map[string]any); len(inner) > 0 {
				add(prefix+key+".", inner)
			} else {
				settings[prefix+key] = value
			}
		}
	}
	add("", top)
	for _, key := range []string{"name", "tags", "budget", "extends.checkpoint"} {
		delete(settings, key)
	}
	return settings
}

// differingKeys returns, in sorted order, the keys whose values are not the same in all the maps.
func differingKeys(settings []map[string]any) []string {
	differs := map[string]bool{}
	for _, one := range settings {
		for key, value := range one {
			isOther := func(other map[string]any) bool { return !reflect.DeepEqual(other[key], value) }
			differs[key] = differs[key] || slices.ContainsFunc(settings, isOther)
		}
	}
	maps.DeleteFunc(differs, func(_ string, isDifferent bool) bool { return !isDifferent })
	return slices.Sorted(maps.Keys(differs))
}

var hashText = regexp.MustCompile(`^[0-9a-f]{64}$`)

// settingText returns a setting's value as a cell of a table. A hash is cut to its first digits.
func settingText(value any) string {
	switch text, isText := value.(string); {
	case value == nil:
		return "-"
	case hashText.MatchString(text):
		return text[:12]
	case isText && !strings.ContainsFunc(text, unicode.IsControl):
		return text
	}
	text, _ := json.Marshal(value) // The value came from JSON.
	return string(text)
}
