// Package cli is the assay command: its subcommands, settings and terminal output.
//
// Results go to standard output, as text or with --json as one object. Progress, logs
// and errors go to standard error. The exit status is 0 on success, 1 when the work
// failed, and 2 for bad usage or input. An error is never a stack trace.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// An app is one run of the program.
type app struct {
	stdout, stderr      io.Writer
	progress            *progress
	json, csv           bool
	logLevel, logFormat string
	target              target

	args, typed []string // the command line, and the names of its flags
	started     bool     // the command line was understood
	reported    bool     // standard output has its result
}

// Main runs the program, and returns its exit status.
func Main(args []string) int {
	abortOnPanic()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if os.Getenv("GOGC") == "" {
		// The heap is mostly tensors and shards. They hold no pointers, so collecting often costs little.
		debug.SetGCPercent(25)
	}
	return run(ctx, args, os.Stdout, os.Stderr)
}

// Commands returns the tree of commands, for a look at their names and flags.
func Commands() *cobra.Command { return new(app).rootCommand() }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{args: args, stdout: stdout, stderr: stderr, progress: newProgress(stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	a.progress.clear()
	if err == nil {
		return 0
	}

	message, code := err.Error(), codes.Unknown
	if s, ok := err.(interface{ GRPCStatus() *status.Status }); ok { // a wrapped one has said its own words
		message, code = s.GRPCStatus().Message(), s.GRPCStatus().Code()
	}
	switch {
	case code == codes.Unavailable && !a.secured() && !strings.Contains(message, "TLS"):
		message += "; check --coordinator, or start a cluster with assay dev"
	case status.Code(err) == codes.Canceled || errors.Is(err, context.Canceled):
		message = "interrupted"
	case !a.started:
		message += fmt.Sprintf("\nRun '%s --help' for usage.", cmd.CommandPath())
		a.json = a.json || slices.Contains(args, "--json")
	}
	message = secret.Redact(message)
	_, _ = fmt.Fprintln(stderr, "assay:", message)
	if !a.reported {
		_ = a.report(map[string]string{"error": message}, func(*table) {})
	}
	if !a.started || usererr.Is(err) || code == codes.InvalidArgument || code == codes.NotFound || code == codes.AlreadyExists {
		return 2
	}
	return 1
}

func (a *app) rootCommand() *cobra.Command {
	root := group("assay", "Train neural networks on machines that nobody has to trust",
		a.demoCommand(), a.trainCommand(), a.devCommand(), a.initCommand(), a.certCommand(),
		a.coordinatorCommand(), a.restoreCommand(), a.recoverCommand(),
		a.workerCommand(), a.verifierCommand(), a.relayCommand(), a.registerCommand(),
		a.loginCommand(), a.logoutCommand(), a.accountCommand(), a.tokenCommand(), a.inviteCommand(),
		a.jobCommand(), a.predictCommand(), a.replayCommand(), a.evidenceCommand(), a.datasetCommand(), a.modelCommand(), a.clusterCommand(),
		a.walletCommand(), a.earningsCommand(), a.payoutsCommand(), a.ledgerCommand(), a.gpuCommand(), a.benchCommand())
	root.AddCommand(a.deployCommand(), a.versionCommand())
	root.Long = root.Short + `.

New here? Run: assay demo

A setting can also be a key in a --config file, or a variable such as ASSAY_DATA_DIR.
A flag beats a variable, a variable beats a file, and a file beats those before it.
Flags that describe one act, such as --expires, come only from the command line.`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetHelpCommand(&cobra.Command{Use: "help [COMMAND]", Short: "Explain a command", RunE: func(_ *cobra.Command, args []string) error {
		cmd, rest, err := root.Find(args)
		if err != nil {
			return err
		}
		return helpOrUnknown(cmd, rest)
	}})
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the result as one JSON object")
	root.PersistentFlags().StringArray("config", nil, "a YAML `file` of settings, named as the flags are; several are layered in order")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Flags().Visit(func(f *pflag.Flag) { a.typed = append(a.typed, f.Name) })
		err := a.layerSettings(cmd)
		a.target.noteStrayToken(a.typed)
		return err
	}
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2, RunE: helpOrUnknown}
	cmd.AddCommand(commands...)
	return cmd
}

func helpOrUnknown(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// command returns a command that takes the arguments which use names after its first
// word.
func (a *app) command(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			want := strings.Fields(use)[1:]
			if len(args) < len(want) {
				return fmt.Errorf("%s needs %s", cmd.CommandPath(), want[len(args)])
			} else if len(args) > len(want) {
				return fmt.Errorf("unexpected argument %q", args[len(want)])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			a.started = true
			return run(cmd.Context(), args)
		},
	}
}

// clientCommand returns a command that talks to a cluster.
func (a *app) clientCommand(use, short string, run func(ctx context.Context, cluster *client.Cluster, args []string) error) *cobra.Command {
	return a.command(use, short, func(ctx context.Context, args []string) error {
		cluster, err := a.target.connect(ctx)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return run(ctx, cluster, args)
	})
}

func required(cmd *cobra.Command, flags ...string) *cobra.Command {
	for _, name := range flags {
		if err := cmd.MarkFlagRequired(name); err != nil {
			panic(err) // the command has no such flag
		}
	}
	return cmd
}

func (a *app) logger() (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return nil, usererr.Errorf("--log-level is %q, and must be debug, info, warn or error", a.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); a.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(a.stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(a.stderr, options)), nil
	}
	return nil, usererr.Errorf("--log-format is %q, and must be text or json", a.logFormat)
}

// A table is text whose columns line up.
type table struct{ w *tabwriter.Writer }

// row adds a line. Tabs in format separate its cells.
func (t *table) row(format string, args ...any) {
	_, _ = fmt.Fprintf(t.w, format+"\n", args...) // Flush reports a failure
}

// report prints a command's result: value with --json, and otherwise what text writes.
func (a *app) report(value any, text func(t *table)) error {
	a.progress.clear()
	a.reported = true
	if a.json {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	t := &table{tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)}
	text(t)
	return t.w.Flush()
}

// confirm reports what has become of the thing with this id, unless the call has failed.
func (a *app) confirm(err error, id, outcome string) error {
	if err != nil {
		return err
	}
	return a.report(map[string]string{"id": id}, func(t *table) { t.row("%s %s", id, outcome) })
}

// mapped converts each of a list. An empty one prints as [].
func mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// orEmpty makes a list print as [] and not as null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
