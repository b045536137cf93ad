package jobcmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/cli/app"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// confusionRows splits a confusion matrix into one row of counts for each true class.
func confusionRows(m *assayv1.ConfusionMatrix) [][]uint32 {
	return app.OrEmpty(slices.Collect(slices.Chunk(m.GetCounts(), max(len(m.GetClasses()), 1))))
}

// describeConfusion writes the three commonest mistakes in a confusion matrix. The output of --json has the whole
// matrix.
func describeConfusion(t *app.Table, m *assayv1.ConfusionMatrix) {
	const most = 3
	var mistakes []int
	classes, counts := m.GetClasses(), m.GetCounts()
	for i := 0; i < len(counts) && len(counts) == len(classes)*len(classes); i++ {
		if counts[i] > 0 && i/len(classes) != i%len(classes) {
			mistakes = append(mistakes, i)
		}
	}
	slices.SortStableFunc(mistakes, func(a, b int) int { return cmp.Compare(counts[b], counts[a]) })
	var named []string
	for _, i := range mistakes[:min(len(mistakes), most)] {
		truth, guess := classes[i/len(classes)], classes[i%len(classes)]
		named = append(named, fmt.Sprintf("%q for %q (%d)", truth, guess, counts[i]))
	}
	if named != nil {
		t.Row("mistakes most\t%s", strings.Join(named, ", "))
	}
}
