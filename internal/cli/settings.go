package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/yamlfile"
)

// A setting is a value for a flag, and where it came from.
type setting struct{ value, origin string }

// layerSettings gives each flag that the command line left unset its value from the
// environment, or else from the --config file.
func layerSettings(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	fill := func(find func(name string) (setting, bool)) {
		flags.VisitAll(func(f *pflag.Flag) {
			if s, found := find(f.Name); found && !f.Changed && err == nil {
				if setErr := flags.Set(f.Name, s.value); setErr != nil {
					err = fmt.Errorf("%s: %w", s.origin, setErr)
				}
			}
		})
	}
	fill(func(name string) (setting, bool) {
		variable := "ASSAY_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
		return setting{os.Getenv(variable), variable}, os.Getenv(variable) != ""
	})
	if path := flags.Lookup("config").Value.String(); path != "" && err == nil {
		var file map[string]setting
		file, err = readSettings(path, flagNames(cmd.Root()))
		fill(func(name string) (setting, bool) { s, found := file[name]; return s, found })
	}
	flags.VisitAll(func(f *pflag.Flag) { // as from an unset variable of the shell
		if _, required := f.Annotations[cobra.BashCompOneRequiredFlag]; required && f.Changed && f.Value.String() == "" && err == nil {
			err = fmt.Errorf("--%s is empty", f.Name)
		}
	})
	return err
}

// flagNames lists the flags of all commands, since one file may serve several.
func flagNames(cmd *cobra.Command) (names []string) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	for _, sub := range cmd.Commands() {
		names = append(names, flagNames(sub)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func readSettings(path string, known []string) (map[string]setting, error) {
	root, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	settings := map[string]setting{}
	for key, value := range yamlfile.Entries(root) {
		name, origin := strings.ReplaceAll(key.Value, "_", "-"), fmt.Sprintf("%s:%d", path, key.Line)
		if _, twice := settings[name]; twice {
			return nil, fmt.Errorf("%s: %s is given twice; keep one", origin, key.Value)
		} else if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s: %s: unknown key; %s", origin, key.Value, yamlfile.Suggest(name, known))
		}
		text := flagText(value)
		// So a coordinator's folder works wherever it is put.
		if (slices.Contains([]string{"data-dir", "credentials", "dashboard-cert", "dashboard-key"}, name) || strings.HasSuffix(name, "-login")) && text != "" && !filepath.IsAbs(text) {
			text = filepath.Join(filepath.Dir(path), text)
		}
		settings[name] = setting{text, origin}
	}
	return settings, nil
}

// flagText spells a YAML value as a flag takes it: a,b for a list, and a=1,b=2 for a
// mapping.
func flagText(node *yaml.Node) string {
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
