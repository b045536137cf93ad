package datacmd

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/data/readoption"
)

func TestSourceFlagsSetOnlyWhatIsGiven(t *testing.T) {
	cmd := new(cobra.Command)
	config := SourceFlags(cmd)
	err := cmd.ParseFlags([]string{
		"--header=false", "--skip-unreadable", "--skip-lines", "0", "--ignore", "a,b", "--ignore", "c",
	})
	if err != nil {
		t.Fatal(err)
	}
	spec := config("here").Spec
	got := fmt.Sprintln(spec.GetSource(), readoption.Given(spec), spec.GetHeader(), spec.GetSkipUnreadable(),
		spec.GetIgnore())
	if got != "here [skip_unreadable ignore header skip_lines] false true [a b c]\n" {
		t.Error(got)
	}
	for _, field := range readoption.Fields() {
		if readoption.Help[field.Name()] == "" {
			t.Errorf("%s has no help", field.Name())
		}
	}
}
