//go:build linux

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// quickGo stands in for the go command, and builds a program that does nothing.
const quickGo = `#!/bin/sh
[ "$1" = env ] && dirname "$0"
[ "$1" = build ] || exit 0
while [ "$1" != -o ]; do shift; done
case $2 in */) out=$2assay ;; *) out=$2 ;; esac
printf '#!/bin/sh\n# %s\n' "$BUILD" >"$out"
chmod +x "$out"
`

func TestANewReleaseKeepsTheEarlierOnes(t *testing.T) {
	tools, dist := t.TempDir(), t.TempDir()
	jobtest.Check(t, os.WriteFile(filepath.Join(tools, "go"), []byte(quickGo), 0o700))
	shell(t, "..", `export PATH="$1:$PATH" PYTHON="$3"
		BUILD=a deploy/dist.sh "$2" 1.0.0 darwin/arm64
		BUILD=b deploy/dist.sh "$2" 1.0.0 darwin/arm64
		BUILD=c deploy/dist.sh "$2" 1.1.0 darwin/arm64
		BUILD=c deploy/dist.sh "$2" 1.1.0 darwin/arm64`, tools, dist, jobtest.Python(t, "hatchling"))
	got := shell(t, dist, `for folder in . earlier/*; do echo "$folder"
		(cd "$folder"; sha256sum --check SHA256SUMS); done`)
	want := `. assay_1.1.0_darwin_arm64.tar.gz: OK assay-1.1.0-py3-none-macosx_12_0_arm64.whl: OK
		earlier/1.0.0 assay_1.0.0_darwin_arm64.tar.gz: OK assay-1.0.0-py3-none-macosx_12_0_arm64.whl: OK
		earlier/1.0.0_2 assay_1.0.0_darwin_arm64.tar.gz: OK assay-1.0.0-py3-none-macosx_12_0_arm64.whl: OK`
	if strings.Join(strings.Fields(got), " ") != strings.Join(strings.Fields(want), " ") {
		t.Errorf("the folder holds:\n%s", got)
	}
}
