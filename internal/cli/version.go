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

// version is set by make dist. Other builds have the one that Go gives them.
var version string

type versionJSON struct {
	Version    string `json:"version"`
	Commit     string `json:"commit"`
	Modified   bool   `json:"modified"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
	Arithmetic int    `json:"arithmetic"`
	Protocol   int    `json:"protocol"`
}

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

func versionCommand(a *app.App) *cobra.Command {
	return a.Command("version", "Show the version of this program, of its arithmetic and of its protocol", func(context.Context, []string) error {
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
