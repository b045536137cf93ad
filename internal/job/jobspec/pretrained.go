package jobspec

import (
	"errors"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/pretrained"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	defaultRank = 16
	// maxTargets leaves room for the whole path of every linear layer in a model of 70 billion parameters.
	maxTargets = 1024
)

// A base is a pretrained model as its small blobs describe it.
type base struct {
	index    *modelindex.Index
	manifest *pretrained.Manifest
	config   *pretrained.Config
}

// pretrainedSettings checks those settings of a job on a pretrained model that need none of the model's files.
func (r *resolver) pretrainedSettings(job *assayv1.JobSpec) {
	s, lora := job.GetModel().GetPretrained(), job.GetModel().GetLora()
	if s == nil {
		r.require(lora == nil, "model.lora", "is for a pretrained model; add pretrained: {source: FOLDER_OR_NAME}")
		return
	}
	r.require(s.GetSource()+s.GetHash() != "", "model.pretrained",
		"needs a source, which is a folder or a name on the Hub, or the hash of an uploaded model")
	r.hash("model.pretrained.hash", s.Hash)
	r.require(isLabel(s.GetName()) && isLabel(s.GetCommit()), "model.pretrained",
		"may have a name and a commit of one line, and of at most %d bytes each", maxNameBytes)
	r.require(job.GetModel().GetInit() == nil, "model.init",
		"cannot stand beside pretrained; give the earlier run's folder as the source of pretrained, or of lora")
	r.require(job.GetDataset().GetNormalize() == nil, "dataset.normalize", "cannot apply to tokens")
	ce := job.GetLoss().GetCrossEntropy()
	r.require(job.GetLoss().GetKind() == nil || ce != nil && ce.GetLabelSmoothing() == 0 && ce.GetClassWeights() == nil,
		"loss", "must be plain cross_entropy for a pretrained model, without smoothing or weights; leave it out")
	if lora == nil {
		return
	}
	r.hash("model.lora.hash", lora.Hash)
	r.require(lora.Source == nil || lora.GetSource() != "", "model.lora.source", "is empty; leave it out")
	if lora.Rank != nil {
		r.count("model.lora.rank", lora.GetRank(), 1, pretrained.MaxRank)
	}
	if lora.Alpha != nil {
		r.number("model.lora.alpha", lora.GetAlpha(), 1/largest, largest)
	}
	r.fraction("model.lora.dropout", lora.GetDropout())
	isBad := func(target string) bool { return target == "" || !isLabel(target) }
	r.require(len(lora.GetTargets()) <= maxTargets && !slices.ContainsFunc(lora.GetTargets(), isBad),
		"model.lora.targets", "may have %d names, of 1 to %d bytes each", maxTargets, maxNameBytes)
}

// openBase fetches the index and the manifest of a pretrained model, and records their hashes in s. It fetches none of
// the model's weights, and returns nil after an error.
func (r *resolver) openBase(s *assayv1.ModelSpec_Pretrained, fetch dataset.Fetch) *base {
	const field = "model.pretrained"
	r.require(s.GetSource() == "", field+".source",
		"a server opens no path; submit with assay job submit, which uploads the model, or give a hash")
	if r.err != nil {
		return nil
	}
	var (
		b       base
		failure error // an error of fetch, which says nothing about the job
	)
	watched := func(hash blob.Hash) (data []byte, err error) {
		data, err = fetch(hash)
		failure = err
		return data, err
	}
	index, err := modelindex.Load(r.hash(field+".hash", s.Hash), watched)
	if err == nil {
		b.manifest, err = pretrained.LoadManifest(index.Base, watched)
	}
	if err == nil {
		b.index = index
		b.config, err = pretrained.ParseConfig([]byte(b.manifest.Config))
	}
	r.require(!errors.Is(failure, blob.ErrMissing), field+".hash",
		"there is no such model here; upload it with assay model add, or give its source")
	if r.err == nil {
		r.err = failure
	}
	r.require(err == nil, field, "%v", err)
	if r.err != nil {
		return nil
	}
	r.require(index.Files[modelindex.ConfigFile] == blob.Sum([]byte(b.manifest.Config)), field,
		"the model's index and the manifest of its weights have different files for %s", modelindex.ConfigFile)
	r.record(field+".base_hash", &s.BaseHash, index.Base)
	r.record(field+".config_hash", &s.ConfigHash, index.Files[modelindex.ConfigFile])
	r.record(field+".tokenizer_hash", &s.TokenizerHash, index.Files[modelindex.TokenizerFile])
	if template, listed := index.Files[modelindex.TemplateFile]; listed {
		r.record(field+".template_hash", &s.TemplateHash, template)
	} else {
		r.require(s.TemplateHash == nil, field+".template_hash", "is given, but the model has no chat template")
	}
	return &b
}

// record sets a field to one of a model's hashes. It refuses a field that already holds another hash.
func (r *resolver) record(field string, text **string, hash blob.Hash) {
	given := fill(text, hash.String())
	r.require(strings.EqualFold(given, hash.String()), field, "is %.80s, but the model has %s", given, hash)
	*text = new(hash.String())
}

// checkTokens refuses data that was not made with the pretrained model's own tokenizer and chat template.
func (r *resolver) checkTokens(b *base, data *dataset.Manifest) {
	const advice = "give the dataset's source in the job file, so that it is read for this model"
	made := data.Tokenized
	r.require(data.Storage == dataset.Tokens && made != nil, "dataset", "is not made of tokens; "+advice)
	if r.err != nil {
		return
	}
	r.require(made.Tokenizer == b.index.Files[modelindex.TokenizerFile], "dataset",
		"was made with another tokenizer than the model's; "+advice)
	r.require(made.Prompts != dataset.ChatPrompts || made.Template == b.index.Files[modelindex.TemplateFile], "dataset",
		"was made with another chat template than the model's; "+advice)
}

// tunedModel builds the model that a job trains on a base, and records the adapter's settings in s.
func (r *resolver) tunedModel(s *assayv1.ModelSpec, b *base, card model.Card, fetch dataset.Fetch) *model.Model {
	tuning, lora := pretrained.Tuning{Freeze: s.GetFreeze(), Classes: len(card.Data.Classes)}, s.GetLora()
	if lora != nil {
		r.require(lora.Source == nil, "model.lora.source",
			"a server opens no path; submit with assay job submit, which uploads the adapter, or give a hash")
		rank := fill(&lora.Rank, defaultRank)
		tuning.LoRA = &pretrained.LoRA{
			Rank: int(rank), Alpha: fill(&lora.Alpha, 2*float64(rank)), Dropout: fill(&lora.Dropout, 0),
			Targets: lora.GetTargets(),
		}
	}
	tuned, err := pretrained.New(b.manifest, tuning)
	r.require(err == nil, "model", "%v", err)
	if r.err != nil {
		return nil
	}
	m := model.FromPretrained(tuned, card)
	if lora != nil && len(lora.GetTargets()) == 0 {
		lora.Targets = tuned.Adapter().TargetModules
	}
	if lora.GetHash() != "" {
		if file := r.uploaded("model.lora", "", lora.Hash, fetch); r.err == nil {
			err := m.StartFromAdapter(file)
			r.require(err == nil, "model.lora", "%v", err)
		}
	}
	return m
}
