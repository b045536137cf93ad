package cli

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type accountJSON struct {
	Name       string `json:"name"`
	Admin      bool   `json:"admin"`
	CreateTime string `json:"create_time"`
}

func newAccountJSON(a *assayv1.Account) accountJSON {
	return accountJSON{a.GetName(), a.GetAdmin(), timeText(a.GetCreateTime())}
}

func (a accountJSON) kind() string {
	if a.Admin {
		return "admin"
	}
	return "owner"
}

func (a *app) accountCommand() *cobra.Command {
	request := new(assayv1.CreateAccountRequest)
	create := a.clientCommand("create NAME", "Make an account, as an admin or with an invitation in --join", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		request.Name, request.RequestId = args[0], rand.Text()
		return a.createAccount(ctx, cluster, request)
	})
	create.Flags().BoolVar(&request.Admin, "admin", false, "let it see and do everything")
	return a.withAccount(group("account", "Keep the accounts of those who own jobs", create,
		a.clientCommand("show", "Show your account, and how much of its limits it uses", a.showAccount),
		a.clientCommand("list", "List all accounts", a.listAccounts)))
}

func (a *app) createAccount(ctx context.Context, cluster *client.Cluster, request *assayv1.CreateAccountRequest) error {
	join, _, _ := a.target.resolve() // connecting has checked it
	if join != nil {
		request.Invitation = join.Invitation.Reveal()
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateAccount, request)
	if err != nil {
		return err
	}
	// One who comes by an invitation is logged in, unless that would replace a login.
	loggedIn := false
	if earlier, _, err := a.target.stored(); request.GetInvitation() != "" && earlier == nil && err == nil {
		a.target.token = reply.GetSecret()
		if _, err = a.target.logIn(ctx); err != nil {
			a.progress.note("warning: cannot store the login: %v", err)
		}
		loggedIn = err == nil
	}
	return a.report(struct {
		accountJSON
		TokenID  string `json:"token_id"`
		Token    string `json:"token"`
		LoggedIn bool   `json:"logged_in"`
	}{newAccountJSON(reply.GetAccount()), reply.GetToken().GetId(), reply.GetSecret(), loggedIn}, func(t *table) {
		t.row("account\t%s", reply.GetAccount().GetName())
		t.row("token\t%s", reply.GetSecret())
		if t.row("\nThe token is shown only this once."); loggedIn {
			t.row("You are logged in with it.")
		} else if join != nil {
			t.row("Its owner logs in with: assay login --join %s", join)
		}
	})
}

func (a *app) showAccount(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := getAccount(ctx, cluster)
	if err != nil {
		return err
	}
	account := newAccountJSON(r.GetAccount())
	return a.report(struct {
		accountJSON
		UnfinishedJobs    uint32 `json:"unfinished_jobs"`
		JobLimit          uint32 `json:"job_limit"`
		StoredBytes       uint64 `json:"stored_bytes"`
		StorageLimitBytes uint64 `json:"storage_limit_bytes"`
		Join              string `json:"join"`
	}{account, r.GetUnfinishedJobs(), r.GetJobLimit(), r.GetStoredBytes(), r.GetStorageLimitBytes(), r.GetJoin()}, func(t *table) {
		if t.row("account\t%s (%s)", account.Name, account.kind()); account.Admin {
			t.row("unfinished jobs\t%d", r.GetUnfinishedJobs())
		} else {
			t.row("unfinished jobs\t%d of %d", r.GetUnfinishedJobs(), r.GetJobLimit())
			t.row("storage\t%.1f of %d MiB", float64(r.GetStoredBytes())/(1<<20), r.GetStorageLimitBytes()>>20)
		}
		t.row("cluster\t%s", cmp.Or(r.GetJoin(), "on loopback, without TLS or tokens"))
	})
}

func (a *app) listAccounts(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.ListAccounts, &assayv1.ListAccountsRequest{})
	if err != nil {
		return err
	}
	accounts := mapped(reply.GetAccounts(), newAccountJSON)
	return a.report(map[string]any{"accounts": accounts}, func(t *table) {
		t.row("NAME\tKIND\tMADE")
		for _, account := range accounts {
			t.row("%s\t%s\t%s", account.Name, account.kind(), account.CreateTime)
		}
	})
}
