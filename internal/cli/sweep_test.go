package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// An open TensorBoard reads on only in a file whose name sorts last, and needs the earlier names to stay.
func TestEachRunAndResumeWritesItsEventsUnderALaterName(t *testing.T) {
	job, out := jobtest.File(t, tinyJob), t.TempDir()
	for i, c := range []struct {
		flags  string
		rounds int
	}{{"", 3}, {"--set rounds=2", 2}, {"--set rounds=5 --resume", 5}, {"--set rounds=5 --resume", 5}} {
		succeed(t, append([]string{"train", job, "--out", out}, strings.Fields(c.flags)...)...)
		paths, err := filepath.Glob(filepath.Join(out, tensorboard.FileName+"*"))
		if err != nil || len(paths) != i+1 {
			t.Fatalf("after run %d there are the event files %v: %v", i+1, paths, err)
		}
		for k, path := range paths {
			events, err := os.ReadFile(path)
			jobtest.Check(t, err)
			losses := bytes.Count(events, []byte("train/loss"))
			if k < i && losses != 0 || k == i && losses != c.rounds {
				t.Errorf("after run %d, event file %d has %d losses", i+1, k+1, losses)
			}
		}
	}
}

func TestDevRefusesPortsThatItCannotHave(t *testing.T) {
	taken, err := loopback.Reserve(1, 0)
	jobtest.Check(t, err)
	defer taken.Release()
	_, port, _ := strings.Cut(taken.Addrs()[0], ":")
	for flags, says := range map[string]string{"--port " + port: "are not all free", "--port 65535": "is the last"} {
		status, _, stderr := execute(t, append([]string{"dev", "--dir", t.TempDir()}, strings.Fields(flags)...)...)
		if status != 2 || !strings.Contains(stderr, says) {
			t.Errorf("%s: status %d and %q", flags, status, stderr)
		}
	}
}
