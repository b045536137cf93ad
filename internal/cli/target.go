package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// A target is the cluster that a command is pointed at, by its flags.
type target struct {
	coordinators         []string
	join, token, context string
	// tokenIsStray says that the token comes from a variable or a file, and the join string from somewhere else.
	tokenIsStray bool
}

// noteStrayToken must be called once the settings are layered. It takes the names of the flags that were typed.
func (t *target) noteStrayToken(typed []string) {
	switch {
	case t.token == "" || slices.Contains(typed, "token"):
	case t.join == "":
		t.tokenIsStray = true
	case t.token == os.Getenv("ASSAY_TOKEN"):
		t.tokenIsStray = t.join != os.Getenv("ASSAY_JOIN")
	default: // the token is from a file
		t.tokenIsStray = slices.Contains(typed, "join") || t.join == os.Getenv("ASSAY_JOIN")
	}
}

// withCoordinators gives a command, and those under it, the flags that name a cluster.
func (a *app) withCoordinators(cmd *cobra.Command) *cobra.Command {
	f := cmd.PersistentFlags()
	f.StringSliceVar(&a.target.coordinators, "coordinator", nil, "one or more coordinators, as `HOST:PORT`,... (default those of the last login or join, or "+client.DefaultAddr+")")
	f.StringVar(&a.target.join, "join", "", "the join `string` of a cluster with TLS")
	return cmd
}

// withAccount is withCoordinators for commands that act for an account.
func (a *app) withAccount(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().StringVar(&a.target.token, "token", "", "an account's `token`, in place of the login's; ASSAY_TOKEN keeps it out of sight")
	cmd.PersistentFlags().StringVar(&a.target.context, "context", "", "the `file` that holds the login (default ~/.assay/context.json)")
	return a.withCoordinators(cmd)
}

// resolve returns the cluster's join string, or nil for plaintext, and the token to show it. The
// login's token goes only to the login's cluster.
func (t target) resolve() (join *client.Join, token string, err error) {
	if t.join != "" {
		given, err := client.ParseJoin(t.join)
		if err != nil {
			return nil, "", fmt.Errorf("--join: %w", err)
		}
		join = &given
	}
	l, known, err := t.stored()
	if err != nil && join != nil && t.token != "" {
		err = nil // the flags say it all
	}
	// Any other address on loopback is taken for a cluster without TLS, such as assay dev's.
	local := func(addr string) bool { return client.OnLoopback(addr) && !slices.Contains(known.Addrs, addr) }
	if l != nil && join == nil && !slices.ContainsFunc(t.coordinators, local) {
		join = known
	}
	if l != nil && join != nil && join.Authority == known.Authority {
		token = l.Token
	} else if l != nil && join != nil {
		token = t.keptToken(join.Authority)
	}
	return join, cmp.Or(t.token, token), err
}

// secured reports whether the command is pointed at a cluster with TLS.
func (a *app) secured() bool {
	join, _, _ := a.target.resolve()
	return join != nil
}

// describe returns the addresses at which a command looks for its cluster.
func (t target) describe() string {
	join, _, _ := t.resolve() // connecting has checked it
	return strings.Join(t.addrs(join), ", ")
}

func (t target) addrs(join *client.Join) []string {
	switch {
	case len(t.coordinators) > 0:
		return t.coordinators
	case join != nil:
		return join.Addrs
	}
	return []string{client.DefaultAddr}
}

func (t target) connect(ctx context.Context) (*client.Cluster, error) {
	join, token, err := t.resolve()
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
	if join != nil && t.token != "" {
		if err := t.checkToken(ctx, addrs, join.Authority, credentials.Token); err != nil {
			cluster.Close()
			return nil, err
		}
	}
	return cluster, nil
}

// checkToken fails unless the cluster proves that the token is one of its own. It does not show the token.
func (t target) checkToken(ctx context.Context, addrs []string, authority pki.Fingerprint, token secret.Secret) error {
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
