package clusterfiles

import (
	"os"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestAnAddedCoordinatorKeepsTheFirstOnesSettingsAndComments(t *testing.T) {
	dir := t.TempDir()
	_, err := Init(InitConfig{Dir: dir, Hosts: []string{"a.example.org"}})
	jobtest.Check(t, err)
	b, err := AddSite(dir, "[::1]:7401", 0)
	jobtest.Check(t, err)
	text, err := os.ReadFile(b.Coordinators[1].SettingsFile)
	jobtest.Check(t, err)
	const want = `# The keys are the flags of assay coordinator. Paths are relative to this file.
id: coordinator-2
credentials: .
data_dir: data
listen: '[::1]:7401'
peers: {coordinator-1: 'a.example.org:7400', coordinator-2: '[::1]:7401'}
invite_only: false
joining: true
`
	if string(text) != want {
		t.Errorf("got:\n%s\nwant:\n%s", text, want)
	}
}
