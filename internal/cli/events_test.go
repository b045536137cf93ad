package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// pipeToStdin replaces standard input with a pipe that holds text, and returns the pipe's other end.
func pipeToStdin(t *testing.T, text string) *os.File {
	reader, writer, err := os.Pipe()
	jobtest.Check(t, err)
	earlier := os.Stdin
	os.Stdin = reader
	t.Cleanup(func() {
		os.Stdin = earlier
		_, _ = writer.Close(), reader.Close()
	})
	_, err = writer.WriteString(text)
	jobtest.Check(t, err)
	return writer
}

// drive runs a command with --events, and passes each event to react. Every line on standard error must be an event.
func drive(t *testing.T, react func(app.Event), args ...string) (events []app.Event, result map[string]any) {
	var out bytes.Buffer
	log, stderr := io.Pipe()
	go func() {
		run(t.Context(), append(args, "--json", "--events"), &out, stderr)
		_ = stderr.Close()
	}()
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var event app.Event
		jobtest.Check(t, json.Unmarshal(lines.Bytes(), &event))
		events = append(events, event)
		react(event)
	}
	jobtest.Check(t, json.Unmarshal(out.Bytes(), &result))
	return events, result
}

func TestAJobOnStandardInput(t *testing.T) {
	t.Chdir(t.TempDir())
	_, want, _ := execute(t, "train", jobtest.File(t, tinyJob), "--out", "other")
	jobtest.Check(t, pipeToStdin(t, tinyJob).Close())
	_, got, log := execute(t, "train", "-")
	if got["state"] != "succeeded" || got["model_hash"] != want["model_hash"] || got["directory"] != "runs/job" {
		t.Errorf("the result is %v, with the log %s", got, log)
	}
}

func TestEventsShowProgressUntilTheInputEnds(t *testing.T) {
	input := pipeToStdin(t, "{dataset: {name: mnist-small}, model: {linear: {}}, rounds: 1000000}\n")
	events, result := drive(t, func(event app.Event) {
		if event.Kind == "progress" && event.Done > 0 && event.Total == 1000000 {
			_ = input.Close() // it may be closed already
		}
	}, "train", "-", "--out", t.TempDir())
	last := events[len(events)-1]
	if result["state"] != "cancelled" || last.Kind != "error" || !strings.Contains(last.Text, "interrupted") {
		t.Errorf("the last event is %+v, and the result is %v", last, result)
	}
}

func TestEventsAskBeforeRealMoneyIsSpent(t *testing.T) {
	for answer, want := range map[string]bool{"y": true, "n": false, "": false, "interrupt": false} {
		var submitted atomic.Bool
		addr := startPaidCluster(t, func(*assayv1.SubmitJobRequest) error {
			submitted.Store(true)
			return nil
		})
		input := pipeToStdin(t, "")
		events, _ := drive(t, func(event app.Event) {
			if event.Kind == "question" {
				_, err := input.WriteString(answer + "\n")
				jobtest.Check(t, err)
			}
		}, "job", "submit", jobtest.File(t, tinyJob), "--coordinator", addr)
		asked := slices.IndexFunc(events, func(event app.Event) bool { return event.Kind == "question" })
		if asked < 1 || !strings.Contains(events[asked-1].Text, "0.25 XMR") || submitted.Load() != want {
			t.Errorf("the answer %q: submitted is %t, after the events %+v", answer, submitted.Load(), events)
		}
	}
}
