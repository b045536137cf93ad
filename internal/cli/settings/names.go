package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay/assay/internal/sys/spelling"
)

// A flag is either a setting, which says how this machine is set up and may also come from a variable or a file, or it
// describes one act and comes only from the command line. A flag such as --expires means something else to each
// command, so a value that was left in the environment for one must not reach another.

// services lists the commands that keep running until they are stopped. All their flags are settings except --attack,
// which would cost a worker its stake if it were set by accident.
var services = []string{"assay coordinator", "assay worker", "assay verifier", "assay relay", "assay dev"}

// sharedSettings lists the flags that are settings in every command that has them. Flags that start with cuda are
// settings too.
var sharedSettings = strings.Fields(`config json csv log-level log-format out wait with-data with-checkpoints
	coordinator join token context data-dir dir credentials invite-only threads update-interval payout role
	inventory known-hosts ssh-config cluster dist timeout`)

// commandLineOnly is implemented by the value of a flag that is never a setting, whatever the flag's name.
type commandLineOnly interface{ CommandLineOnly() }

// isSetting reports whether a flag of a command may also be set by an environment variable or a --config file.
func isSetting(cmd *cobra.Command, f *pflag.Flag) bool {
	if _, isOption := f.Value.(commandLineOnly); isOption || f.Name == "help" || f.Name == "attack" {
		return false
	}
	return slices.Contains(services, cmd.CommandPath()) || slices.Contains(sharedSettings, f.Name) ||
		strings.HasPrefix(f.Name, "cuda")
}

// flagNames holds two sorted lists of flag names: those of all commands, and those that are a setting of at least one
// command.
type flagNames struct{ all, settings []string }

// namesOfFlags collects the names of the flags of root and of every command under it.
func namesOfFlags(root *cobra.Command) flagNames {
	var names flagNames
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			names.all = append(names.all, f.Name)
			if isSetting(cmd, f) {
				names.settings = append(names.settings, f.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
	slices.Sort(names.all)
	slices.Sort(names.settings)
	return flagNames{all: slices.Compact(names.all), settings: slices.Compact(names.settings)}
}

// refuseNearMisses returns an error if a variable or a key means nothing to this command, but is nearly the name of one
// of its unset settings. Otherwise a worker whose file says price instead of min_price would work for nothing.
func refuseNearMisses(cmd *cobra.Command, given map[string]setting, names flagNames) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if cmd.Flags().Lookup(name) != nil {
			continue
		}
		for _, f := range flagsOf(cmd) {
			_, isGiven := given[f.Name]
			if isGiven || f.Changed || !isSetting(cmd, f) || !isNearMiss(cmd, name, f.Name, names) {
				continue
			}
			origin := given[name].origin
			written, meant := strings.ReplaceAll(name, "-", "_"), strings.ReplaceAll(f.Name, "-", "_")
			if strings.EqualFold(origin, variableOf(name)) {
				written, meant = "it", variableOf(f.Name)
			}
			return fmt.Errorf("%s: %s is no setting of %s; did you mean %s? "+
				"If it is for another command, set %[4]s as well",
				origin, written, cmd.CommandPath(), meant)
		}
	}
	return nil
}

// isNearMiss reports whether name, which is no flag of the command, was probably meant as the given setting of that
// command.
func isNearMiss(cmd *cobra.Command, name, setting string, names flagNames) bool {
	const shortest = 5 // shorter names are near each other by chance
	distance := spelling.Distance(name, setting)
	if !slices.Contains(names.all, name) {
		mistyped := distance <= 1 && len(setting) >= shortest-1 || distance == 2 && len(setting) >= 2*shortest
		return mistyped || qualifies(name, setting)
	}
	// The name is another command's, and may well be meant for that one.
	switch {
	case cmd.CommandPath() == "assay dev":
		// Its --coordinators is a count, while the --coordinator of other commands is an address.
		return false
	case distance <= 1 && len(setting) >= shortest:
		return true
	case strings.HasSuffix(name, "payout"): // a worker's --payout is an address, and --min-payout is an amount
		return false
	}
	return slices.Contains(services, cmd.CommandPath()) && qualifies(name, setting)
}

// qualifies reports whether two flag names differ only by a first word that is easily left out, as price and min-price
// do.
func qualifies(a, b string) bool {
	words := []string{"min-", "max-", "data-"}
	return slices.ContainsFunc(words, func(word string) bool { return word+a == b || word+b == a })
}
