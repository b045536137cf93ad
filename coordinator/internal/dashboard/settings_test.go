package dashboard

import (
	"slices"
	"testing"

	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A new field of a type that the form cannot read would otherwise be noticed only by a user.
func TestEverySettingHasATypeThatTheFormReads(t *testing.T) {
	reply, err := settings(nil, nil)
	jobtest.Check(t, err)
	lists, types := reply.(map[string][]setting), map[string]string{}
	for _, s := range slices.Concat(lists["job"], lists["reading"]) {
		if s.Type == "" || types[s.Name] != "" {
			t.Errorf("%s has no type, or is listed twice", s.Name)
		}
		types[s.Name] = s.Type
	}
	for name, want := range map[string]string{
		"seed": "long", "optimizer": "choice", "local.optimizer.sgd.nesterov": "boolean", "model.lora": "section",
		"model.onnx.accept_folded": "boolean", "skip_unreadable": "boolean",
		"dataset.label": "", "dataset.source": "", "model.init.path": "", "optimizer.adam": "", "extends.job": "",
	} {
		if types[name] != want {
			t.Errorf("%s has the type %q, want %q", name, types[name], want)
		}
	}
	if got, want := len(lists["reading"]), len(readoption.Fields()); got != want {
		t.Errorf("%d options for reading are listed, want %d", got, want)
	}
}
