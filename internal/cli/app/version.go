package app

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/wire/protocol"
)

// version is the release number, which make dist sets through the linker. In other builds it is empty, and the module's
// version from Go's build information is shown.
var version string

// A Version is the output of assay version --json.
type Version struct {
	Version    string `json:"version"`
	Commit     string `json:"commit"`
	Modified   bool   `json:"modified"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
	Arithmetic int    `json:"arithmetic"`
	Protocol   int    `json:"protocol"`
}

// ThisVersion returns the versions of the running program.
func ThisVersion() Version {
	v := Version{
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
