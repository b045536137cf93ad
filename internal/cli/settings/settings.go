// Package settings fills a command's flags from ASSAY_ variables and --config files.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// variablePrefix starts the name of every environment variable that can set a flag.
const variablePrefix = "ASSAY_"

// A setting is a value for a flag that an environment variable or a --config file gives.
type setting struct {
	value  string
	origin string // the name of the variable, or FILE:LINE
}

// Layer gives each setting that the command line left unset its value from an environment variable, or else from the
// last --config file that has one. If it has set any flag, it prints the settings in force on standard error.
func Layer(a *app.App, cmd *cobra.Command) error {
	names := namesOfFlags(cmd.Root())
	given, err := settingsInFiles(cmd, names)
	if err != nil {
		return err
	}
	maps.Copy(given, settingsInEnvironment(names))
	if err := refuseNearMisses(cmd, given, names); err != nil {
		return err
	}
	var inForce []string
	layered := false
	for _, f := range flagsOf(cmd) {
		s, found := given[f.Name]
		switch {
		case isTyped(f):
			s.origin = "command line"
		case !found:
			continue
		case !isSetting(cmd, f):
			if err := passOver(a, cmd, f, s, names); err != nil {
				return err
			}
			continue
		default:
			if err := cmd.Flags().Set(f.Name, s.value); err != nil {
				return fmt.Errorf("%s: %w", s.origin, err)
			}
			layered = true
		}
		if isSetting(cmd, f) && f.Name != "config" && f.Name != "json" {
			inForce = append(inForce, fmt.Sprintf("--%s=%s (%s)", f.Name, shownValue(f), s.origin))
		}
	}
	if layered && len(inForce) > 0 {
		showSettings(a, strings.Join(inForce, ", "))
	}
	return refuseEmpty(cmd)
}

// flagsOf lists the flags of a command, including those that it inherits.
func flagsOf(cmd *cobra.Command) (flags []*pflag.Flag) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) { flags = append(flags, f) })
	return flags
}

// dualPurpose is implemented by the value of a flag that has two meanings, of which only one is a setting. The
// --context of assay dataset add is such a flag.
type dualPurpose interface{ SettingGiven() bool }

// isTyped reports whether the command line gave a flag its value as a setting.
func isTyped(f *pflag.Flag) bool {
	if both, isBoth := f.Value.(dualPurpose); isBoth {
		return both.SettingGiven()
	}
	return f.Changed
}

// refuseEmpty returns an error if a required flag was given an empty value, as happens when a script passes an unset
// shell variable.
func refuseEmpty(cmd *cobra.Command) error {
	for _, f := range flagsOf(cmd) {
		_, isRequired := f.Annotations[cobra.BashCompOneRequiredFlag]
		if isRequired && f.Changed && f.Value.String() == "" {
			return fmt.Errorf("--%s is empty", f.Name)
		}
	}
	return nil
}

// passOver handles an environment variable that is named after a flag which may come only from the command line. Most
// commands print a note and ignore the variable. A command that acts for an account fails, since ignoring the variable
// could make a token that never expires, or move the wrong money.
func passOver(a *app.App, cmd *cobra.Command, f *pflag.Flag, s setting, names flagNames) error {
	if slices.Contains(names.settings, f.Name) { // the variable is a setting of another command
		return nil
	}
	if cmd.Flags().Lookup("token") != nil {
		return fmt.Errorf("%s is set, and --%s comes only from the command line; give it there, or unset the variable",
			s.origin, f.Name)
	}
	a.Progress.Note("%s is not used, since --%s comes only from the command line", s.origin, f.Name)
	return nil
}

// shownValue returns a flag's value as it may be printed: with its secrets hidden, and cut short if it is long.
func shownValue(f *pflag.Flag) string {
	const mostBytes = 120
	text := f.Value.String()
	if list, isList := f.Value.(pflag.SliceValue); isList {
		text = strings.Join(list.GetSlice(), ",")
	}
	if f.Name == "token" || f.Name == "join" { // a mistyped one would get past Redact
		return "HIDDEN"
	}
	if u, err := url.Parse(text); err == nil && u.User != nil {
		u.User = url.User("HIDDEN")
		text = u.String()
	}
	text = secret.Redact(text)
	if len(text) > mostBytes {
		return strings.ToValidUTF8(text[:mostBytes], "") + "..."
	}
	return text
}

// showSettings prints the list of settings in force on standard error. Under --log-format json it prints the list as a
// log record.
func showSettings(a *app.App, list string) {
	if a.Progress.Emit(app.Event{Kind: "settings", Text: list}) {
		return
	}
	if a.LogFormat != "json" {
		a.Progress.Note("settings: %s", list)
		return
	}
	log, err := a.Logger()
	if err == nil { // otherwise the command reports the error
		log.Info("settings", "in_force", list)
	}
}

// variableOf returns the environment variable that sets a flag, such as ASSAY_DATA_DIR for data-dir.
func variableOf(name string) string {
	return variablePrefix + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}

// settingsInEnvironment returns every ASSAY_ variable that is not empty, keyed by the name of its flag. A variable that
// matches no flag is keyed by the name that such a flag would have, so that misspellings can be found.
func settingsInEnvironment(names flagNames) map[string]setting {
	settings := map[string]setting{}
	for _, entry := range os.Environ() {
		variable, value, _ := strings.Cut(entry, "=")
		rest, isOurs := strings.CutPrefix(strings.ToUpper(variable), variablePrefix)
		if !isOurs || value == "" || os.Getenv(variablePrefix+rest) != value { // only Windows ignores case here
			continue
		}
		name := strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
		i := slices.IndexFunc(names.all, func(known string) bool { return variableOf(known) == variablePrefix+rest })
		if i >= 0 {
			name = names.all[i]
		}
		settings[name] = setting{value, variable}
	}
	return settings
}

// settingsInFiles reads the --config files, or else the file that ASSAY_CONFIG names, and returns their settings keyed
// by flag name. A later file overrides an earlier one.
func settingsInFiles(cmd *cobra.Command, names flagNames) (map[string]setting, error) {
	paths, err := cmd.Flags().GetStringArray("config")
	if err != nil {
		return nil, err
	}
	if !cmd.Flags().Changed("config") {
		paths = []string{os.Getenv(variableOf("config"))}
	}
	settings := map[string]setting{}
	for _, path := range paths {
		if path == "" {
			continue
		}
		file, err := readSettings(path, names)
		if err != nil {
			return nil, err
		}
		maps.Copy(settings, file)
	}
	return settings, nil
}

// readSettings reads one --config file. It accepts the settings of every command, since one file may serve several
// commands.
func readSettings(path string, names flagNames) (map[string]setting, error) {
	const notInFiles = "comes only from the command line; remove it here"
	root, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	dashed := func(key string) string { return strings.ReplaceAll(key, "_", "-") }
	entries, err := yamlfile.KnownEntries(root, names.settings, dashed)
	if bad, ok := errors.AsType[*yamlfile.KeyError](err); ok {
		if slices.Contains(names.all, bad.Name) && !slices.Contains(names.settings, bad.Name) {
			return nil, fmt.Errorf("%s:%d: --%s %s", path, bad.Line, bad.Name, notInFiles)
		}
		return nil, fmt.Errorf("%s:%d: %w", path, bad.Line, bad)
	}
	settings := map[string]setting{}
	for _, entry := range entries {
		name, origin := entry.Name, fmt.Sprintf("%s:%d", path, entry.Line)
		if name == "config" {
			return nil, fmt.Errorf("%s: --config %s", origin, notInFiles)
		}
		text := FlagText(entry.Value)
		// A path is relative to the file, so that a coordinator's folder works wherever it is copied to.
		if isPath(name) && text != "" && !filepath.IsAbs(text) {
			text = filepath.Join(filepath.Dir(path), text)
		}
		settings[name] = setting{text, origin}
	}
	return settings, nil
}

// isPath reports whether the named setting is a path that, in a --config file, is relative to that file's folder.
func isPath(name string) bool {
	return slices.Contains([]string{"data-dir", "credentials", "dashboard-cert", "dashboard-key"}, name) ||
		strings.HasSuffix(name, "-login")
}

// FlagText converts a YAML value to the text that a flag accepts: a,b for a list, and a=1,b=2 for a mapping.
func FlagText(node *yaml.Node) string {
	var parts []string
	switch node.Kind {
	case yaml.SequenceNode:
		for _, item := range node.Content {
			parts = append(parts, yamlfile.Follow(item).Value)
		}
	case yaml.MappingNode:
		for key, value := range yamlfile.Entries(node) {
			parts = append(parts, key.Value+"="+value.Value)
		}
	default:
		return node.Value
	}
	return strings.Join(parts, ",")
}
