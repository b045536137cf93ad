// Package app is what all commands share: the constructors of commands, their output, and the flags that name a cluster
// and an account.
package app

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
)

// An App holds the state of one run of the program, which all commands share.
type App struct {
	// Stdout receives a command's result, and Stderr receives everything else.
	Stdout, Stderr io.Writer
	// Progress writes notes and the progress bar to Stderr.
	Progress *Progress
	// Target is the cluster and the account that the flags name.
	Target Target

	// JSON is the value of --json, which prints the result as one JSON object.
	JSON bool
	// LogFormat is the value of --log-format.
	LogFormat string
	// logLevel is the value of --log-level.
	logLevel string

	// Args is the command line, without the name of the program.
	Args []string
	// Typed lists the names of the flags that were given on the command line, and not by a variable or a file.
	Typed []string
	// Started is set once the command line has been parsed. An error before then is a usage error.
	Started bool
	// Reported is set once the command's result has been written to Stdout.
	Reported bool

	// input holds the unread lines of standard input, under --events.
	input chan string
}

// A RunFunc does the work of a command. It receives the command's positional arguments.
type RunFunc func(ctx context.Context, args []string) error

// A ClientFunc does the work of a command that calls a cluster. It receives a client of that cluster, and the command's
// positional arguments.
type ClientFunc func(ctx context.Context, cluster *client.Cluster, args []string) error

// Group returns a command that does nothing itself, and only holds subcommands.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2, RunE: HelpOrUnknown,
	}
	cmd.AddCommand(commands...)
	return cmd
}

// HelpOrUnknown prints a command's help if there are no arguments. Otherwise it reports the first argument as an
// unknown subcommand, and suggests a similar one.
func HelpOrUnknown(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// Command returns a command that calls run. The first word of use is the command's name, and each further word names
// one required argument, as in "rm NAME". short is the command's line in the help.
func (a *App) Command(use, short string, run RunFunc) *cobra.Command {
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
			a.Started = true
			ctx, stop := a.followInput(cmd.Context())
			defer stop()
			return run(ctx, args)
		},
	}
}

// ClientCommand is like Command, but it connects to the cluster before it calls run. The command, or a command above
// it, must get the connection flags from WithAccount.
func (a *App) ClientCommand(use, short string, run ClientFunc) *cobra.Command {
	return a.Command(use, short, func(ctx context.Context, args []string) error {
		cluster, err := a.Target.Connect(ctx)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return run(ctx, cluster, args)
	})
}

// Required marks the named flags of a command as required, and returns the command.
func Required(cmd *cobra.Command, flags ...string) *cobra.Command {
	for _, name := range flags {
		if err := cmd.MarkFlagRequired(name); err != nil {
			panic(err) // the command has no such flag
		}
	}
	return cmd
}

// Logger returns a logger that writes to standard error, at the level of --log-level and in the format of --log-format.
func (a *App) Logger() (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return nil, usererr.Errorf("--log-level is %q, and must be debug, info, warn or error", a.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch a.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(a.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(a.Stderr, options)), nil
	}
	return nil, usererr.Errorf("--log-format is %q, and must be text or json", a.LogFormat)
}

// WithLogLevel gives a command the flags --log-level and --log-format, which Logger reads.
func (a *App) WithLogLevel(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	cmd.Flags().StringVar(&a.LogFormat, "log-format", "text", "text or json")
	return cmd
}

// AllPages returns all the items of a paged list. It calls page first with an empty token, and then with each next
// token until there is none.
func AllPages[T any](page func(token string) (items []T, next string, err error)) ([]T, error) {
	var all []T
	for token := ""; ; {
		items, next, err := page(token)
		all = append(all, items...)
		if err != nil || next == "" {
			return all, err
		}
		token = next
	}
}
