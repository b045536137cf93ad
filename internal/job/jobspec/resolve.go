// Package jobspec resolves job specs: it checks a spec, fills in its defaults, and builds the training.Job that the
// spec describes. It is the only bridge from the API's JobSpec to the training package.
//
// A resolved spec records every choice, so it takes no newer default when it is read again. Nothing in this package
// allocates a tensor, or opens a path that a spec names.
package jobspec

import (
	"fmt"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Limits on a job. docs/job-file.md states them.
const (
	maxNameBytes   = 128
	maxRounds      = 100_000_000
	maxLocalSteps  = 100_000
	maxBatches     = 1<<31 - 1 // the batches that one slot reads over all rounds
	maxSlots       = 1024
	maxBatchSize   = 65_536
	maxLayers      = 256
	maxWidth       = 1 << 20
	maxParameters  = 1 << 28
	maxTaskBytes   = 8 << 30  // the memory for a task's tensors, on a worker
	maxUpdateBytes = 16 << 30 // the memory for one round's updates, on the leader
)

// These are defaults that jobs of every kind share.
const (
	defaultSlots      = 7
	defaultLocalSteps = 32
)

// An Error says which field of a job spec is wrong, and why.
type Error struct {
	Field   string // the path of the field, such as optimizer.adam.lr
	Problem string // what is wrong with the field, and what to do about it
}

func (e *Error) Error() string { return e.Field + ": " + e.Problem }

// A resolver fills in the defaults of a job spec, and remembers the first error that it finds.
type resolver struct {
	err error
	// stored is set for a job that was accepted earlier. Such a job must still open, so the checks that apply only to
	// new jobs are skipped.
	stored bool
	// forQuote is set when the job is resolved only to be priced. The dataset's shards may then be absent.
	forQuote bool
}

// require records an Error for the field unless ok is true or an earlier error has been recorded.
func (r *resolver) require(ok bool, field, format string, args ...any) {
	if !ok && r.err == nil {
		r.err = &Error{Field: field, Problem: fmt.Sprintf(format, args...)}
	}
}

// fill sets an optional field to the default value if the field is unset, and returns the field's value.
func fill[T any](field **T, value T) T {
	if *field == nil {
		*field = &value
	}
	return **field
}

// count checks that a whole number lies between least and most, inclusive, and returns the number.
func (r *resolver) count(field string, value uint32, least, most int) int {
	r.require(int(value) >= least && int(value) <= most, field, "is %d, and must be from %d to %d", value, least, most)
	return int(value)
}

// number checks that a real number lies between least and most, inclusive, and returns the number.
func (r *resolver) number(field string, value, least, most float64) float64 {
	r.require(value >= least && value <= most, field, "is %g, and must be from %g to %g", value, least, most)
	return value
}

// Check returns the first error in a spec that can be found without the job's data. Clients call Check before they
// upload anything.
func Check(spec *assayv1.JobSpec) error {
	r := resolver{stored: isResolved(spec)} // A replay reads a stored spec as a job file.
	r.settings(withUnknownParties(spec))
	return r.err
}

// isResolved reports whether a spec has been through Resolve, in this release or an earlier one. It tests a set of
// fields that every release fills in, and that a user is very unlikely to write in full.
func isResolved(s *assayv1.JobSpec) bool {
	d := s.GetDataset()
	if d == nil || d.Hash == nil || d.Standardize == nil || d.Flip == nil || d.Crop == nil {
		return false
	}
	return s.Arithmetic != nil && s.ValidateEvery != nil
}

// settings resolves every setting that does not depend on the data. It returns a copy of the spec with those defaults
// filled in, and the matching part of the training configuration.
func (r *resolver) settings(spec *assayv1.JobSpec) (*assayv1.JobSpec, training.Config) {
	s := new(assayv1.JobSpec)
	proto.Merge(s, spec)

	// Ignoring an unknown setting would give a wrong result, for which a worker would be convicted.
	r.require(!hasUnknownFields(s.ProtoReflect()), "spec",
		"has settings that this version of Assay does not know; upgrade it")
	r.dataset(s.GetDataset())
	r.architecture(s.GetModel())
	r.pretrainedSettings(s)
	r.loss(s.GetLoss(), nil)
	r.require(isLabel(fill(&s.Name, "")), "name", "must be one line of at most %d bytes", maxNameBytes)
	r.require(fill(&s.Arithmetic, kernel.Version) == kernel.Version,
		"arithmetic", "is %d, and this version of Assay has only version %d", s.GetArithmetic(), kernel.Version)

	switch length := s.GetLength().(type) {
	case nil:
		s.Length = &assayv1.JobSpec_Rounds{Rounds: 300}
	case *assayv1.JobSpec_Rounds:
		r.count("rounds", length.Rounds, 1, maxRounds)
	case *assayv1.JobSpec_Epochs:
		r.count("epochs", length.Epochs, 1, maxRounds)
	}
	c := training.Config{
		Seed:      fill(&s.Seed, 1),
		ClipNorm:  r.number("clip_norm", fill(&s.ClipNorm, 0), 0, largest),
		Slots:     r.count("slots", fill(&s.Slots, defaultSlots), 1, maxSlots),
		BatchSize: r.count("batch_size", fill(&s.BatchSize, 32), 1, maxBatchSize),
		Optimizer: r.outerOptimizer(s),
		Local:     r.local(s.GetLocal()),
		Encoding:  resolveEncoding(ensure(&s.Encoding)),
		Schedule:  r.schedule(ensure(&s.Schedule)),
		Noise:     float32(r.number("gradient_noise", fill(&s.GradientNoise, 0), 0, largest)),
		SlotNoise: float32(r.number("slot_noise", s.GetSlotNoise(), 0, largest)),
		Choice:    r.choice(s),
	}
	c.BucketSize = max(r.count("bucket_size", fill(&s.BucketSize, 1), 1, maxSlots), 1)
	r.require(c.Slots%c.BucketSize == 0, "bucket_size", "is %d, and must divide the %d slots", c.BucketSize, c.Slots)
	auditRate := r.number("audit_rate", fill(&s.AuditRate, 0.1), 0, 1)
	r.require(auditRate > 0 || s.GetAggregation().GetKind() != nil, "audit_rate",
		"is 0, so no audit guards the default rule; add aggregation: {multi_krum: {}} to withstand hostile workers, "+
			"or aggregation: {mean: {}} if you trust them all")
	c.Rule = r.aggregation(ensure(&s.Aggregation), c.Slots/c.BucketSize, c.BucketSize)
	r.workers(s)
	r.tags(s)
	r.count("heal_window", fill(&s.HealWindow, 500), 0, maxRounds)
	r.count("min_workers", fill(&s.MinWorkers, 1), 1, maxSlots)
	r.budget(s)
	return s, c
}

// isLabel reports whether a text is fit to be shown as a name: one line, and short.
func isLabel(text string) bool {
	return len(text) <= maxNameBytes && !strings.ContainsFunc(text, unicode.IsControl)
}

// ensure sets a message field to an empty message if the field is unset, and returns the field's message.
func ensure[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}

// Resolve returns a copy of spec with every default filled in, and the job that the spec describes on this data. fetch
// supplies the model's files, and also the dataset's shards if a default depends on the labels. Resolving a resolved
// spec changes nothing.
func Resolve(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch,
) (*assayv1.JobSpec, *training.Job, error) {
	return new(resolver).resolve(spec, data, fetch)
}

// ResolveForQuote is like Resolve, but reads no shard of the dataset. The job that it returns costs the same as the
// real job, so it can be priced, but it must not be trained.
func ResolveForQuote(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch,
) (*assayv1.JobSpec, *training.Job, error) {
	r := resolver{forQuote: true}
	return r.resolve(spec, data, fetch)
}

// Reopen builds the job for a spec that was resolved and accepted earlier. Reopen reads no shard of the dataset, and
// refuses nothing that an earlier release accepted.
func Reopen(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch) (*training.Job, error) {
	r := resolver{stored: true}
	_, job, err := r.resolve(spec, data, fetch)
	return job, err
}

func (r *resolver) resolve(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch,
) (*assayv1.JobSpec, *training.Job, error) {
	spec = proto.CloneOf(spec)
	r.parties(spec, data)
	s, c := r.settings(spec)
	var pretrained *base
	if r.err == nil && spec.GetModel().GetPretrained() != nil {
		s, c, pretrained = r.tuningSettings(spec, data, fetch)
	}
	r.require(pretrained != nil || data.Storage != dataset.Tokens, "dataset",
		"is made of tokens, which only a pretrained model reads")
	if r.err != nil {
		return nil, nil, r.err
	}
	card := model.Card{Data: data.Layout}
	c.Augmentation = r.preprocessing(s, data, &card)
	r.require(data.Train.Rows >= c.Slots || data.Train.Examples <= int64(data.Train.Rows), "slots",
		"is %d, but the %d training examples are packed into %d rows, and every slot needs a row of its own; "+
			"lower slots or dataset.context, or set dataset.packing to false",
		c.Slots, data.Train.Examples, data.Train.Rows)
	r.require(data.Train.Rows >= c.Slots, "slots",
		"is %d, but the dataset has only %d training rows; every slot needs a row of its own", c.Slots, data.Train.Rows)

	c.Data = data
	r.duration(s, &c)
	r.checkValidations(c)
	r.parent(s.GetExtends(), &c)
	c.Loss = r.loss(ensure(&s.Loss), &data.Layout)
	card.Loss, card.LossOutput = c.Loss.Kind, s.GetLoss().GetGraph().GetOutput()
	// The built-in digits have rows of every class, and a cluster does not let an account fetch their shards.
	if s.GetDataset().GetName() != dataset.MNISTSmall {
		r.checkLabels(c.Loss, data, fetch)
	}
	builtIn := s.GetModel().GetOnnx() == nil
	r.require(!builtIn || c.Loss.Kind != training.InGraph && len(data.Fields) <= 1, "model",
		"must be an ONNX file, since only that can take several inputs or compute its own loss")
	r.labelScaling(s.GetDataset(), builtIn && !r.stored && !isResolved(spec), data, fetch, &card)
	if r.err == nil && pretrained != nil {
		c.Model = r.tunedModel(s.GetModel(), pretrained, card, fetch)
	} else if r.err == nil {
		c.Model, c.Frozen = r.model(s.GetModel(), card, c.Loss.Outputs(&data.Layout), fetch)
	}
	if r.err != nil {
		return nil, nil, r.err
	}
	job, err := training.NewJob(c)
	if err != nil {
		return nil, nil, &Error{Field: "model", Problem: err.Error()}
	}
	r.checkMemory(job)
	r.admitONNX(s.GetModel().GetOnnx(), job, fetch)
	if r.err != nil {
		return nil, nil, r.err
	}
	return s, job, nil
}

// duration resolves the number of rounds, and how many rounds pass between validations. c.Data must be set.
func (r *resolver) duration(s *assayv1.JobSpec, c *training.Config) {
	c.Rounds = int(s.GetRounds())
	if epochs := int(s.GetEpochs()); epochs > 0 {
		share := dataset.Order{Rows: c.Data.Train.Rows, Slots: c.Slots, Shares: c.Data.Parties}.LargestShare()
		read := c.RowsPerRound() / c.Slots
		c.Rounds = (epochs*share + read - 1) / read
		r.require(c.Rounds <= maxRounds, "epochs", "comes to %d rounds, and the limit is %d", c.Rounds, maxRounds)
		s.Length = &assayv1.JobSpec_Rounds{Rounds: uint32(c.Rounds)}
	}
	r.require(c.Rounds*c.Local.Batches() <= maxBatches, "local.steps",
		"comes to %d steps in all, and the limit is %d", c.Rounds*c.Local.Batches(), maxBatches)
	rows := c.RowsPerRound()
	// By default, training reads ten times as many rows as validation does.
	usualInterval := uint32(min((10*c.Data.Validation.Rows+rows-1)/rows, maxRounds))
	c.ValidateEvery = r.count("validate_every", fill(&s.ValidateEvery, usualInterval), 0, maxRounds)
}

// checkMemory refuses a job whose model, task or round would need more memory than the limits allow.
func (r *resolver) checkMemory(job *training.Job) {
	size := job.Model.Size()
	if job.Model.Pretrained != nil {
		r.require(size <= maxParameters, "model", "has %d parameters to train, and the limit is %d; "+
			"add lora: {rank: 16}, or freeze some layers", size, maxParameters)
		r.require(job.TaskBytes() <= maxTaskBytes || job.BatchSize > 1, "dataset.context",
			"makes a task take %d MiB, and the limit is %d; lower it", job.TaskBytes()>>20, maxTaskBytes>>20)
	}
	r.require(size <= maxParameters, "model", "has %d parameters, and the limit is %d; make it narrower",
		size, maxParameters)
	r.require(job.TaskBytes() <= maxTaskBytes, "batch_size",
		"makes a task take %d MiB, and the limit is %d; lower it", job.TaskBytes()>>20, maxTaskBytes>>20)
	r.require(4*size*job.Slots <= maxUpdateBytes, "slots",
		"makes a round's updates take %d MiB, and the limit is %d; use fewer slots, or a smaller model",
		4*size*job.Slots>>20, maxUpdateBytes>>20)
}

// hasUnknownFields reports whether a message, or any message inside it, has a field from a newer version of the API.
func hasUnknownFields(m protoreflect.Message) (found bool) {
	_ = protorange.Range(m, func(v protopath.Values) error { // Range fails only if this function does.
		found = found || v.Index(-1).Step.Kind() == protopath.UnknownAccessStep
		return nil
	})
	return found
}
