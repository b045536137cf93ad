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

// services are the commands that keep running. All their flags are settings but --attack, which loses a stake.
var services = []string{"assay coordinator", "assay worker", "assay verifier", "assay relay", "assay dev"}

// sharedSettings are the flags that are settings in any command. Those that start with cuda are too.
var sharedSettings = strings.Fields(`config json csv log-level log-format out wait with-data with-checkpoints
	coordinator join token context data-dir dir credentials invite-only threads update-interval payout role
	inventory known-hosts cluster dist timeout`)

// A commandLineOnly is the value of a flag that is never a setting, whatever its name.
type commandLineOnly interface{ CommandLineOnly() }

func isSetting(cmd *cobra.Command, f *pflag.Flag) bool {
	if _, isOption := f.Value.(commandLineOnly); isOption || f.Name == "help" || f.Name == "attack" {
		return false
	}
	return slices.Contains(services, cmd.CommandPath()) || slices.Contains(sharedSettings, f.Name) ||
		strings.HasPrefix(f.Name, "cuda")
}

// flagNames lists the flags of all commands, and those that are a setting of some command.
type flagNames struct{ all, settings []string }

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
	return flagNames{slices.Compact(names.all), slices.Compact(names.settings)}
}

// refuseNearMisses refuses a value that this command would pass over, where its name is nearly that of a setting which
// has been left unset. A worker whose file says price for min_price would otherwise work for nothing.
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

// isNearMiss reports whether a name that the command does not have was probably meant as its setting.
func isNearMiss(cmd *cobra.Command, name, setting string, names flagNames) bool {
	const shortest = 5 // shorter names are near each other by chance
	distance := spelling.Distance(name, setting)
	if !slices.Contains(names.all, name) {
		mistyped := distance <= 1 && len(setting) >= shortest-1 || distance == 2 && len(setting) >= 2*shortest
		return mistyped || qualifies(name, setting)
	}
	// The name is another command's, and may well be meant for that one.
	switch {
	case cmd.CommandPath() == "assay dev": // its --coordinators is a count, and the others' --coordinator an address
		return false
	case distance <= 1 && len(setting) >= shortest:
		return true
	case strings.HasSuffix(name, "payout"): // a worker's is an address, and a coordinator's an amount
		return false
	}
	return slices.Contains(services, cmd.CommandPath()) && qualifies(name, setting)
}

// qualifies reports whether one name is the other with a word that is easily left out or added, as in min-price.
func qualifies(a, b string) bool {
	words := []string{"min-", "max-", "data-"}
	return slices.ContainsFunc(words, func(word string) bool { return word+a == b || word+b == a })
}
