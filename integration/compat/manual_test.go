package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/cli"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func manual(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../docs/*.md")
	jobtest.Check(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		text, err := os.ReadFile(path)
		jobtest.Check(t, err)
		pages[path] = string(text)
	}
	return pages
}

var (
	commandLine = regexp.MustCompile("(?m)(?:^|`)assay ([^`#<|\n]+)")
	flagName    = regexp.MustCompile(`--([a-z][a-z0-9.-]*)`)
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^a-z0-9 -]`)
)

// This test checks only that the commands exist. The tests in integration run the pages that a reader follows from top
// to bottom.
func TestTheManualsCommandsExist(t *testing.T) {
	root := cli.Commands()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	seen := 0
	for path, text := range manual(t) {
		for _, match := range commandLine.FindAllStringSubmatch(text, -1) {
			seen++
			cmd, rest, err := root.Find(strings.Fields(match[1]))
			if err != nil || cmd.HasSubCommands() && len(rest) > 0 && rest[0][0] >= 'a' {
				t.Errorf("%s: there is no assay %s", path, match[1])
				continue
			}
			for _, name := range flagName.FindAllStringSubmatch(match[1], -1) {
				if cmd != root && name[1] != "help" && cmd.Flag(name[1]) == nil {
					t.Errorf("%s: %s has no %s", path, cmd.CommandPath(), name[0])
				}
			}
		}
	}
	if seen < 100 {
		t.Errorf("only %d commands were found", seen)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			named := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" &&
				!slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), named) {
				t.Errorf("%s: %s leads nowhere", path, match[0][1:])
			}
		}
	}
}
