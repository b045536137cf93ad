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

// A Target holds the flags that say which cluster a command calls, and as which account. The stored login supplies what
// the flags leave out.
type Target struct {
	// Coordinators is the value of --coordinator: addresses of the cluster's coordinators.
	Coordinators []string
	// Join is the value of --join: the join string of a cluster with TLS.
	Join string
	// Token is the value of --token: an account's token, which replaces that of the stored login.
	Token string
	// Context is the value of --context: the path of the file that holds the login.
	Context string
	// tokenIsStray is set if the token comes from a variable or a file, and the join string from somewhere else. Such a
	// token may be meant for another cluster.
	tokenIsStray bool
}

// NoteStrayToken works out whether the token came from another place than the join string. It must be called after
// variables and files have filled the flags. typed lists the flags that were given on the command line.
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

// WithCoordinators gives a command and its subcommands the flags that name a cluster: --coordinator and --join.
func (a *App) WithCoordinators(cmd *cobra.Command) *cobra.Command {
	f := cmd.PersistentFlags()
	f.StringSliceVar(&a.Target.Coordinators, "coordinator", nil,
		"one or more coordinators, as `HOST:PORT`,... (default those of the last login or join, or "+
			client.DefaultAddr+")")
	f.StringVar(&a.Target.Join, "join", "", "the join `string` of a cluster with TLS")
	return cmd
}

// WithAccount gives a command and its subcommands the flags that name an account, --token and --context, and also the
// flags that name a cluster.
func (a *App) WithAccount(cmd *cobra.Command) *cobra.Command {
	f := cmd.PersistentFlags()
	f.StringVar(&a.Target.Token, "token", "",
		"an account's `token`, in place of the login's; ASSAY_TOKEN keeps it out of sight")
	f.StringVar(&a.Target.Context, "context", "", "the `file` that holds the login (default ~/.assay/context.json)")
	return a.WithCoordinators(cmd)
}

// Resolve combines the flags with the stored login. It returns the cluster's join string, or nil for a cluster without
// TLS, and the token to send. A stored token is returned only for the cluster that it was stored for.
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
		err = nil // the flags give all that the unreadable login would have given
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

// NamesLogin reports whether an error's message names the address of the stored login's cluster, while no flag has
// chosen a cluster. The user may then not know which cluster the command has called.
func (t Target) NamesLogin(message string) bool {
	_, join, _ := t.Stored() // Connect has reported any error
	return t.Join == "" && len(t.Coordinators) == 0 && join != nil && strings.Contains(message, join.Addrs[0])
}

// Describe returns the addresses at which a command looks for its cluster, as text for a message.
func (t Target) Describe() string {
	join, _, _ := t.Resolve() // Connect has reported any error
	return strings.Join(t.addrs(join), ", ")
}

// addrs returns the coordinators to dial: those of --coordinator, or else those in the join string, or else the default
// address.
func (t Target) addrs(join *client.Join) []string {
	switch {
	case len(t.Coordinators) > 0:
		return t.Coordinators
	case join != nil:
		return join.Addrs
	}
	return []string{client.DefaultAddr}
}

// Connect returns a client of the cluster, with the account's token if there is one. The caller must close the client.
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
		credentials.Token, err = secret.Parse(secret.Token, token)
		if err != nil {
			return nil, usererr.Errorf("the token cannot be used: %w", err)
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

// ConnectAsStranger returns a client of the cluster that shows no token and no key, and the cluster's join string,
// which is nil for a cluster without TLS. The caller must close the client.
func (t Target) ConnectAsStranger() (*client.Cluster, *client.Join, error) {
	join, _, err := t.Resolve()
	if err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	var credentials client.Credentials
	if join != nil {
		credentials.TLS = pki.Client(join.Authority, nil)
	}
	cluster, err := client.New(t.addrs(join), credentials)
	if err != nil {
		return nil, nil, usererr.Errorf("--coordinator: %w", err)
	}
	return cluster, join, nil
}

// checkToken returns an error unless the cluster proves that it issued the token. The token itself is not sent.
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

// InHome returns the path of a file or folder in ~/.assay.
func InHome(name string) (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".assay", name), err
}

// ContextFile returns the path of the file that holds the login: that of --context, or else ~/.assay/context.json.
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

// Stored returns the stored login and its parsed join string. Both are nil if the user has not logged in.
func (t Target) Stored() (*login.Login, *client.Join, error) {
	path, err := t.ContextFile()
	if err != nil {
		return nil, nil, nil //nolint:nilerr // without a home directory there is no login
	}
	return login.Read(path)
}
