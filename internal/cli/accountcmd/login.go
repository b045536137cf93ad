package accountcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/login"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// getAccount asks the cluster for the account that the client's token belongs to.
func getAccount(ctx context.Context, cluster *client.Cluster) (*assayv1.GetAccountResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.GetAccount,
		&assayv1.GetAccountRequest{})
}

// A loginResult is the output of assay login --json. It names the account, and the files that were written.
type loginResult struct {
	Account string `json:"account"`
	Context string `json:"context"`
	CAFile  string `json:"ca_file"`
	// KeptContext is the file to which the previous login was moved, or "" if none was.
	KeptContext string `json:"kept_context"`
}

// logIn checks the target's token against its cluster, and stores the token and the cluster's join string in the login
// file. It also saves the cluster's CA certificate beside that file, for programs such as grpcurl.
func logIn(ctx context.Context, t app.Target) (result loginResult, err error) {
	result.Context, err = t.ContextFile()
	if err != nil {
		return result, err
	}
	cluster, err := t.Connect(ctx)
	if err != nil {
		return result, err
	}
	defer cluster.Close()
	reply, err := getAccount(ctx, cluster)
	if err != nil {
		return result, err
	}
	join, err := client.ParseJoin(reply.GetJoin())
	if err != nil {
		return result, usererr.Errorf("this cluster has no TLS, and needs no login; give --join to log in to another")
	}
	// The addresses that were given may be the only ones that lead there from here.
	given, _ := client.ParseJoin(t.Join)
	join.Addrs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(join.Addrs, given.Addrs, t.Coordinators))))
	result.Account, result.CAFile = reply.GetAccount().GetName(), login.CAFile(result.Context)
	l := login.Login{
		Format: login.Format, Join: join.String(), Account: result.Account, Token: strings.TrimSpace(t.Token),
	}
	text, err := json.MarshalIndent(l, "", "  ")
	if err := errors.Join(err, makeLoginDir(t, filepath.Dir(result.Context))); err != nil {
		return result, err
	}
	result.KeptContext, err = login.Keep(result.Context, l.Token)
	if err != nil {
		return result, err
	}
	return result, errors.Join(
		disk.WriteFile(result.Context, append(text, '\n'), 0o600),
		disk.WriteFile(result.CAFile, []byte(reply.GetCaCertificate()), 0o644))
}

// makeLoginDir creates the directory of the login file. If that is ~/.assay, it also tells Git to ignore the directory,
// since a home directory is often a repository.
func makeLoginDir(t app.Target, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil || t.Context != "" {
		return err
	}
	return disk.IgnoreInGit(dir)
}

// loginCommand returns the command assay login.
func (a *commands) loginCommand() *cobra.Command {
	return a.WithAccount(a.Command("login", "Store a cluster and a token, which is read from standard input", a.login))
}

// login runs assay login.
func (a *commands) login(ctx context.Context, _ []string) error {
	join, _, err := a.Target.Resolve()
	if a.Target.Join == "" && (err != nil || join == nil) {
		return usererr.Errorf("give the cluster's join string to --join; its operator has it")
	}
	if a.Target.Token == "" {
		a.Target.Token, err = a.askToken(ctx)
		if err != nil {
			return err
		}
	}
	result, err := logIn(ctx, a.Target)
	if err != nil {
		return err
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("Logged in as %s. The token is in %s, and the cluster's CA in %s.",
			result.Account, result.Context, result.CAFile)
		if result.KeptContext != "" {
			t.Row("The earlier login is kept. To use it, add: --context %s", result.KeptContext)
		}
	})
}

// askToken reads a token from standard input. On a terminal it prompts for the token, and does not echo it.
func (a *commands) askToken(ctx context.Context) (string, error) {
	read := app.ReadLine
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		if state, err := term.GetState(stdin); err == nil {
			defer func() { _ = term.Restore(stdin, state) }() // an interrupt would otherwise leave echo off
		}
		_, _ = fmt.Fprint(a.Stderr, "Token: ")
		defer a.Progress.Note("")
		read = func() string { line, _ := term.ReadPassword(stdin); return string(line) }
	}
	token, err := app.AwaitLine(ctx, read)
	if err == nil && token == "" {
		return "", usererr.Errorf("no token was given, on standard input or by --token")
	}
	return token, err
}

// logoutCommand returns the command assay logout.
func (a *commands) logoutCommand() *cobra.Command {
	return a.WithAccount(a.Command("logout", "Forget the stored login; its token stays good", a.logout))
}

// logout runs assay logout. It succeeds even if there is no stored login.
func (a *commands) logout(context.Context, []string) error {
	path, err := a.Target.ContextFile()
	if err == nil {
		err = login.Forget(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return a.Report(map[string]string{"context": path}, func(t *app.Table) { t.Row("Logged out.") })
}
