//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

type demo struct {
	job
	ReferenceHash   string  `json:"reference_hash"`
	KilledLeader    string  `json:"killed_leader"`
	FailoverSeconds float64 `json:"failover_seconds"`
	Peers           []member
}

func TestDemo(t *testing.T) {
	scratch := t.TempDir()
	cmd := exec.Command(program, "demo", "--json")
	cmd.Dir, cmd.Env = scratch, append(os.Environ(), "TMPDIR="+scratch, "HOME="+scratch)
	got := decode[demo](t, output(t, cmd))
	// The second cheat is honest until round 100, so the story must not have it caught in an earlier round.
	story := fmt.Sprint(cmd.Stderr)
	if !regexp.MustCompile(`round \d{3}: an audit catches worker-2`).MatchString(story) {
		t.Errorf("the story is:\n%s", story)
	}
	if got.ModelHash != digitsHash || got.ReferenceHash != digitsHash || got.TestAccuracy < 0.89 ||
		got.KilledLeader == "" {
		t.Errorf("%+v", got)
	}
	for _, p := range got.Peers {
		if slices.Contains(got.Convicted, p.ID) != (p.Attack != "") || len(got.Convicted) != 2 {
			t.Errorf("%+v, and convicted are %v", p, got.Convicted)
		}
	}

	left, err := os.ReadDir(scratch)
	jobtest.Check(t, err)
	if len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
	commands, _ := filepath.Glob("/proc/*/cmdline")
	for _, path := range commands {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(scratch)) {
			t.Errorf("it left %q running", line)
		}
	}
}
