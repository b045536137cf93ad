package clusterfiles

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestAPodMountsAllOfItsOwnFolderAndNoOther(t *testing.T) {
	b, err := Init(InitConfig{Dir: t.TempDir(), Hosts: []string{"a", "b", "c"}})
	jobtest.Check(t, err)
	manifest, err := os.ReadFile("../kubernetes/coordinators.yaml")
	jobtest.Check(t, err)
	var want []string
	for _, site := range b.Coordinators {
		files, err := os.ReadDir(site.Dir)
		jobtest.Check(t, err)
		for _, f := range files {
			want = append(want, fmt.Sprintf("{key: %s, path: %s/%[1]s}", f.Name(), site.ID))
		}
	}
	if got := regexp.MustCompile(`\{key: .*\}`).FindAllString(string(manifest), -1); !slices.Equal(got, want) {
		t.Errorf("the volume has %q, want %q", got, want)
	}
	mounts := regexp.MustCompile(`\{name: folders, mountPath.*`).FindAllString(string(manifest), -1)
	if len(mounts) != 1 || !strings.Contains(mounts[0], `subPathExpr: "$(POD)"`) {
		t.Errorf("the folders are mounted as %q", mounts)
	}
}
