package app

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	"github.com/assay/assay/internal/wire/login"
)

// A Target is the cluster that a command is pointed at, by its flags.
type Target struct {
	Coordinators         []string
	Join, Token, Context string
	// tokenIsStray says that the token comes from a variable or a file, and the join string from somewhere else.
	tokenIsStray bool
}

// NoteStrayToken must be called once the settings are layered. It takes the names of the flags that were typed.
func (t *Target) NoteStrayToken(typed []string) {
	switch {
	case t.Token == "" || slices.Contains(typed, "token"):
	case t.Join == "":
		t.tokenIsStray = true
	case t.Token == os.Getenv("ASSAY_TOKEN"):
		t.tokenIsStray = t.Join != os.Getenv("ASSAY_JOIN")
	default: // the token is from a file
		t.tokenIsStray = slices.Contains(typed, "join") || t.Join == os.Getenv("ASSAY_JOIN")
	}
}

// WithCoordinators gives a command, and those under it, the flags that name a cluster.
func (a *App) WithCoordinators(cmd *cobra.Command) *cobra.Command {
	f := cmd.PersistentFlags()
	f.StringSliceVar(&a.Target.Coordinators, "coordinator", nil, "one or more coordinators, as `HOST:PORT`,... (default those of the last login or join, or "+client.DefaultAddr+")")
	f.StringVar(&a.Target.Join, "join", "", "the join `string` of a cluster with TLS")
	return cmd
}

// WithAccount is withCoordinators for commands that act for an account.
func (a *App) WithAccount(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().StringVar(&a.Target.Token, "token", "", "an account's `token`, in place of the login's; ASSAY_TOKEN keeps it out of sight")
	cmd.PersistentFlags().StringVar(&a.Target.Context, "context", "", "the `file` that holds the login (default ~/.assay/context.json)")
	return a.WithCoordinators(cmd)
}

// Resolve returns the cluster's join string, or nil for plaintext, and the token to show it. The
// login's token goes only to the login's cluster.
func (t Target) Resolve() (join *client.Join, token string, err error) {
	if t.Join != "" {
		given, err := client.ParseJoin(t.Join)
		if err != nil {
			return nil, "", fmt.Errorf("--join: %w", err)
		}
		join = &given
	}
	l, known, err := t.Stored()
	if err != nil && join != nil && t.Token != "" {
		err = nil // the flags say it all
	}
	// Any other address on loopback is taken for a cluster without TLS, such as assay dev's.
	local := func(addr string) bool { return client.OnLoopback(addr) && !slices.Contains(known.Addrs, addr) }
	if l != nil && join == nil && !slices.ContainsFunc(t.Coordinators, local) {
		join = known
	}
	if l != nil && join != nil && join.Authority == known.Authority {
		token = l.Token
	} else if l != nil && join != nil {
		path, _ := t.ContextFile() // the login has just been read from it
		token = login.KeptToken(path, join.Authority)
	}
	return join, cmp.Or(t.Token, token), err
}

// Secured reports whether the command is pointed at a cluster with TLS.
func (a *App) Secured() bool {
	join, _, _ := a.Target.Resolve()
	return join != nil
}

// Describe returns the addresses at which a command looks for its cluster.
func (t Target) Describe() string {
	join, _, _ := t.Resolve() // connecting has checked it
	return strings.Join(t.addrs(join), ", ")
}

func (t Target) addrs(join *client.Join) []string {
	switch {
	case len(t.Coordinators) > 0:
		return t.Coordinators
	case join != nil:
		return join.Addrs
	}
	return []string{client.DefaultAddr}
}

func (t Target) Connect(ctx context.Context) (*client.Cluster, error) {
	join, token, err := t.Resolve()
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	addrs, credentials := t.addrs(join), client.Credentials{}
	if join != nil {
		credentials.TLS = pki.Client(join.Authority, nil)
	}
	if token != "" {
		if credentials.Token, err = secret.Parse(secret.Token, token); err != nil {
			return nil, usererr.Errorf("the token: %w", err)
		}
	}
	cluster, err := client.New(addrs, credentials)
	if err != nil {
		return nil, usererr.Errorf("--coordinator: %w", err)
	}
	// A login's token was tried on its cluster when it was stored. Any other may be meant for another cluster.
	if join != nil && t.Token != "" {
		if err := t.checkToken(ctx, addrs, join.Authority, credentials.Token); err != nil {
			cluster.Close()
			return nil, err
		}
	}
	return cluster, nil
}

// checkToken fails unless the cluster proves that the token is one of its own. It does not show the token.
func (t Target) checkToken(ctx context.Context, addrs []string, authority pki.Fingerprint, token secret.Secret) error {
	recognized, err := client.RecognizesToken(ctx, addrs, authority, token)
	switch {
	case status.Code(err) != codes.Unimplemented:
	case t.tokenIsStray:
		return usererr.Errorf("this cluster is too old to prove that the token is for it, so it was not sent; " +
			"if it is, set ASSAY_JOIN beside ASSAY_TOKEN, or join beside token in the settings file")
	default: // a cluster that is yet to be upgraded gets a token that was given together with its join string
		return nil
	}
	if err == nil && !recognized {
		return status.Error(codes.Unauthenticated, "the token is not one of this cluster's, so it was not sent; "+
			"check that all of it was copied, and that --token or ASSAY_TOKEN is not another cluster's")
	}
	return err
}

// InHome returns a path within the user's own directory of Assay.
func InHome(name string) (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".assay", name), err
}

func (t Target) ContextFile() (string, error) {
	if t.Context != "" {
		return t.Context, nil
	}
	path, err := InHome("context.json")
	if err != nil {
		return "", usererr.Errorf("give a --context file: %w", err)
	}
	return path, nil
}

// Stored returns the login, or nil.
func (t Target) Stored() (*login.Login, *client.Join, error) {
	path, err := t.ContextFile()
	if err != nil {
		return nil, nil, nil //nolint:nilerr // without a home directory there is no login
	}
	return login.Read(path)
}
