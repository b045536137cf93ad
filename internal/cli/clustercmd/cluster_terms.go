package clustercmd

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A retention is the value of the flag for how long a job's results are kept. It is an app.Span that also accepts
// "forever", which it holds as zero.
type retention app.Span

func (r *retention) Set(text string) error {
	if text == "forever" {
		*r = 0
		return nil
	}
	return (*app.Span)(r).Set(text)
}

func (r *retention) String() string {
	if *r == 0 {
		return "forever"
	}
	return (*app.Span)(r).String()
}

func (*retention) Type() string { return "time" }

// termFlags is a set of flags with one flag for each of a cluster's terms, which are its prices and limits.
type termFlags struct {
	*pflag.FlagSet
	// terms holds the values of the flags, except for the durations.
	terms *assayv1.Terms
	// fields maps the name of each flag to the name of its field in terms.
	fields map[string]protoreflect.Name
	// durations holds the values of the flags that are lengths of time, by the names of their fields.
	durations map[protoreflect.Name]*time.Duration
}

// newTermFlags returns a flag for every term, each with its value in t as its initial value. t may be nil.
func newTermFlags(t *assayv1.Terms) termFlags {
	all := &assayv1.Terms{
		Price: new(t.GetPrice()), FeeBasisPoints: new(t.GetFeeBasisPoints()), InviteOnly: new(t.GetInviteOnly()),
		Difficulty: new(t.GetDifficulty()), SubnetWorkers: new(t.GetSubnetWorkers()),
		AccountJobs:       new(t.GetAccountJobs()),
		AccountStorageMib: new(t.GetAccountStorageMib()), MaxHealWindow: new(t.GetMaxHealWindow()),
		Confirmations: new(t.GetConfirmations()), MinPayout: new(t.GetMinPayout()), DailyCap: new(t.GetDailyCap()),
		MinStake: new(t.GetMinStake()),
	}
	f := termFlags{
		FlagSet: pflag.NewFlagSet("terms", pflag.ContinueOnError), terms: all,
		fields: map[string]protoreflect.Name{}, durations: map[protoreflect.Name]*time.Duration{},
	}
	f.SortFlags = false
	flag := func(name string, field protoreflect.Name) string {
		f.fields[name] = field
		return name
	}
	duration := func(field protoreflect.Name, d *durationpb.Duration) *time.Duration {
		f.durations[field] = new(d.AsDuration())
		return f.durations[field]
	}
	f.Var((*app.Amount)(all.Price), flag("price", "price"), "what new jobs pay for 10^12 operations")
	f.Var((*app.Percent)(all.FeeBasisPoints), flag("fee", "fee_basis_points"), "the operator's fee, on top of that")
	f.Var((*app.Span)(duration("pause_limit", t.GetPauseLimit())), flag("pause-limit", "pause_limit"),
		"how long a job that has run out of money waits for a top-up")
	f.Var((*retention)(duration("retention", t.GetRetention())), flag("retention", "retention"),
		"how long a job's results are kept after its end, or forever")
	f.BoolVar(all.InviteOnly, flag("invite-only", "invite_only"), t.GetInviteOnly(),
		"admit workers only by invitation; --invite-only=false undoes that")
	f.Uint64Var(all.Difficulty, flag("difficulty", "difficulty"), t.GetDifficulty(),
		"the `hashes` that a worker's proof of work takes on average")
	f.Uint32Var(all.SubnetWorkers, flag("subnet-workers", "subnet_workers"), t.GetSubnetWorkers(),
		"how many uninvited workers one subnet may have connected")
	f.Uint32Var(all.AccountJobs, flag("account-jobs", "account_jobs"), t.GetAccountJobs(),
		"how many unfinished jobs an account may have")
	f.Uint32Var(all.AccountStorageMib, flag("account-storage", "account_storage_mib"), t.GetAccountStorageMib(),
		"`MiB` that an account may keep")
	f.Uint32Var(all.MaxHealWindow, flag("max-heal-window", "max_heal_window"), t.GetMaxHealWindow(),
		"the longest heal_window of an account's paid job, in `rounds`")
	f.Uint32Var(all.Confirmations, flag("confirmations", "confirmations"), t.GetConfirmations(),
		"the `blocks` that make a deposit or a payout final")
	f.Var((*app.Span)(duration("payout_interval", t.GetPayoutInterval())), flag("payout-interval", "payout_interval"),
		"the time between two rounds of payouts")
	f.Var((*app.Amount)(all.MinPayout), flag("min-payout", "min_payout"), "the least that is paid out")
	f.Var((*app.Amount)(all.DailyCap), flag("daily-cap", "daily_cap"), "the most that is paid out in 24 hours")
	f.Var((*app.Amount)(all.MinStake), flag("min-stake", "min_stake"), "what a worker must have staked to get tasks")
	f.Var((*app.Span)(duration("unbonding_time", t.GetUnbondingTime())), flag("unbonding-time", "unbonding_time"),
		"how long an unstaking takes at least")
	return f
}

// field returns the field of assayv1.Terms that the named flag sets, or nil if the flag is not a term.
func (f termFlags) field(flag string) protoreflect.FieldDescriptor {
	return f.terms.ProtoReflect().Descriptor().Fields().ByName(f.fields[flag])
}

// only returns a message that has just the terms which the named flags set. It ignores the names of other flags.
func (f termFlags) only(flags []string) *assayv1.Terms {
	chosen := new(assayv1.Terms)
	for _, flag := range flags {
		field := f.field(flag)
		if field == nil {
			continue
		}
		value := f.terms.ProtoReflect().Get(field)
		if d := f.durations[field.Name()]; d != nil {
			value = protoreflect.ValueOfMessage(durationpb.New(*d).ProtoReflect())
		}
		chosen.ProtoReflect().Set(field, value)
	}
	return chosen
}

// termsText returns the flag names of the terms that are set in t, and the value of each as its flag would print it.
func termsText(t *assayv1.Terms) (names []string, values map[string]string) {
	f, values := newTermFlags(t), map[string]string{}
	f.VisitAll(func(flag *pflag.Flag) {
		if t.ProtoReflect().Has(f.field(flag.Name)) {
			names, values[flag.Name] = append(names, flag.Name), flag.Value.String()
		}
	})
	return names, values
}

// termsCommand returns the command assay cluster terms, which applies the flags that were typed and then shows all
// terms.
func (a *commands) termsCommand() *cobra.Command {
	flags := newTermFlags(nil)
	run := func(ctx context.Context, cluster *client.Cluster, _ []string) error {
		// A variable or a file that was meant for a coordinator must not change the terms, so only typed flags count.
		change := flags.only(a.Typed)
		if names, _ := termsText(change); len(names) > 0 {
			request := &assayv1.SetTermsRequest{Terms: change, RequestId: rand.Text()}
			_, err := client.Call(ctx, cluster, assayv1.NewTermsServiceClient, assayv1.TermsServiceClient.SetTerms,
				request)
			if err != nil {
				return err
			}
		}
		reply, err := client.Call(ctx, cluster, assayv1.NewTermsServiceClient, assayv1.TermsServiceClient.GetTerms,
			new(assayv1.GetTermsRequest))
		if err != nil {
			return err
		}
		return a.reportTerms(reply)
	}
	cmd := a.ClientCommand("terms", "Show the cluster's prices and limits, or as an admin change those that flags name",
		run)
	flags.VisitAll(func(flag *pflag.Flag) { flag.DefValue = "" }) // a term that is not named stays as it is
	cmd.Flags().AddFlagSet(flags.FlagSet)
	return cmd
}

// reportTerms prints a cluster's terms, and the coordinators' flags that those terms overrule.
func (a *commands) reportTerms(reply *assayv1.GetTermsResponse) error {
	names, values := termsText(reply.GetTerms())
	overruled := map[string]map[string]string{}
	for id, flags := range reply.GetOverruledFlags() {
		_, overruled[id] = termsText(flags)
	}
	return a.Report(map[string]any{"terms": values, "overruled_flags": overruled}, func(t *app.Table) {
		for _, name := range names {
			t.Row("%s\t%s", name, values[name])
		}
		if len(overruled) > 0 {
			t.Row("\nThese flags of coordinators differ from the terms, and have no effect:")
		}
		for _, id := range slices.Sorted(maps.Keys(overruled)) {
			for _, name := range slices.Sorted(maps.Keys(overruled[id])) {
				t.Row("%s\t--%s %s", id, name, overruled[id][name])
			}
		}
	})
}
