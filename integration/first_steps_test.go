//go:build unix

package integration

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var (
	// codeBlock matches a Markdown code block. Its groups are the text before the block, its language and its lines.
	codeBlock = regexp.MustCompile("(?s)(.*?)```(\\w+)\n(.*?)```")
	fileName  = regexp.MustCompile("`(\\w+\\.(?:yaml|csv))`")
	jobID     = regexp.MustCompile(`\b[0-9a-f]{16}\b`)
)

func TestGettingStarted(t *testing.T) {
	page, err := os.ReadFile("../docs/getting-started.md")
	jobtest.Check(t, err)
	var (
		dir, id = t.TempDir(), ""
		d       *dev
		outputs = map[string]string{}
	)
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		if block[2] != "sh" {
			jobtest.Check(t,
				os.WriteFile(filepath.Join(dir, fileName.FindStringSubmatch(block[1])[1]), []byte(block[3]), 0o600))
			continue
		}
		for line := range strings.Lines(block[3]) {
			words := strings.Fields(strings.Replace(line, " ID ", " "+id+" ", 1))
			if words[1] == "dev" {
				d = startDev(t, filepath.Join(dir, words[3]), words[4:]...)
				continue
			}
			cmd := exec.CommandContext(t.Context(), program, words[1:]...)
			cmd.Dir = dir
			if d != nil {
				cmd.Env = append(os.Environ(), "ASSAY_COORDINATOR="+d.on()[1])
			}
			out := string(output(t, cmd))
			outputs[words[1]+" "+words[2]] = out
			if words[2] == "submit" {
				id = jobID.FindString(out)
			}
		}
	}
	// The page's job names no rule, so it takes the mean. The first release gives this hash for the mean too.
	const meanHash = "e5ef1663ee5542a38f9722d77d462f741eebac7dd5ea8b4d7d67b9ec02385bf7"
	for command, want := range map[string]string{
		"train digits.yaml": meanHash, "job submit": meanHash, "replay trained": meanHash,
		"worker list": "banned", "predict fruit": "plum",
	} {
		if !strings.Contains(outputs[command], want) {
			t.Errorf("%s does not say %s:\n%s", command, want, outputs[command])
		}
	}
	for _, out := range []string{"alone", "trained"} {
		paths, err := filepath.Glob(filepath.Join(dir, out, tensorboard.FileName+".*"))
		if err != nil || len(paths) != 1 {
			t.Fatalf("%s has the event files %v: %v", out, paths, err)
		}
		events, err := os.ReadFile(paths[0])
		jobtest.Check(t, err)
		if bytes.Count(events, []byte("train/loss")) != 300 ||
			bytes.Count(events, []byte("test/accuracy")) != 1 {
			t.Errorf("the events in %s have %d losses", out, bytes.Count(events, []byte("train/loss")))
		}
	}
}
