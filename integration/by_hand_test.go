//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// handMade returns the commands of a cluster like the README's, the coordinators first.
// Each ends with its data directory.
func handMade(t *testing.T, workers, verifiers int) (addrs []string, commands [][]string) {
	addrs = freeAddrs(t, 3)
	peers := fmt.Sprintf("a=%s,b=%s,c=%s", addrs[0], addrs[1], addrs[2])
	for i, id := range []string{"a", "b", "c"} {
		commands = append(commands,
			[]string{"coordinator", "--id", id, "--listen", addrs[i], "--peers", peers, "--data-dir", t.TempDir()})
	}
	for i, role := range append(slices.Repeat([]string{"worker"}, workers),
		slices.Repeat([]string{"verifier"}, verifiers)...) {
		commands = append(commands, []string{role, "--coordinator", addrs[i%3], "--data-dir", t.TempDir()})
	}
	return addrs, commands
}

// byHand starts the README's cluster, in a random order.
func byHand(t *testing.T) []string {
	addrs, commands := handMade(t, 2, 1)
	for _, i := range rand.Perm(len(commands)) {
		t.Log(commands[i])
		start(t, commands[i]...)
		format := filepath.Join(commands[i][len(commands[i])-1], "FORMAT")
		jobtest.Eventually(t, "its start", func() bool { _, err := os.Stat(format); return err == nil })
	}
	return addrs
}

const leastSpec = `{"dataset": {"name": "mnist-small"}, "model": {"mlp": {"hidden": [128]}}}`

func TestGrpcurlThroughAnyCoordinator(t *testing.T) {
	grpcurl := need(t, "grpcurl")
	addrs, want := byHand(t), train(t, jobtest.File(t, leastSpec)).ModelHash
	call := func(addr, method, request string) *exec.Cmd {
		return exec.Command(grpcurl, "-plaintext", "-d", request, addr, method)
	}
	var ids []string
	for _, addr := range addrs {
		ids = append(ids, decode[struct{ Job struct{ ID string } }](t,
			output(t, call(addr, "assay.v1.JobService/SubmitJob", `{"spec": `+leastSpec+`}`))).Job.ID)
	}
	for i, addr := range addrs {
		updates := output(t, call(addr, "assay.v1.JobService/WatchJob", fmt.Sprintf(`{"id": %q}`, ids[(i+1)%3])))
		last := decode[struct {
			Job struct{ State, ModelHash string }
		}](t, updates[bytes.LastIndex(updates, []byte("\n{"))+1:]).Job
		if last.State != "JOB_STATE_SUCCEEDED" || last.ModelHash != want {
			t.Errorf("through %s: %+v, want %s", addr, last, want)
		}
		refusal, err := call(addr, "assay.v1.JobService/SubmitJob",
			`{"spec": {"dataset": {"name": "mnist-small"}}}`).CombinedOutput()
		if err == nil || !bytes.Contains(refusal, []byte("InvalidArgument\n  Message: model: ")) {
			t.Errorf("a job without a model: %s", refusal)
		}
	}
}

func TestTheGoClientExample(t *testing.T) {
	got := output(t, exec.Command("go", "run", "../examples/goclient", "-coordinator", byHand(t)[1]))
	if want := train(t, jobtest.File(t, leastSpec)).ModelHash; !strings.Contains(string(got), want) {
		t.Errorf("%s, want %s", got, want)
	}
}
