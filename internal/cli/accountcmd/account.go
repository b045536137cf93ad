package accountcmd

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// accountJSON is an account as --json prints it.
type accountJSON struct {
	Name       string `json:"name"`
	Admin      bool   `json:"admin"`
	CreateTime string `json:"create_time"`
}

// newAccountJSON converts an account from the API for printing.
func newAccountJSON(a *assayv1.Account) accountJSON {
	return accountJSON{Name: a.GetName(), Admin: a.GetAdmin(), CreateTime: app.TimeText(a.GetCreateTime())}
}

// kind returns "admin" for an admin's account, and "owner" for any other.
func (a accountJSON) kind() string {
	if a.Admin {
		return "admin"
	}
	return "owner"
}

// accountCommand returns the command assay account, with its subcommands.
func (a *commands) accountCommand() *cobra.Command {
	request := new(assayv1.CreateAccountRequest)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		request.Name, request.RequestId = args[0], rand.Text()
		return a.createAccount(ctx, cluster, request)
	}
	create := a.ClientCommand("create NAME", "Make an account, as an admin or with an invitation in --join", run)
	create.Flags().BoolVar(&request.Admin, "admin", false, "let it see and do everything")
	return a.WithAccount(app.Group("account", "Keep the accounts of those who own jobs", create,
		a.ClientCommand("show", "Show your account, and how much of its limits it uses", a.showAccount),
		a.ClientCommand("list", "List all accounts", a.listAccounts)))
}

// createAccount runs assay account create, and prints the new account's first token.
func (a *commands) createAccount(
	ctx context.Context, cluster *client.Cluster, request *assayv1.CreateAccountRequest,
) error {
	join, _, _ := a.Target.Resolve() // Connect has reported any error
	if join != nil {
		request.Invitation = join.Invitation.Reveal()
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateAccount,
		request)
	if err != nil {
		return err
	}
	// A user who has redeemed an invitation is logged in, unless that would replace a stored login.
	loggedIn := false
	if earlier, _, err := a.Target.Stored(); request.GetInvitation() != "" && earlier == nil && err == nil {
		a.Target.Token = reply.GetSecret()
		_, err = logIn(ctx, a.Target)
		if err != nil {
			a.Progress.Note("warning: cannot store the login: %v", err)
		}
		loggedIn = err == nil
	}
	result := struct {
		accountJSON
		TokenID  string `json:"token_id"`
		Token    string `json:"token"`
		LoggedIn bool   `json:"logged_in"`
	}{
		accountJSON: newAccountJSON(reply.GetAccount()),
		TokenID:     reply.GetToken().GetId(),
		Token:       reply.GetSecret(),
		LoggedIn:    loggedIn,
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("account\t%s", reply.GetAccount().GetName())
		t.Row("token\t%s", reply.GetSecret())
		t.Row("\nThe token is shown only this once.")
		if loggedIn {
			t.Row("You are logged in with it.")
		} else if join != nil {
			t.Row("Its owner logs in with: assay login --join %s", join)
		}
	})
}

// showAccount runs assay account show.
func (a *commands) showAccount(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := getAccount(ctx, cluster)
	if err != nil {
		return err
	}
	account := newAccountJSON(r.GetAccount())
	result := struct {
		accountJSON
		UnfinishedJobs    uint32 `json:"unfinished_jobs"`
		JobLimit          uint32 `json:"job_limit"`
		StoredBytes       uint64 `json:"stored_bytes"`
		StorageLimitBytes uint64 `json:"storage_limit_bytes"`
		Join              string `json:"join"`
	}{
		accountJSON:       account,
		UnfinishedJobs:    r.GetUnfinishedJobs(),
		JobLimit:          r.GetJobLimit(),
		StoredBytes:       r.GetStoredBytes(),
		StorageLimitBytes: r.GetStorageLimitBytes(),
		Join:              r.GetJoin(),
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("account\t%s (%s)", account.Name, account.kind())
		if account.Admin {
			t.Row("unfinished jobs\t%d", r.GetUnfinishedJobs())
		} else {
			t.Row("unfinished jobs\t%d of %d", r.GetUnfinishedJobs(), r.GetJobLimit())
			t.Row("storage\t%.1f of %d MiB", float64(r.GetStoredBytes())/(1<<20), r.GetStorageLimitBytes()>>20)
		}
		t.Row("cluster\t%s", cmp.Or(r.GetJoin(), "on loopback, without TLS or tokens"))
	})
}

// listAccounts runs assay account list.
func (a *commands) listAccounts(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.ListAccounts,
		&assayv1.ListAccountsRequest{})
	if err != nil {
		return err
	}
	accounts := app.Mapped(reply.GetAccounts(), newAccountJSON)
	return a.Report(map[string]any{"accounts": accounts}, func(t *app.Table) {
		t.Row("NAME\tKIND\tMADE")
		for _, account := range accounts {
			t.Row("%s\t%s\t%s", account.Name, account.kind(), account.CreateTime)
		}
	})
}
