package jobspec_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

func TestAPretrainedJobHasDefaultsOfItsOwnAndKeepsThem(t *testing.T) {
	j := modeltest.Load(t, modeltest.Job(modeltest.Folder(t, "llama"), ", lora: {}", modeltest.Chats(t, 100), ""))
	s, lora := j.Spec, j.Spec.GetModel().GetLora()
	projections := []string{"down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"}
	if lora.GetRank() != 16 || lora.GetAlpha() != 32 || !slices.Equal(lora.GetTargets(), projections) ||
		s.GetOptimizer().GetAdam().GetLr() != 0.001 || s.GetClipNorm() != 1 || s.GetSchedule().GetCosine() == nil ||
		s.GetSchedule().GetWarmup() != s.GetRounds()/10 || s.GetModel().GetPretrained().GetTemplateHash() == "" {
		t.Errorf("the resolved job is %v", s)
	}
	again, _, err := jobspec.Resolve(s, j.Data, j.Fetch)
	if err != nil || !proto.Equal(again, s) {
		t.Errorf("resolving again gives %v and %v", again, err)
	}
}

func TestTheDefaultLengthAndBatchFollowTheAmountOfData(t *testing.T) {
	folder := modeltest.Folder(t, "llama")
	for _, c := range []struct {
		rows                         int
		settings                     string
		epochs, examplesInEachUpdate float64
	}{
		{40, "", 10, 8}, {150, "", 5.3, 8}, {1200, "", 3, 16}, {3000, "", 3, 32},
		{3000, "epochs: 2", 2, 32}, {3000, "slots: 4", 3, 32}, {3000, "batch_size: 2", 3, 32},
	} {
		j := modeltest.Load(t, modeltest.Job(folder, ", lora: {}", modeltest.Chats(t, c.rows), "")+c.settings)
		share := float64(j.RowsPerRound()) / float64(j.Data.Train.Rows)
		epochs, examples := share*float64(j.Rounds), share*float64(j.Data.Train.Examples)
		isNear := func(got, want float64) bool { return got > 0.75*want && got < 1.25*want } // Rows hold several.
		if !isNear(epochs, c.epochs) || !isNear(examples, c.examplesInEachUpdate) {
			t.Errorf("%+v: %.1f epochs, with %.1f examples in each update", c, epochs, examples)
		}
	}
}

func TestAPretrainedJobThatCannotWorkIsRefusedByItsField(t *testing.T) {
	folder, data := modeltest.Folder(t, "llama"), modeltest.Chats(t, 8)
	for _, c := range []struct{ model, settings, says string }{
		{", lora: {rank: 0}", "", "model.lora.rank"},
		{", lora: {dropout: 1}", "", "model.lora.dropout"},
		{", lora: {targets: [query]}", "", "the model has down_proj, gate_proj"},
		{", lora: {}, freeze: [norm]", "", "freeze cannot stand beside lora"},
		{", freeze: [layers.9]", "", "names no tensor"},
		{", init: {job: j1}", "", "model.init"},
		{"", "loss: {cross_entropy: {label_smoothing: 0.1}}", "must be plain cross_entropy"},
		{"", "slots: 7", "set dataset.packing to false"},
	} {
		_, err := modeltest.Try(t, modeltest.Job(folder, c.model, data, "")+c.settings)
		if !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestTokensAreRefusedForAnyModelButTheirOwn(t *testing.T) {
	j := modeltest.Load(t, modeltest.Job(modeltest.Folder(t, "llama"), "", modeltest.Chats(t, 8), ""))
	spec := proto.CloneOf(j.Spec)
	for says, change := range map[string]func(*dataset.Tokenized){
		"another tokenizer":     func(made *dataset.Tokenized) { made.Tokenizer = made.Template },
		"another chat template": func(made *dataset.Tokenized) { made.Template = made.Tokenizer },
	} {
		data := *j.Data
		data.Tokenized = new(*j.Data.Tokenized)
		change(data.Tokenized)
		spec.GetDataset().Hash = new(data.Hash().String())
		if _, _, err := jobspec.Resolve(spec, &data, j.Fetch); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	spec.Dataset = j.Spec.GetDataset()
	spec.Model = jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}").Spec.GetModel()
	if _, _, err := jobspec.Resolve(spec, j.Data, j.Fetch); !strings.Contains(fmt.Sprint(err), "only a pretrained") {
		t.Errorf("a linear model on tokens gives %v", err)
	}
}

func TestResolvingOpensNoPathThatAJobNames(t *testing.T) {
	folder := modeltest.Folder(t, "llama")
	j := modeltest.Load(t, modeltest.Job(folder, ", lora: {}", modeltest.Chats(t, 8), ""))
	withBase, withAdapter := proto.CloneOf(j.Spec), proto.CloneOf(j.Spec)
	withBase.GetModel().GetPretrained().Source, withAdapter.GetModel().GetLora().Source = &folder, &folder
	_, _, baseErr := jobspec.Resolve(withBase, j.Data, j.Fetch)
	_, _, adapterErr := jobspec.Resolve(withAdapter, j.Data, j.Fetch)
	for field, err := range map[string]error{"model.pretrained.source": baseErr, "model.lora.source": adapterErr} {
		if refusal, isRefused := errors.AsType[*jobspec.Error](err); !isRefused || refusal.Field != field {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
