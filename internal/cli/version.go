package cli

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/wire/protocol"
)

// version is the release number, which make dist sets through the linker. In other builds it is empty, and the module's
// version from Go's build information is shown.
var version string

// versionJSON is the output of assay version --json.
type versionJSON struct {
	Version    string `json:"version"`
	Commit     string `json:"commit"`
	Modified   bool   `json:"modified"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
	Arithmetic int    `json:"arithmetic"`
	Protocol   int    `json:"protocol"`
}

// thisVersion returns the versions of the running program.
func thisVersion() versionJSON {
	v := versionJSON{
		Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Arithmetic: kernel.Version, Protocol: protocol.WorkVersion,
	}
	if info, found := debug.ReadBuildInfo(); found {
		v.Version = cmp.Or(version, info.Main.Version)
		for _, s := range info.Settings {
			switch s.Key {
			case "vcs.revision":
				v.Commit = s.Value
			case "vcs.modified":
				v.Modified = s.Value == "true"
			}
		}
	}
	v.Version = cmp.Or(v.Version, "(devel)")
	return v
}

// versionCommand returns the command assay version.
func versionCommand(a *app.App) *cobra.Command {
	const short = "Show the version of this program, of its arithmetic and of its protocol"
	return a.Command("version", short, func(context.Context, []string) error {
		v := thisVersion()
		return a.Report(v, func(t *app.Table) {
			t.Row("assay\t%s", v.Version) // assay deploy reads this line
			if v.Modified {
				t.Row("commit\t%s, with changes", v.Commit)
			} else if v.Commit != "" {
				t.Row("commit\t%s", v.Commit)
			}
			t.Row("built with\t%s for %s\narithmetic\t%d\nprotocol\t%d", v.Go, v.Platform, v.Arithmetic, v.Protocol)
		})
	})
}
