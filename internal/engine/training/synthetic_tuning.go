package training

import (
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/random"
)

// A SyntheticTuning describes a job that tunes a seeded model on random tokens, and so needs no download.
type SyntheticTuning struct {
	Name string
	// Config lacks the data, the model and the loss.
	Config Config
	// Settings is the text of the model's config.json.
	Settings string
	Tuning   pretrained.Tuning
	// Context is the number of tokens in a row. Rows counts the training rows, and HeldOut the rows of each other
	// split.
	Context, Rows, HeldOut int
	// Examples is the most examples in a row. They differ in length, and each starts with a prompt that is not trained.
	// If Examples is 0, one example fills each row, and all of it is trained.
	Examples int
}

// Row returns the examples of one row of a split, for a vocabulary of the given size.
func (s SyntheticTuning) Row(split dataset.Split, row, vocabulary int) (examples []dataset.Example) {
	stream, drawn := random.Stream{Round: uint32(split), Slot: uint32(row)}, uint32(0)
	below := func(n int) int {
		drawn++
		return int(stream.Block(drawn)[0] % uint32(n))
	}
	count := 1 + below(max(s.Examples, 1))
	for room := s.Context; room >= 2 && len(examples) < count; {
		length, prompt := room, 0
		if s.Examples > 0 {
			length = 2 + below(min(room, 2*s.Context/(count+1))-1)
			prompt = below(length)
		}
		var e dataset.Example
		for range length {
			e.IDs = append(e.IDs, int32(below(vocabulary)))
		}
		if s.Tuning.Classes > 0 {
			e.Class = below(s.Tuning.Classes)
		} else {
			e.Labels = append(slices.Repeat([]int32{-1}, prompt), e.IDs[prompt:]...)
		}
		examples, room = append(examples, e), room-length
	}
	return examples
}

// Job returns the job, and a Fetch that serves its shards and its base's chunks.
func (s SyntheticTuning) Job() (*Job, dataset.Fetch, error) {
	job, fetch, _, err := s.JobAndBase()
	return job, fetch, err
}

// JobAndBase is like Job, and also returns the base, which spares an Executor a copy of it.
func (s SyntheticTuning) JobAndBase() (*Job, dataset.Fetch, *graph.Base, error) {
	manifest, base, err := pretrained.Seeded(s.Settings, 1)
	if err != nil {
		return nil, nil, nil, err
	}
	job, fetch, err := s.JobOn(manifest, manifest.Fetch(base))
	return job, fetch, base, err
}

// JobOn is like Job, for a given base in place of a seeded one. chunks serves that base.
func (s SyntheticTuning) JobOn(base *pretrained.Manifest, chunks dataset.Fetch) (*Job, dataset.Fetch, error) {
	m, err := pretrained.New(base, s.Tuning)
	if err != nil {
		return nil, nil, err
	}
	c, shards := s.Config, map[blob.Hash][]byte{}
	c.Data, err = s.data(m.Config.Vocabulary, shards)
	if err != nil {
		return nil, nil, err
	}
	c.Loss, c.Model = Loss{Kind: CrossEntropy}, model.FromPretrained(m, model.Card{Data: c.Data.Layout})
	job, err := NewJob(c)
	return job, func(hash blob.Hash) ([]byte, error) {
		if shard, found := shards[hash]; found {
			return shard, nil
		}
		return chunks(hash)
	}, err
}

// data writes the dataset's blobs into shards, and returns its manifest.
func (s SyntheticTuning) data(vocabulary int, shards map[blob.Hash][]byte) (*dataset.Manifest, error) {
	var classes []string
	for class := range s.Tuning.Classes {
		classes = append(classes, strconv.Itoa(class))
	}
	data := &dataset.Manifest{Format: dataset.Format, Layout: dataset.TokenLayout(s.Context, vocabulary, classes)}
	put := func(shard []byte) (blob.Hash, error) {
		hash := blob.Sum(shard)
		shards[hash] = shard
		return hash, nil
	}
	for split, count := range []int{s.Rows, s.HeldOut, s.HeldOut} {
		rows := make([][]dataset.Example, count)
		for row := range rows {
			rows[row] = s.Row(dataset.Split(split), row, vocabulary)
		}
		if err := data.WriteTokens(dataset.Split(split), slices.Values(rows), put); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// SmallTunings lists a small job of each family, on which two machines can be compared. Together the jobs cover LoRA,
// full tuning, frozen tensors of each type, packing and dropout.
var SmallTunings = []SyntheticTuning{
	smallTuning("llama", pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 4, Alpha: 8}}),
	smallTuning("mistral", pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 3, Alpha: 3, Dropout: 0.1}}),
	smallTuning("qwen2", pretrained.Tuning{}),
	smallTuning("qwen3", pretrained.Tuning{Freeze: []string{"embed_tokens", "layers.0.mlp"}}),
	smallTuning("gpt2", pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 2, Alpha: 4, Targets: []string{"c_attn"}}}),
	smallTuning("bert", pretrained.Tuning{Classes: 5}),
	smallTuning("distilbert", pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 4, Alpha: 4}, Classes: 3}),
}

func smallTuning(family string, t pretrained.Tuning) SyntheticTuning {
	withDropout := strings.NewReplacer(`drop": 0.0`, `drop": 0.1`, `dropout": 0.0`, `dropout": 0.1`,
		`dropout_prob": 0.0`, `dropout_prob": 0.1`)
	return SyntheticTuning{
		Name: family, Settings: withDropout.Replace(pretrained.Small[family]), Tuning: t,
		Context: 83, Rows: 9, HeldOut: 3, Examples: 4,
		Config: Config{
			Seed: 7, Rounds: 3, Slots: 2, BatchSize: 2, ClipNorm: 1, Rule: aggregate.Mean{},
			Optimizer: Adam{Rate: 0.01, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01, Decoupled: true},
		},
	}
}
