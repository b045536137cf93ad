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

// An App is one run of the program.
type App struct {
	Stdout, Stderr      io.Writer
	Progress            *Progress
	JSON                bool
	logLevel, LogFormat string
	Target              Target

	Args, Typed []string // the command line, and the names of its flags
	Started     bool     // the command line was understood
	Reported    bool     // standard output has its result
}

// Group returns a command that only holds others.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2, RunE: HelpOrUnknown}
	cmd.AddCommand(commands...)
	return cmd
}

func HelpOrUnknown(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// Command returns a command that takes the arguments which use names after its first
// word.
func (a *App) Command(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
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
			return run(cmd.Context(), args)
		},
	}
}

// ClientCommand returns a command that talks to a cluster.
func (a *App) ClientCommand(use, short string, run func(ctx context.Context, cluster *client.Cluster, args []string) error) *cobra.Command {
	return a.Command(use, short, func(ctx context.Context, args []string) error {
		cluster, err := a.Target.Connect(ctx)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return run(ctx, cluster, args)
	})
}

func Required(cmd *cobra.Command, flags ...string) *cobra.Command {
	for _, name := range flags {
		if err := cmd.MarkFlagRequired(name); err != nil {
			panic(err) // the command has no such flag
		}
	}
	return cmd
}

func (a *App) Logger() (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return nil, usererr.Errorf("--log-level is %q, and must be debug, info, warn or error", a.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); a.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(a.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(a.Stderr, options)), nil
	}
	return nil, usererr.Errorf("--log-format is %q, and must be text or json", a.LogFormat)
}

func (a *App) WithLogLevel(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	cmd.Flags().StringVar(&a.LogFormat, "log-format", "text", "text or json")
	return cmd
}

// AllPages calls page with each token in turn, and joins what it returns.
func AllPages[T any](page func(token string) (items []T, next string, err error)) (all []T, err error) {
	for token := ""; ; {
		var items []T
		if items, token, err = page(token); err != nil || token == "" {
			return append(all, items...), err
		}
		all = append(all, items...)
	}
}
