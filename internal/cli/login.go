package cli

import (
	"bufio"
	"cmp"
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

	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/identity/pki"
	"github.com/assay/assay/internal/identity/secret"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A login is what assay login stores.
type login struct {
	Format  int    `json:"format"`
	Join    string `json:"join"`
	Account string `json:"account"`
	Token   string `json:"token"`
}

const loginFormat = 1

// A target is the cluster that a command is pointed at, by its flags.
type target struct {
	coordinators         []string
	join, token, context string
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

// inHome returns a path within the user's own directory of Assay.
func inHome(name string) (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".assay", name), err
}

func (t target) contextFile() (string, error) {
	if t.context != "" {
		return t.context, nil
	}
	path, err := inHome("context.json")
	if err != nil {
		return "", usage.Errorf("give a --context file: %w", err)
	}
	return path, nil
}

// stored returns the login, or nil.
func (t target) stored() (*login, *client.Join, error) {
	path, err := t.contextFile()
	text, readErr := os.ReadFile(path)
	if err != nil || errors.Is(readErr, fs.ErrNotExist) {
		return nil, nil, nil
	}
	var l login
	if readErr != nil {
		return nil, nil, readErr
	} else if json.Unmarshal(text, &l) == nil && l.Format > loginFormat {
		return nil, nil, fmt.Errorf("%s is from a newer version of Assay", path)
	}
	join, err := client.ParseJoin(l.Join)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is damaged; assay logout removes it", path)
	}
	return &l, &join, nil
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
	}
	return join, cmp.Or(t.token, token), err
}

// secured reports whether the command is pointed at a cluster with TLS.
func (a *app) secured() bool {
	join, _, _ := a.target.resolve()
	return join != nil
}

func (t target) connect() (*client.Cluster, error) {
	join, token, err := t.resolve()
	if err != nil {
		return nil, usage.Wrap(err)
	}
	addrs, credentials := []string{client.DefaultAddr}, client.Credentials{}
	if join != nil {
		addrs, credentials.TLS = join.Addrs, pki.Client(join.Authority, nil)
	}
	if token != "" {
		if credentials.Token, err = secret.Parse(secret.Token, token); err != nil {
			return nil, usage.Errorf("the token: %w", err)
		}
	}
	if len(t.coordinators) > 0 {
		addrs = t.coordinators
	}
	cluster, err := client.New(addrs, credentials)
	if err != nil {
		return nil, usage.Errorf("--coordinator: %w", err)
	}
	return cluster, nil
}

func getAccount(ctx context.Context, cluster *client.Cluster) (*assayv1.GetAccountResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.GetAccount, &assayv1.GetAccountRequest{})
}

// logIn tries the token on the cluster, and stores the two. Beside them goes the certificate
// authority, for programs such as grpcurl.
func (t target) logIn(ctx context.Context) (account, path, caPath string, err error) {
	if path, err = t.contextFile(); err != nil {
		return "", "", "", err
	}
	cluster, err := t.connect()
	if err != nil {
		return "", "", "", err
	}
	defer cluster.Close()
	reply, err := getAccount(ctx, cluster)
	if err != nil {
		return "", "", "", err
	}
	join, err := client.ParseJoin(reply.GetJoin())
	if err != nil {
		return "", "", "", usage.Errorf("this cluster has no TLS, and needs no login; give --join to log in to another")
	}
	// The addresses that were given may be the only ones that lead there from here.
	given, _ := client.ParseJoin(t.join)
	join.Addrs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(join.Addrs, given.Addrs, t.coordinators))))
	account, caPath = reply.GetAccount().GetName(), strings.TrimSuffix(path, ".json")+"-ca.pem"
	text, err := json.MarshalIndent(login{loginFormat, join.String(), account, strings.TrimSpace(t.token)}, "", "  ")
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err == nil {
		err = errors.Join(disk.WriteFile(path, append(text, '\n'), 0o600), disk.WriteFile(caPath, []byte(reply.GetCaCertificate()), 0o644))
	}
	return account, path, caPath, err
}

func (a *app) loginCommand() *cobra.Command {
	return a.withAccount(a.command("login", "Store a cluster and a token, which is read from standard input", func(ctx context.Context, _ []string) (err error) {
		if join, _, err := a.target.resolve(); a.target.join == "" && (err != nil || join == nil) {
			return usage.Errorf("give the cluster's join string to --join; its operator has it")
		}
		if a.target.token == "" {
			if a.target.token, err = a.askToken(ctx); err != nil {
				return err
			}
		}
		account, path, caPath, err := a.target.logIn(ctx)
		if err != nil {
			return err
		}
		return a.report(map[string]string{"account": account, "context": path, "ca_file": caPath}, func(t *table) {
			t.row("Logged in as %s. The token is in %s, and the cluster's CA in %s.", account, path, caPath)
		})
	}))
}

func (a *app) askToken(ctx context.Context) (string, error) {
	read := func() string { line, _ := bufio.NewReader(os.Stdin).ReadString('\n'); return line }
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		if state, err := term.GetState(stdin); err == nil {
			defer func() { _ = term.Restore(stdin, state) }() // after an interrupt, nothing else would
		}
		_, _ = fmt.Fprint(a.stderr, "Token: ")
		defer a.progress.note("")
		read = func() string { line, _ := term.ReadPassword(stdin); return string(line) }
	}
	typed := make(chan string, 1)
	go func() { typed <- strings.TrimSpace(strings.TrimPrefix(read(), "\ufeff")) }() // the program ends soon after an interrupt
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case token := <-typed:
		if token == "" {
			return "", usage.Errorf("no token was given, on standard input or by --token")
		}
		return token, nil
	}
}

func (a *app) logoutCommand() *cobra.Command {
	return a.withAccount(a.command("logout", "Forget the stored login; its token stays good", func(context.Context, []string) error {
		path, err := a.target.contextFile()
		if err == nil {
			err = os.Remove(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return a.report(map[string]string{"context": path}, func(t *table) { t.row("Logged out.") })
	}))
}
