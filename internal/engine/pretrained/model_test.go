package pretrained_test

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func build(t *testing.T, base *pretrained.Manifest, tuning pretrained.Tuning) *model.Model {
	t.Helper()
	m, err := pretrained.New(base, tuning)
	jobtest.Check(t, err)
	return model.FromPretrained(m, model.Card{})
}

// edited returns a manifest in which edit has renamed each tensor, or dropped it by returning "".
func edited(t *testing.T, m *pretrained.Manifest, edit func(name string) string) *pretrained.Manifest {
	var tensors []pretrained.Tensor
	for _, tensor := range m.Tensors {
		tensor.Name = edit(tensor.Name)
		if tensor.Name != "" {
			tensors = append(tensors, tensor)
		}
	}
	changed, err := pretrained.NewManifest([]byte(m.Config), tensors)
	jobtest.Check(t, err)
	return changed
}

func without(part string) func(string) string {
	return func(name string) string {
		if strings.Contains(name, part) {
			return ""
		}
		return name
	}
}

func TestOldAndBareNamesGiveTheSameModel(t *testing.T) {
	bare := strings.NewReplacer("bert.", "", "LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")
	m, base := seeded(t, pretrained.Small["bert"])
	var starts [2][]float32
	for i, m := range []*pretrained.Manifest{m, edited(t, m, bare.Replace)} {
		tuned := build(t, m, pretrained.Tuning{Classes: 3})
		for _, tensor := range m.Tensors {
			if !tuned.Pretrained.Config.Uses(tensor.Name) {
				t.Errorf("the model does not use %s", tensor.Name)
			}
		}
		if tuned.Pretrained.Config.Uses("cls.predictions.bias") || tuned.Pretrained.ReadsBase() {
			t.Error("the model uses the head of another task, or a frozen tensor")
		}
		var err error
		starts[i], err = tuned.Start(1, func(hash blob.Hash) ([]byte, error) {
			i := slices.IndexFunc(base.Tensors, func(data []byte) bool { return blob.Sum(data) == hash })
			return base.Tensors[i], nil
		})
		jobtest.Check(t, err)
	}
	if !slices.Equal(starts[0], starts[1]) {
		t.Error("the two checkpoints give different weights")
	}
}

func TestAPoolerThatTheCheckpointLacksIsTrainedWithTheHead(t *testing.T) {
	m, _ := seeded(t, pretrained.Small["bert"])
	tuning := pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 1, Alpha: 1}, Classes: 3}
	adapter := build(t, edited(t, m, without("pooler")), tuning).Pretrained.Adapter()
	if !slices.Equal(adapter.ModulesToSave, []string{"bert.pooler.dense", "classifier"}) ||
		len(adapter.TargetModules) != 12 {
		t.Errorf("the adapter is %+v", adapter)
	}
}

func TestATuningThatDoesNotFitIsRefused(t *testing.T) {
	llama, _ := seeded(t, pretrained.Small["llama"])
	bert, _ := seeded(t, pretrained.Small["bert"])
	wider := *llama
	wider.Config = with(llama.Config, `"intermediate_size": 48`)
	lora := func(l pretrained.LoRA) pretrained.Tuning { return pretrained.Tuning{LoRA: &l} }
	for _, c := range []struct {
		base   *pretrained.Manifest
		tuning pretrained.Tuning
		want   string
	}{
		{edited(t, llama, without("1.mlp.up")), pretrained.Tuning{}, `no tensor "model.layers.1.mlp.up_proj.weight"`},
		{&wider, pretrained.Tuning{}, "has the shape [40 32], and config.json calls for [48 32]"},
		{llama, pretrained.Tuning{Classes: 2}, "generates text"},
		{bert, pretrained.Tuning{Classes: 1}, "classes, not 1"},
		{llama, pretrained.Tuning{Freeze: []string{"layers.2"}}, "names no tensor"},
		{bert, pretrained.Tuning{Freeze: []string{"classifier"}, Classes: 2}, "cannot be frozen"},
		{llama, pretrained.Tuning{Freeze: []string{"norm"}, LoRA: &pretrained.LoRA{}}, "beside lora"},
		{llama, lora(pretrained.LoRA{Alpha: 1}), "rank is 0"},
		{llama, lora(pretrained.LoRA{Rank: 1, Alpha: math.NaN()}), "alpha is NaN"},
		{llama, lora(pretrained.LoRA{Rank: 1, Alpha: 1, Dropout: 1}), "dropout is 1"},
		{llama, lora(pretrained.LoRA{Rank: 1, Alpha: 1, Targets: []string{"proj"}}), "down_proj, gate_proj, k_proj"},
		{llama, lora(pretrained.LoRA{Rank: 1, Alpha: 1, Targets: []string{"lm_head"}}), `"lm_head" names no`},
	} {
		_, err := pretrained.New(c.base, c.tuning)
		refused(t, err, c.want)
	}
}

func TestAnAdapterStartsAsPEFTStartsItAndReadsNoChunk(t *testing.T) {
	base, _ := seeded(t, pretrained.Small["gpt2"])
	m := build(t, base, pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 1}})
	weights, err := m.Start(1, func(blob.Hash) ([]byte, error) { return nil, blob.ErrMissing })
	jobtest.Check(t, err)
	for i, part := range m.Split(weights) {
		bound := 0.0
		if strings.HasSuffix(m.Tensors[i].Name, "lora_A.weight") {
			bound = 1 / math.Sqrt(float64(m.Tensors[i].Shape[1]))
		}
		if most := largest(part); most > bound || most < 0.95*bound {
			t.Errorf("%s reaches %g, and its bound is %g", m.Tensors[i].Name, most, bound)
		}
	}
}

func TestFullTuningStartsFromEveryChunk(t *testing.T) {
	manifest, base := seeded(t, longEmbedding)
	weights, err := build(t, manifest, pretrained.Tuning{}).Start(1, manifest.Fetch(base))
	jobtest.Check(t, err)
	embedding := base.Tensors[0]
	if !slices.Equal(pretrained.Narrow(codec.BF16, weights[:len(embedding)/2]), embedding) {
		t.Error("the trained embedding does not start from the stored one")
	}
}

func noise(size int) []float32 {
	values := make([]float32, size)
	random.Stream{}.Uniform(values, 0.3)
	return values
}

func TestTrainingGoesOnFromAnAdapter(t *testing.T) {
	base, _ := seeded(t, pretrained.Small["qwen3"])
	adapted := func(rank int, targets ...string) *model.Model {
		return build(t, base, pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: rank, Alpha: 1, Targets: targets}})
	}
	m := adapted(2, "q_proj", "v_proj")
	want := noise(m.Size())
	file := m.Safetensors(want)
	jobtest.Check(t, m.StartFromAdapter(file))
	got, err := m.Start(1, nil)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("the model does not start from the adapter's values; the error is %v", err)
	}
	refused(t, adapted(2, "q_proj").StartFromAdapter(file), "v_proj.lora_A.weight\", which this model does not train")
	refused(t, adapted(2).StartFromAdapter(file), "has no")
	refused(t, adapted(3, "q_proj", "v_proj").StartFromAdapter(file), "has the shape")
}

func TestAMergedModelGivesTheAdaptersLogits(t *testing.T) {
	logits := func(m *model.Model, weights []float32, base *graph.Base) []float32 {
		text := predict.NewText(m.Pretrained, weights, base, jobtest.CPU(t))
		defer text.Close()
		logits, err := text.Logits([]int32{5, 9, 33, 2, 70})
		jobtest.Check(t, err)
		return logits
	}
	for _, family := range slices.Sorted(maps.Keys(pretrained.Small)) {
		manifest, base := seeded(t, pretrained.Small[family])
		classes := tuning(family, family, pretrained.Tuning{}, 1).Tuning.Classes
		adapted := build(t, manifest, pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 2, Alpha: 3}, Classes: classes})
		weights := noise(adapted.Size())
		var merged []float32
		for i, p := range adapted.Pretrained.Parameters {
			values := adapted.Pretrained.Merged(jobtest.Engine(t), i, weights, base)
			tensor, unchanged := adapted.Pretrained.Unchanged(i)
			if tensor >= 0 && unchanged != slices.Equal(pretrained.Narrow(p.Element, values), base.Tensors[tensor]) {
				t.Errorf("%s: Unchanged is wrong about %s", family, p.Name)
			}
			merged = append(merged, values...)
		}
		want := logits(adapted, weights, base)
		got := logits(build(t, manifest, pretrained.Tuning{Classes: classes}), merged, nil)
		if distance(got, want) > 1e-5*largest(want) {
			t.Errorf("%s: merging moves the logits by %g", family, distance(got, want))
		}
	}
}

func TestNarrowRoundsAsTheKernelsDo(t *testing.T) {
	var values []float32
	for bits := uint32(0); bits < 0x7f80_0000; bits += 1 << 12 { // These include every tie of both types.
		values = append(values, math.Float32frombits(bits), -math.Float32frombits(bits+1))
	}
	e, want := jobtest.Engine(t), make([]float32, len(values))
	rounders := map[codec.Element]func(dst, a []float32){codec.F16: e.ToFloat16, codec.BF16: e.ToBfloat16}
	for element, round := range rounders {
		round(want, values)
		data := pretrained.Narrow(element, values)
		for i, x := range values {
			if got := float32(element.Read(data[2*i:])); math.Float32bits(got) != math.Float32bits(want[i]) {
				t.Fatalf("%g becomes %#x in %s, which is %g, want %g",
					x, binary.LittleEndian.Uint16(data[2*i:]), element, got, want[i])
			}
		}
	}
}

func TestTheModelsHashCoversTheBaseAndTheAdaptersScale(t *testing.T) {
	hash := func(config string, seed uint64, alpha float64, target string) blob.Hash {
		base, _, err := pretrained.Seeded(config, seed)
		jobtest.Check(t, err)
		lora := &pretrained.LoRA{Rank: 1, Alpha: alpha, Targets: []string{target}}
		return build(t, base, pretrained.Tuning{LoRA: lora}).Pretrained.Hash(blob.Hash{})
	}
	config, hashes := pretrained.Small["llama"], map[blob.Hash]bool{}
	for _, h := range []blob.Hash{
		hash(config, 1, 1, "k_proj"), hash(config, 1, 1, "k_proj"), hash(config, 2, 1, "k_proj"),
		hash(config, 1, 2, "k_proj"), hash(config, 1, 1, "v_proj"),
		hash(with(config, `"rope_theta": 9`), 1, 1, "k_proj"),
	} {
		hashes[h] = true
	}
	if len(hashes) != 5 {
		t.Errorf("five different models have %d hashes", len(hashes))
	}
}
