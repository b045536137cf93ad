//go:build linux

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/protocol"
)

func TestAWorkerWithJustEnoughMemoryStaysWithinIt(t *testing.T) {
	jobtest.OnlyLong(t)
	statedNeed := regexp.MustCompile(`declining a job that takes (\d+) MiB`)
	const fineTune = "../examples/fine-tune.yaml"
	for name, file := range map[string]string{
		"a small model":                    largeJob(t, 64, "slots: 2\nrounds: 2000"),
		"a model of 25 million parameters": largeJob(t, 4620, "slots: 3\nrounds: 10"),
		"one-bit updates":                  largeJob(t, 1875, "slots: 3\nrounds: 30\nencoding: {one_bit: {}}"),
		"a pretrained model":               fineTune,
	} {
		t.Run(name, func(t *testing.T) {
			if file == fineTune {
				hubtest.NeedCheckpoint(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
			}
			c := startTrio(t, trioSetting{})
			startWorker := func(memoryMiB int) member {
				command := append([]string{program}, c.on("worker", "--data-dir", t.TempDir(), "--threads", "2",
					"--memory", fmt.Sprint(memoryMiB), "--dashboard-listen", "off")...)
				return member{PID: startLogged(t, filepath.Join(t.TempDir(), "log"), command)}
			}
			startWorker(protocol.ProcessMiB + 1)
			id := c.job("submit", file).ID
			var need []string
			jobtest.Eventually(t, "a worker to say what the job takes", func() bool {
				workers := output(t, exec.Command(program, c.on("worker", "list", "--json")...))
				need = statedNeed.FindStringSubmatch(string(workers))
				return need != nil
			})
			memoryMiB, err := strconv.Atoi(need[1])
			jobtest.Check(t, err)
			worker := startWorker(memoryMiB)
			c.job("wait", id)
			t.Logf("with --memory %d, the worker has peaked at %d MiB", memoryMiB, worker.peakMiB(t))
			if worker.peakMiB(t) > memoryMiB {
				t.Error("want it within its --memory")
			}
		})
	}
}
