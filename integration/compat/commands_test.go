// Package compat holds the whole module to its rules: the commands that the manual shows stay, imports run downward,
// and the manual names only what exists.
package compat

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay/assay/internal/cli"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var update = flag.Bool("update", false, "add the commands and flags that are new in the manual to the list in testdata")

// holdTo compares lines with the list in a file, and fails the test if a listed line is missing or a line is not yet
// listed.
func holdTo(t *testing.T, path string, lines []string) {
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(lines, line) {
			t.Errorf("users rely on this, and it is gone or changed: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, lines))))
	if *update {
		jobtest.Check(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range slices.DeleteFunc(all, func(line string) bool { return slices.Contains(promised, line) }) {
		t.Errorf("this would have to work for ever; take it out of the manual, or run the test with -update: %s", line)
	}
}

// commandsInManual returns each command that the manual shows, and each of its flags that the manual names.
func commandsInManual(t *testing.T) (lines []string) {
	text := strings.Join(slices.Collect(maps.Values(manual(t))), "\n")
	shows := func(words string) bool {
		return regexp.MustCompile(regexp.QuoteMeta(words) + `[^\w-]`).MatchString(text)
	}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		// A table's row often gives only the last word of a command, after a sibling in full.
		if !shows(cmd.CommandPath()) && !shows("`"+cmd.Name()) {
			return
		}
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if shows("--" + f.Name) {
				lines = append(lines, cmd.CommandPath()+" --"+f.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk(cli.Commands())
	return lines
}

func TestTheCommandsAndFlagsThatTheManualShowsStay(t *testing.T) {
	holdTo(t, "testdata/commands.txt", commandsInManual(t))
}
