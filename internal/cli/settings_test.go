package cli

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// settle takes a command line as far as its settings, and runs nothing. FILE stands for each of the files in turn.
func settle(t *testing.T, line string, files ...string) (cmd *cobra.Command, stderr string, err error) {
	t.Helper()
	var log bytes.Buffer
	args := strings.Fields(line)
	for i := range args {
		if args[i] == "FILE" {
			args[i], files = jobtest.File(t, files[0]), files[1:]
		}
	}
	root := rootCommand(&app.App{Stderr: &log, Progress: app.NewProgress(&log)})
	cmd, _, err = root.Find(args)
	jobtest.Check(t, err)
	cmd.RunE = func(*cobra.Command, []string) error { return nil }
	root.SetArgs(args)
	err = root.ExecuteContext(t.Context())
	return cmd, log.String(), err
}

func valueOf(cmd *cobra.Command, flag string) string { return cmd.Flags().Lookup(flag).Value.String() }

func TestFilesAreLayeredInOrderAndTheSettingsAreShown(t *testing.T) {
	t.Setenv("ASSAY_NAME", "from-variable")
	t.Setenv("ASSAY_JOIN", "not-to-be-shown")
	cmd, stderr, err := settle(t, "worker --config FILE --config FILE --memory 300",
		"threads: 1\ncache: 100\nname: first\nmemory: 100\ncoordinator: [a:1, b:1]", "cache: 200\ncoordinator: c:1")
	jobtest.Check(t, err)
	got := fmt.Sprintln(valueOf(cmd, "threads"), valueOf(cmd, "cache"), valueOf(cmd, "name"),
		valueOf(cmd, "coordinator"))
	if got != "1 200 from-variable [c:1]\n" {
		t.Error(got)
	}
	for _, want := range []string{
		"--cache=200 (", "job.yaml:1)", "--coordinator=c:1 (", "--name=from-variable (ASSAY_NAME)",
		"--memory=300 (command line)", "--join=HIDDEN (ASSAY_JOIN)",
	} {
		if !strings.Contains(stderr, want) {
			t.Errorf("no %q in %q", want, stderr)
		}
	}
	_, stderr, err = settle(t, "coordinator --id a --data-dir d --config FILE",
		"log_format: json\nmonero_daemon: http://me:secret@127.0.0.1:1")
	if err != nil || !strings.HasPrefix(stderr, "{") || strings.Contains(stderr, "secret") ||
		!strings.Contains(stderr, "127.0.0.1:1") {
		t.Errorf("%v, %q", err, stderr)
	}
}

func TestANearMissIsRefused(t *testing.T) {
	for _, c := range []struct{ line, file, variable, want string }{
		{line: "worker", file: "price: 2",
			want: "job.yaml:1: price is no setting of assay worker; did you mean min_price?"},
		{line: "worker", variable: "ASSAY_PRICE",
			want: "ASSAY_PRICE: it is no setting of assay worker; did you mean ASSAY_MIN_PRICE?"},
		{line: "worker", variable: "ASSAY_DATADIR", want: "did you mean ASSAY_DATA_DIR?"},
		{line: "coordinator", file: "min_price: 2", want: "did you mean price?"},
		{line: "job list", file: "coordinators: a:1", want: "did you mean coordinator?"},
		{line: "job list", variable: "ASSAY_TOKN", want: "did you mean ASSAY_TOKEN?"},
		{line: "worker", file: "price: 2\nmin_price: 1\nlisten: :1\nmin_payout: 1"},
		{line: "coordinator --id a --data-dir d", variable: "ASSAY_PAYOUT"},
		{line: "dev --dir d", variable: "ASSAY_COORDINATOR"},
		{line: "init --hosts a", variable: "ASSAY_DATA_DIR"},
		{line: "worker", variable: "ASSAY_COORDINATOR_PORT"}, // Kubernetes sets such variables for each service
	} {
		t.Run(c.line, func(t *testing.T) {
			if c.variable != "" {
				t.Setenv(c.variable, "2")
			}
			_, _, err := settle(t, c.line+" --config FILE", c.file)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%+v: %v", c, err)
			}
		})
	}
}

func TestOneShotFlagsComeOnlyFromTheCommandLine(t *testing.T) {
	usual, _, err := settle(t, "init --hosts a")
	jobtest.Check(t, err)
	t.Setenv("ASSAY_EXPIRES", "12h")
	cmd, stderr, err := settle(t, "init --hosts a")
	if err != nil || valueOf(cmd, "expires") != valueOf(usual, "expires") ||
		!strings.Contains(stderr, "ASSAY_EXPIRES is not used") {
		t.Errorf("certificates last %s: %v, %q", valueOf(cmd, "expires"), err, stderr)
	}
	_, _, err = settle(t, "token create")
	if err == nil || !strings.Contains(err.Error(), "ASSAY_EXPIRES is set, and --expires") {
		t.Errorf("a token would never expire: %v", err)
	}
	_, _, err = settle(t, "token create --expires 1h")
	jobtest.Check(t, err)
	_, _, err = settle(t, "train j --config FILE", "resume: true")
	if err == nil || !strings.Contains(err.Error(), ":1: --resume comes only") {
		t.Errorf("a file gives --resume: %v", err)
	}
	t.Setenv("ASSAY_NAME", "a worker's")
	if _, _, err := settle(t, "dataset add d"); err == nil || !strings.Contains(err.Error(), `"name" not set`) {
		t.Errorf("a dataset takes a worker's name: %v", err)
	}
}

func TestContextNamesTheLoginOrTheLengthOfARow(t *testing.T) {
	dir := idxtest.Folder(t,
		map[string][]byte{"t.txt": bytes.Repeat([]byte("some words "), 50), "login.json": []byte("damaged")})
	text, loginFile := filepath.Join(dir, "t.txt"), filepath.Join(dir, "login.json")
	add := []string{"dataset", "add", text, "--name", "t", "--context", "8"}
	_, _, stderr := execute(t, append(add, "--context", loginFile)...)
	if !strings.Contains(stderr, loginFile+" is damaged") {
		t.Errorf("the flag did not name the login: %s", stderr)
	}
	_, result, stderr := execute(t, "dataset", "inspect", text, "--context", loginFile, "--context", "8")
	if fmt.Sprint(result["shape"]) != "[8]" {
		t.Errorf("%v, %s", result, stderr)
	}
	t.Setenv("ASSAY_CONTEXT", loginFile)
	if _, _, stderr := execute(t, add...); !strings.Contains(stderr, loginFile+" is damaged") {
		t.Errorf("the variable did not name the login: %s", stderr)
	}
}
