package compat

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

const module = "github.com/assay/assay/"

type listed struct {
	ImportPath, Dir        string
	GoFiles, Imports, Deps []string
}

// list returns the module's packages, and all that they import.
func list(t *testing.T) map[string]listed {
	const fields = "-json=ImportPath,Dir,GoFiles,Imports,Deps"
	out, err := exec.Command("go", "list", "-deps", "-e", "-tags=cuda", fields, module+"...").Output()
	jobtest.Check(t, err)
	packages := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		jobtest.Check(t, decoder.Decode(&p))
		packages[p.ImportPath] = p
	}
	return packages
}

func within(path string, trees ...string) bool {
	path = strings.TrimPrefix(path, module) + "/"
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(path, tree+"/") })
}

// An importRule forbids the packages in some folders to import those in others, even indirectly. Every field except
// says is a list of folders.
type importRule struct{ says, these, except, shun string }

var importRules = []importRule{
	{
		says:  "the engine knows nothing of gRPC, Raft or money",
		these: "internal/engine", shun: "google.golang.org/grpc github.com/hashicorp/raft proto ledger internal/money",
	},
	{
		says:  "the ledger knows nothing of training",
		these: "ledger", shun: "internal/engine coordinator worker verifier proto",
	},
	{
		says:  "peers never import the coordinator",
		these: "worker verifier internal/node", shun: "coordinator",
	},
	{
		says:  "the coordinator never imports a peer",
		these: "coordinator", shun: "worker verifier internal/node/peer",
	},
	{
		says:  "only assay-cuda links CUDA",
		these: "cmd coordinator deploy internal ledger verifier worker", except: "cmd/assay-cuda",
		shun: "cuda gorgonia.org/cu",
	},
	{
		says:  "only the programs import the command line",
		these: "coordinator cuda deploy internal ledger verifier worker", except: "internal/cli", shun: "internal/cli",
	},
	{
		says:  "the programs hold nothing that is for tests",
		these: "cmd", shun: "internal/testkit coordinator/internal/sim",
	},
	{
		says:  "a job's machine knows of no socket, tensor or process",
		these: "coordinator/internal/jobrun",
		shun: "github.com/hashicorp/raft coordinator/internal/fleet coordinator/internal/tensors " +
			"coordinator/internal/referee",
	},
	{
		says:  "the state machine imports no Raft, reader, client or kernel",
		these: "coordinator/internal/state",
		shun:  "github.com/hashicorp/raft internal/data internal/wire/client internal/engine/kernel",
	},
}

func TestImportRules(t *testing.T) {
	packages := list(t)
	for _, rule := range importRules {
		these, except, shun := strings.Fields(rule.these), strings.Fields(rule.except), strings.Fields(rule.shun)
		checked := 0
		for path, p := range packages {
			if !strings.HasPrefix(path, module) || !within(path, these...) || within(path, except...) {
				continue
			}
			checked++
			i := slices.IndexFunc(p.Deps, func(dep string) bool { return within(dep, shun...) })
			if i >= 0 {
				t.Errorf("%s, but %s imports %s", rule.says, path, p.Deps[i])
			}
		}
		if checked == 0 {
			t.Errorf("no package falls under the rule that %s", rule.says)
		}
	}
}

// layers are the folders of internal, from the lowest. A package imports only from its own layer and lower ones.
var layers = strings.Fields("sys engine money data wire job node ops cli testkit")

func layerOf(path string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return within(path, "internal/"+layer) })
}

func TestInternalPackagesImportOnlyLowerLayers(t *testing.T) {
	for path, p := range list(t) {
		if !strings.HasPrefix(path, module+"internal/") {
			continue
		}
		if layerOf(path) < 0 {
			t.Errorf("%s is in none of the layers %v", path, layers)
		}
		for _, imported := range p.Imports {
			if !strings.HasPrefix(imported, module) {
				continue
			}
			isRole := within(imported, "coordinator", "worker", "verifier", "deploy")
			if layerOf(imported) > layerOf(path) || isRole && !within(path, "internal/cli") {
				t.Errorf("%s imports %s, which is in a higher layer", path, imported)
			}
		}
	}
}

// The model must be a function of the job, so the engine gets all that it reads from its caller.
func TestTheEngineTouchesNoSocketDiskOrClock(t *testing.T) {
	forbidden := strings.Fields("net os io/fs io/ioutil path/filepath syscall time math/rand crypto/rand")
	checked := 0
	for path, p := range list(t) {
		if !strings.HasPrefix(path, module+"internal/engine/") {
			continue
		}
		checked++
		for _, imported := range p.Imports {
			ours := strings.HasPrefix(imported, module)
			switch {
			case within(path, "internal/engine/graph/conformance") && within(imported, "math/rand"):
			case within(path, "internal/engine/kernel") && imported == "os" && usesOnlyGetenv(t, p):
			case ours && !within(imported, "internal/engine"), !ours && within(imported, forbidden...):
				t.Errorf("%s imports %s", path, imported)
			}
		}
	}
	if checked == 0 {
		t.Error("the engine has no package")
	}
}

// usesOnlyGetenv reports whether Getenv is the only name that a package uses from package os. The engine may read
// ASSAY_KERNELS, since that variable chooses among kernels that give the same bits.
func usesOnlyGetenv(t *testing.T, p listed) bool {
	for _, name := range p.GoFiles {
		source, err := os.ReadFile(filepath.Join(p.Dir, name))
		jobtest.Check(t, err)
		for _, use := range regexp.MustCompile(`\bos\.\w+`).FindAll(source, -1) {
			if string(use) != "os.Getenv" {
				return false
			}
		}
	}
	return true
}
