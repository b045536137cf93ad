// Package cli is the assay command: its subcommands, settings and terminal output.
//
// Results go to standard output, as text or with --json as one object. Progress, logs
// and errors go to standard error. The exit status is 0 on success, 1 when the work
// failed, and 2 for bad usage or input. An error is never a stack trace.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/cli/accountcmd"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/clustercmd"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/cli/jobcmd"
	"github.com/assay/assay/internal/cli/localcmd"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/cli/moneycmd"
	"github.com/assay/assay/internal/cli/peercmd"
	"github.com/assay/assay/internal/cli/rolecmd"
	"github.com/assay/assay/internal/cli/settings"
	"github.com/assay/assay/internal/cli/setupcmd"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// Main runs the program, and returns its exit status.
func Main(args []string) int {
	coordinator.ServeIfChild(args)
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

// Commands returns the tree of all commands, so that tests can inspect their names and flags.
func Commands() *cobra.Command { return rootCommand(&app.App{Progress: app.NewProgress(io.Discard)}) }

// run executes one command line, and returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app.App{Args: args, Stdout: stdout, Stderr: stderr, Progress: app.NewProgress(stderr)}
	root := rootCommand(a)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	a.Progress.Clear()
	if err != nil {
		return reportFailure(a, cmd, err)
	}
	return 0
}

// reportFailure prints the error with which a command has failed, and returns the exit status for that error.
func reportFailure(a *app.App, cmd *cobra.Command, err error) int {
	message, code := err.Error(), codes.Unknown
	// A gRPC status is not unwrapped, since an error that wraps one has its own message.
	if s, ok := err.(interface{ GRPCStatus() *status.Status }); ok {
		message, code = s.GRPCStatus().Message(), s.GRPCStatus().Code()
	}
	switch {
	case code == codes.Unavailable && !a.Secured() && !client.BlamesTLS(err):
		message += "; check --coordinator, or start a cluster with assay dev"
	case code == codes.Unavailable && a.Target.NamesLogin(message):
		message += "; that is the cluster of your stored login, and --coordinator " + client.DefaultAddr +
			" reaches one on this machine"
	case status.Code(err) == codes.Canceled || errors.Is(err, context.Canceled):
		message = "interrupted"
	case !a.Started:
		message += fmt.Sprintf("\nRun '%s --help' for usage.", cmd.CommandPath())
		a.JSON = a.JSON || slices.Contains(a.Args, "--json")
	}
	message = secret.Redact(message)
	if !a.Progress.Emit(app.Event{Kind: "error", Text: message}) {
		_, _ = fmt.Fprintln(a.Stderr, "assay:", message)
	}
	if !a.Reported {
		_ = a.Report(map[string]string{"error": message}, func(*app.Table) {})
	}
	badRequest := code == codes.InvalidArgument || code == codes.NotFound || code == codes.AlreadyExists
	if !a.Started || usererr.Is(err) || badRequest {
		return 2
	}
	return 1
}

// rootCommand returns the command assay, with every group of commands under it.
func rootCommand(a *app.App) *cobra.Command {
	root := app.Group("assay", "Train neural networks on machines that nobody has to trust")
	root.AddCommand(slices.Concat(
		accountcmd.Commands(a), clustercmd.Commands(a), datacmd.Commands(a), jobcmd.Commands(a), localcmd.Commands(a),
		machinecmd.Commands(a), moneycmd.Commands(a), peercmd.Commands(a), rolecmd.Commands(a), setupcmd.Commands(a),
	)...)
	root.AddCommand(versionCommand(a))
	root.Long = root.Short + `.

New here? Run: assay demo

A setting can also be a key in a --config file, or a variable such as ASSAY_DATA_DIR.
A flag beats a variable, a variable beats a file, and a file beats those before it.
Flags that describe one act, such as --expires, come only from the command line.`
	root.SilenceErrors, root.SilenceUsage = true, true
	help := func(_ *cobra.Command, args []string) error {
		cmd, rest, err := root.Find(args)
		if err != nil {
			return err
		}
		return app.HelpOrUnknown(cmd, rest)
	}
	root.SetHelpCommand(&cobra.Command{Use: "help [COMMAND]", Short: "Explain a command", RunE: help})
	root.PersistentFlags().BoolVar(&a.JSON, "json", false, "print the result as one JSON object")
	root.PersistentFlags().BoolVar(&a.Progress.Events, "events", false,
		"for a program that runs this one: write progress as lines of JSON, and stop when standard input ends")
	root.PersistentFlags().StringArray("config", nil,
		"a YAML `file` of settings, named as the flags are; several are layered in order")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Flags().Visit(func(f *pflag.Flag) { a.Typed = append(a.Typed, f.Name) })
		err := settings.Layer(a, cmd)
		a.Target.NoteStrayToken(a.Typed)
		return err
	}
	return root
}
