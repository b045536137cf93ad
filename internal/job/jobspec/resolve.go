// Package jobspec checks specs and fills in their defaults. It is
// the one bridge from the API's JobSpec to the training package.
//
// A resolved spec records every choice, and takes no newer default when it is read again. Nothing
// here allocates a tensor, or opens a path that a spec names.
package jobspec

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/engine/blob"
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
	maxBatches     = 1<<31 - 1 // of a slot, in all rounds
	maxSlots       = 1024
	maxBatchSize   = 65_536
	maxLayers      = 256
	maxWidth       = 1 << 20
	maxParameters  = 1 << 28
	maxTaskBytes   = 8 << 30  // a worker's tensors
	maxUpdateBytes = 16 << 30 // the updates of one round, on the leader
)

// An Error names the field of a spec that is wrong.
type Error struct {
	Field   string // a path, such as optimizer.adam.lr
	Problem string
}

func (e *Error) Error() string { return e.Field + ": " + e.Problem }

// A resolver fills in a spec, and remembers the first thing wrong with it.
type resolver struct {
	err error
	// stored is set for a job that was accepted earlier. It must open, whatever new jobs are refused for.
	stored bool
	// sketch is set where the dataset's shards may be absent.
	sketch bool
}

func (r *resolver) require(ok bool, field, format string, args ...any) {
	if !ok && r.err == nil {
		r.err = &Error{field, fmt.Sprintf(format, args...)}
	}
}

// fill gives an unset field its default, and returns the field's value.
func fill[T any](field **T, value T) T {
	if *field == nil {
		*field = &value
	}
	return **field
}

func (r *resolver) count(field string, value uint32, least, most int) int {
	r.require(int(value) >= least && int(value) <= most, field, "is %d, and must be from %d to %d", value, least, most)
	return int(value)
}

func (r *resolver) number(field string, value, least, most float64) float64 {
	r.require(value >= least && value <= most, field, "is %g, and must be from %g to %g", value, least, most)
	return value
}

// Check reports what is wrong with a spec whatever its data may be, so that a
// mistake costs no upload.
func Check(spec *assayv1.JobSpec) error {
	r := resolver{stored: isResolved(spec)} // a replay reads a stored spec as a job file
	r.settings(spec)
	return r.err
}

// isResolved reports whether a spec has been through Resolve, in this release or an earlier one. It goes by the
// fields that every release fills in, and that nobody writes all of by hand.
func isResolved(s *assayv1.JobSpec) bool {
	d := s.GetDataset()
	if d == nil || d.Hash == nil || d.Standardize == nil || d.Flip == nil || d.Crop == nil {
		return false
	}
	return s.Arithmetic != nil && s.ValidateEvery != nil
}

// settings resolves all that does not depend on the data, in a copy of the spec.
func (r *resolver) settings(spec *assayv1.JobSpec) (*assayv1.JobSpec, training.Config) {
	s := new(assayv1.JobSpec)
	proto.Merge(s, spec)

	// Skipping a setting would give a wrong result, and for a worker, a conviction.
	r.require(!hasUnknownFields(s.ProtoReflect()), "spec", "has settings that this version of Assay does not know; upgrade it")
	r.dataset(s.GetDataset())
	r.architecture(s.GetModel())
	r.loss(s.GetLoss(), nil)
	name := fill(&s.Name, "")
	r.require(len(name) <= maxNameBytes && !strings.ContainsFunc(name, unicode.IsControl),
		"name", "must be one line of at most %d bytes", maxNameBytes)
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
		Slots:     r.count("slots", fill(&s.Slots, 7), 1, maxSlots),
		BatchSize: r.count("batch_size", fill(&s.BatchSize, 32), 1, maxBatchSize),
		Optimizer: r.outerOptimizer(s),
		Local:     r.local(s.GetLocal()),
		Encoding:  encoding(ensure(&s.Encoding)),
		Schedule:  r.schedule(ensure(&s.Schedule)),
		Noise:     float32(r.number("gradient_noise", fill(&s.GradientNoise, 0), 0, largest)),
	}
	c.BucketSize = max(r.count("bucket_size", fill(&s.BucketSize, 1), 1, maxSlots), 1)
	r.require(c.Slots%c.BucketSize == 0, "bucket_size", "is %d, and must divide the %d slots", c.BucketSize, c.Slots)
	auditRate := r.number("audit_rate", fill(&s.AuditRate, 0.1), 0, 1)
	r.require(auditRate > 0 || s.GetAggregation().GetKind() != nil, "audit_rate",
		"is 0, so no audit guards the default rule; add aggregation: {multi_krum: {}} to withstand hostile workers, "+
			"or aggregation: {mean: {}} if you trust them all")
	c.Rule = r.aggregation(ensure(&s.Aggregation), c.Slots/c.BucketSize, c.BucketSize)
	r.workers(s)
	r.count("heal_window", fill(&s.HealWindow, 500), 0, maxRounds)
	r.count("min_workers", fill(&s.MinWorkers, 1), 1, maxSlots)
	r.budget(s)
	return s, c
}

// ensure gives an unset message an empty value, and returns it.
func ensure[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}

// Resolve returns a copy of spec with every default filled in, and the job that it
// describes on this data. It gets the files that the model names from fetch, and the shards
// too where a default depends on the labels. Resolving a resolved spec changes nothing.
func Resolve(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch) (*assayv1.JobSpec, *training.Job, error) {
	return new(resolver).resolve(spec, data, fetch)
}

// ResolveForQuote is Resolve for a quote. It reads no shard, so its job costs what the real one does, and must not be trained.
func ResolveForQuote(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch) (*assayv1.JobSpec, *training.Job, error) {
	r := resolver{sketch: true}
	return r.resolve(spec, data, fetch)
}

// Reopen returns the job of a spec that was resolved and accepted earlier. It reads no shard, and refuses nothing
// that an earlier release accepted.
func Reopen(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch) (*training.Job, error) {
	r := resolver{stored: true}
	_, job, err := r.resolve(spec, data, fetch)
	return job, err
}

func (r *resolver) resolve(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch) (*assayv1.JobSpec, *training.Job, error) {
	s, c := r.settings(spec)
	if r.err != nil {
		return nil, nil, r.err
	}
	card := model.Card{Data: data.Layout}
	c.Augmentation = r.preparation(s, data, &card)
	r.require(data.Train.Rows >= c.Slots, "slots",
		"is %d, but the dataset has only %d training rows; every slot needs a row of its own", c.Slots, data.Train.Rows)

	c.Data, c.Rounds = data, int(s.GetRounds())
	if epochs := int(s.GetEpochs()); epochs > 0 {
		share := dataset.Order{Rows: data.Train.Rows, Slots: c.Slots}.LargestShare()
		read := c.RowsPerRound() / c.Slots
		c.Rounds = (epochs*share + read - 1) / read
		r.require(c.Rounds <= maxRounds, "epochs", "comes to %d rounds, and the limit is %d", c.Rounds, maxRounds)
		s.Length = &assayv1.JobSpec_Rounds{Rounds: uint32(c.Rounds)}
	}
	r.require(c.Rounds*c.Local.Batches() <= maxBatches, "local.steps", "comes to %d steps in all, and the limit is %d", c.Rounds*c.Local.Batches(), maxBatches)
	rows := c.RowsPerRound()
	c.ValidateEvery = r.count("validate_every", fill(&s.ValidateEvery, uint32(min((10*data.Validation.Rows+rows-1)/rows, maxRounds))), 0, maxRounds)
	c.Loss = r.loss(ensure(&s.Loss), &data.Layout)
	card.Loss = c.Loss.Kind
	// The built-in digits have rows of every class, and a cluster does not let an account fetch their shards.
	if s.GetDataset().GetName() != dataset.MNISTSmall {
		r.checkLabels(c.Loss, data, fetch)
	}
	builtIn := s.GetModel().GetOnnx() == nil
	r.labelScaling(s.GetDataset(), builtIn && !r.stored && !isResolved(spec), data, fetch, &card)
	if r.err == nil {
		c.Model, c.Frozen = r.model(s.GetModel(), card, c.Loss.Outputs(&data.Layout), fetch)
	}
	if r.err != nil {
		return nil, nil, r.err
	}
	job, err := training.NewJob(c)
	if err != nil {
		return nil, nil, &Error{"model", err.Error()}
	}
	size := job.Model.Size()
	r.require(size <= maxParameters, "model", "has %d parameters, and the limit is %d; make it narrower", size, maxParameters)
	r.require(job.TaskBytes() <= maxTaskBytes, "batch_size",
		"makes a task take %d MiB, and the limit is %d; lower it", job.TaskBytes()>>20, maxTaskBytes>>20)
	r.require(4*size*c.Slots <= maxUpdateBytes, "slots",
		"makes a round's updates take %d MiB, and the limit is %d; use fewer slots, or a smaller model", 4*size*c.Slots>>20, maxUpdateBytes>>20)
	r.admitONNX(s.GetModel().GetOnnx(), job, fetch)
	if r.err != nil {
		return nil, nil, r.err
	}
	return s, job, nil
}

// A Brief is a submitted job, as every party to it knows it.
type Brief struct {
	*training.Job
	ID   string
	Spec []byte    // the resolved JobSpec, serialized once, at submission
	Key  blob.Hash // covers ID and Spec; task ids and the transcript start from it
}

// Open plans a submitted job. It gets the dataset's manifest and the model's files from fetch.
func Open(id string, spec []byte, fetch dataset.Fetch) (*Brief, error) {
	var s assayv1.JobSpec
	if err := proto.Unmarshal(spec, &s); err != nil {
		return nil, fmt.Errorf("the spec of job %s: %w", id, err)
	}
	hash, err := blob.ParseHash(s.GetDataset().GetHash())
	if err != nil {
		return nil, err
	}
	data, err := dataset.Load(hash, fetch)
	if err != nil {
		return nil, err
	}
	job, err := Reopen(&s, data, fetch)
	return &Brief{job, id, spec, blob.Sum(slices.Concat([]byte("assay/v1/job\x00"+id+"\x00"), spec))}, err
}

// FirstDifference names a setting in which two resolved specs differ so that their rounds
// give different models, or returns "". One job can then go on from the other's
// checkpoint.
func FirstDifference(a, b *assayv1.JobSpec) string {
	// Only a decay that runs to the job's end makes a round depend on their number.
	stretches := a.GetSchedule().GetLinear() != nil || a.GetSchedule().GetCosine() != nil
	for _, c := range []struct {
		field string
		same  bool
	}{
		{"dataset", proto.Equal(unnamed(a.GetDataset()), unnamed(b.GetDataset()))},
		{"loss", proto.Equal(a.GetLoss(), b.GetLoss())},
		{"clip_norm", a.GetClipNorm() == b.GetClipNorm()},
		{"model", proto.Equal(a.GetModel(), b.GetModel())},
		{"seed", a.GetSeed() == b.GetSeed()},
		{"slots", a.GetSlots() == b.GetSlots()},
		{"batch_size", a.GetBatchSize() == b.GetBatchSize()},
		{"optimizer", proto.Equal(a.GetOptimizer(), b.GetOptimizer())},
		{"local", proto.Equal(a.GetLocal(), b.GetLocal())},
		{"encoding", proto.Equal(a.GetEncoding(), b.GetEncoding())},
		{"bucket_size", a.GetBucketSize() == b.GetBucketSize()},
		{"schedule", proto.Equal(a.GetSchedule(), b.GetSchedule())},
		{"aggregation", proto.Equal(a.GetAggregation(), b.GetAggregation())},
		{"gradient_noise", a.GetGradientNoise() == b.GetGradientNoise()},
		{"arithmetic", a.GetArithmetic() == b.GetArithmetic()},
		{"rounds", !stretches || a.GetRounds() == b.GetRounds()},
	} {
		if !c.same {
			return c.field
		}
	}
	return ""
}

func hasUnknownFields(m protoreflect.Message) (found bool) {
	_ = protorange.Range(m, func(v protopath.Values) error { // fails only if this function does
		found = found || v.Index(-1).Step.Kind() == protopath.UnknownAccessStep
		return nil
	})
	return found
}
