package compat

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

const module = "github.com/assay/assay/"

type listed struct {
	ImportPath, Name, Export string
	GoFiles, Deps            []string
}

// list returns the module's packages, and all that they import.
func list(t *testing.T, flags ...string) map[string]listed {
	out, err := exec.Command("go", slices.Concat([]string{"list", "-deps", "-json=ImportPath,Name,Export,GoFiles,Deps"}, flags, []string{module + "..."})...).Output()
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
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(strings.TrimPrefix(path, module)+"/", tree+"/") })
}

// The rules hold through other packages too.
func TestImportsRunDownward(t *testing.T) {
	numbers := strings.Fields("internal/engine/training internal/engine/aggregate internal/engine/codec internal/engine/model internal/engine/onnx internal/engine/graph internal/engine/kernel internal/engine/dataset internal/engine/blob internal/engine/random")
	roles := strings.Fields("coordinator worker verifier")
	packages := list(t, "-e", "-tags=cuda", "-export=false")
	for _, rule := range []struct {
		says                string
		these, except, shun []string
	}{
		{"training knows nothing of gRPC, Raft or money", numbers, []string{"internal/engine/graph/conformance"},
			append(strings.Fields("google.golang.org/grpc github.com/hashicorp/raft proto ledger internal/money/xmr internal/money/monero"), roles...)},
		{"the ledger knows nothing of training", []string{"ledger"}, nil, slices.Concat(numbers[:6], roles, []string{"proto"})},
		{"peers never import the coordinator", strings.Fields("worker verifier internal/node/peer internal/node/relay"), nil, []string{"coordinator"}},
		{"the coordinator never imports a peer", []string{"coordinator"}, nil, strings.Fields("worker verifier internal/node/peer")},
		{"only assay-cuda links CUDA", strings.Fields("cmd coordinator deploy internal ledger verifier worker"), []string{"cmd/assay-cuda"}, []string{"cuda", "gorgonia.org/cu"}},
		{"only the programs import the command line", strings.Fields("coordinator cuda deploy internal ledger verifier worker"), nil, []string{"internal/cli"}},
		{"the programs hold nothing that is for tests", []string{"cmd"}, nil, strings.Fields("internal/testkit/jobtest internal/testkit/shaper internal/testkit/fakecuda")},
		{"the state machine knows nothing of Raft", []string{"coordinator/internal/state"}, nil, []string{"github.com/hashicorp/raft"}},
	} {
		checked := 0
		for path, p := range packages {
			if !strings.HasPrefix(path, module) || !within(path, rule.these...) || within(path, rule.except...) {
				continue
			}
			checked++
			if i := slices.IndexFunc(p.Deps, func(dep string) bool { return within(dep, rule.shun...) }); i >= 0 {
				t.Errorf("%s, but %s imports %s", rule.says, path, p.Deps[i])
			}
		}
		if checked == 0 {
			t.Errorf("no package falls under the rule that %s", rule.says)
		}
	}
}
