package jobcmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// JobJSON is a job as --json prints it. Protobuf's own JSON would be awkward for scripts, since it quotes large counts
// and puts a prefix on each state. A loss or an accuracy is null until it has been measured.
type JobJSON struct {
	ID                 string          `json:"id"`
	Name               string          `json:"name"`
	Tags               []string        `json:"tags"`
	Owner              string          `json:"owner"`
	Workers            string          `json:"workers"`
	State              string          `json:"state"`
	Reason             string          `json:"reason"`
	Round              uint32          `json:"round"`
	Rounds             uint32          `json:"rounds"`
	KeptRound          uint32          `json:"kept_round,omitempty"`
	SealedRound        uint32          `json:"sealed_round"`
	ModelHash          string          `json:"model_hash"`
	TrainLoss          *float64        `json:"train_loss"`
	ValidationLoss     *float64        `json:"validation_loss"`
	ValidationAccuracy *float64        `json:"validation_accuracy"`
	TestLoss           *float64        `json:"test_loss"`
	TestAccuracy       *float64        `json:"test_accuracy"`
	Baseline           *baselineJSON   `json:"baseline"`
	SamplesPerSecond   float64         `json:"samples_per_second"`
	SecondsLeft        *float64        `json:"seconds_left"`
	Tokens             *uint64         `json:"tokens,omitempty"`
	TokensPerSecond    *float64        `json:"tokens_per_second,omitempty"`
	Tasks              uint64          `json:"tasks"`
	Audits             uint64          `json:"audits"`
	Rewinds            uint32          `json:"rewinds"`
	Convicted          []string        `json:"convicted"`
	SuspectTasks       uint64          `json:"suspect_tasks"`
	Coverage           *coverageJSON   `json:"coverage"`
	ToleratedWorkers   uint32          `json:"tolerated_workers"`
	BytesUp            uint64          `json:"bytes_up"`
	BytesDown          uint64          `json:"bytes_down"`
	BytesData          uint64          `json:"bytes_data"`
	Price              uint64          `json:"price,string"`
	Budget             uint64          `json:"budget,string"`
	Spent              uint64          `json:"spent,string"`
	FeeBasisPoints     uint32          `json:"fee_basis_points"`
	PlayMoney          bool            `json:"play_money"`
	AuditCommitment    string          `json:"audit_commitment"`
	AuditKey           string          `json:"audit_key"`
	TranscriptHash     string          `json:"transcript_hash"`
	SubmitTime         string          `json:"submit_time"`
	EndTime            string          `json:"end_time"`
	Classes            []string        `json:"classes"`
	ConfusionMatrix    [][]uint32      `json:"confusion_matrix"`
	Warnings           []string        `json:"warnings"`
	Spec               json.RawMessage `json:"spec"`
}

// baselineJSON holds the scores of a guess that ignores the inputs, against which a model's scores can be judged.
type baselineJSON struct {
	Guess              string   `json:"guess"`
	ValidationLoss     *float64 `json:"validation_loss"`
	ValidationAccuracy *float64 `json:"validation_accuracy"`
	TestLoss           *float64 `json:"test_loss"`
	TestAccuracy       *float64 `json:"test_accuracy"`
}

// newBaselineJSON converts a job's baseline from the API for printing. It returns nil for a job without one.
func newBaselineJSON(b *assayv1.Baseline) *baselineJSON {
	if b == nil {
		return nil
	}
	return &baselineJSON{
		Guess:              b.GetGuess(),
		ValidationLoss:     b.ValidationLoss,
		ValidationAccuracy: b.ValidationAccuracy,
		TestLoss:           b.TestLoss,
		TestAccuracy:       b.TestAccuracy,
	}
}

// NewJobJSON converts a job from the API for printing.
func NewJobJSON(j *assayv1.Job) JobJSON {
	quality.Assess(j)
	scores := quality.ScoresOf(j)
	var (
		tokens          *uint64
		tokensPerSecond *float64
	)
	if j.GetSpec().GetModel().GetPretrained() != nil {
		tokens, tokensPerSecond = new(j.GetTokens()), new(j.GetTokensPerSecond())
	}
	return JobJSON{
		Tokens: tokens, TokensPerSecond: tokensPerSecond,
		Tags: app.OrEmpty(j.GetSpec().GetTags()), SecondsLeft: j.SecondsLeft,
		Workers: j.GetSpec().GetWorkers(), Baseline: newBaselineJSON(j.GetBaseline()),
		ID: j.GetId(), Name: j.GetSpec().GetName(), Owner: j.GetOwner(), State: StateName(j), Reason: j.GetReason(),
		Round: j.GetRound(), Rounds: j.GetRounds(), SealedRound: j.GetSealedRound(), ModelHash: j.GetModelHash(),
		KeptRound:      j.GetKeptRound(),
		TrainLoss:      scores.Training.Loss,
		ValidationLoss: scores.Validation.Loss, ValidationAccuracy: scores.Validation.Accuracy,
		TestLoss: scores.Test.Loss, TestAccuracy: scores.Test.Accuracy, SamplesPerSecond: j.GetSamplesPerSecond(),
		Tasks: j.GetTasks(), Audits: j.GetAudits(), Rewinds: j.GetRewinds(), Convicted: app.OrEmpty(j.GetConvicted()),
		SuspectTasks: j.GetSuspectTasks(), ToleratedWorkers: j.GetToleratedWorkers(),
		Coverage: newCoverageJSON(j.GetCoverage()),
		BytesUp:  j.GetBytesUp(), BytesDown: j.GetBytesDown(), BytesData: j.GetBytesData(),
		Price: j.GetPrice(), Budget: j.GetBudget(), Spent: j.GetSpent(), FeeBasisPoints: j.GetFeeBasisPoints(),
		PlayMoney:       j.GetPlayMoney(),
		AuditCommitment: j.GetAuditCommitment(), AuditKey: j.GetAuditKey(), TranscriptHash: j.GetTranscriptHash(),
		Classes: app.OrEmpty(j.GetConfusion().GetClasses()), ConfusionMatrix: confusionRows(j.GetConfusion()),
		Warnings:   app.OrEmpty(j.GetWarnings()),
		SubmitTime: app.TimeText(j.GetSubmitTime()), EndTime: app.TimeText(j.GetEndTime()),
		Spec: messageJSON(j.GetSpec()),
	}
}

// messageJSON encodes a message as JSON, with the field names of the proto files. The JSON of a job spec is a valid job
// file.
func messageJSON(m proto.Message) []byte {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		panic(err) // encoding fails only on text that is not UTF-8, which a decoded message never has
	}
	return text
}

// StateName returns a job's state as one word in lower case, such as "running".
func StateName(j *assayv1.Job) string {
	return strings.ToLower(strings.TrimPrefix(j.GetState().String(), "JOB_STATE_"))
}

// stateText returns a job's state followed by the reason for it, if there is one. The state is not repeated if the
// reason starts with the same word.
func stateText(j *assayv1.Job) string {
	if strings.HasPrefix(j.GetReason(), StateName(j)) {
		return j.GetReason()
	}
	return strings.TrimSuffix(StateName(j)+": "+j.GetReason(), ": ")
}

// scoreText formats a loss, and the accuracy if there is one. The loss must have been measured.
func scoreText(s quality.Score) string {
	if s.Accuracy == nil {
		return fmt.Sprintf("loss %.4g", *s.Loss)
	}
	return fmt.Sprintf("accuracy %.2f%%, loss %.4g", 100**s.Accuracy, *s.Loss)
}

// describeScore writes a model's score on one split, with the baseline's score beside it. It writes nothing if the
// model's score has not been measured.
func describeScore(t *app.Table, split string, model, baseline quality.Score) {
	switch {
	case model.Loss == nil:
	case baseline.Loss == nil:
		t.Row("%s\t%s", split, scoreText(model))
	default:
		t.Row("%s\t%s (baseline: %s)", split, scoreText(model), scoreText(baseline))
	}
}

// describeRounds writes how far a job has trained, from where, and which round's model it has kept.
func describeRounds(t *app.Table, j *assayv1.Job) {
	early := ""
	if j.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED && j.GetRound() < j.GetRounds() {
		early = fmt.Sprintf(", since %d validations brought no improvement", j.GetSpec().GetPatience())
	}
	t.Row("round\t%d of %d%s", j.GetRound(), j.GetRounds(), early)
	if parent := j.GetSpec().GetExtends(); parent != nil {
		t.Row("extends\tjob %s, from round %d", parent.GetJob(), parent.GetRound())
	}
	if j.GetKeptRound() > 0 {
		t.Row("kept\tthe model after %d rounds, which has the least validation loss", j.GetKeptRound())
	}
}

// describeTraining writes the part of a job's report that local runs and jobs on a cluster share: the state, the round,
// the scores and the model hash.
func describeTraining(t *app.Table, j *assayv1.Job) {
	t.Row("state\t%s", stateText(j))
	describeRounds(t, j)
	if j.GetRound() == jobinfo.FirstRound(j) {
		return
	}
	scores, baseline := quality.ScoresOf(j), cmp.Or(j.GetBaseline(), new(assayv1.Baseline))
	if scores.Training.Loss != nil && j.GetSpec().GetModel().GetPretrained() != nil {
		t.Row("training\t%s, %d tokens, %.0f tokens/s",
			scoreText(scores.Training), j.GetTokens(), j.GetTokensPerSecond())
	} else if scores.Training.Loss != nil {
		t.Row("training\t%s, %.0f samples/s", scoreText(scores.Training), j.GetSamplesPerSecond())
	}
	describeScore(t, "validation", scores.Validation,
		quality.Score{Loss: baseline.ValidationLoss, Accuracy: baseline.ValidationAccuracy})
	describeScore(t, "test", scores.Test, quality.Score{Loss: baseline.TestLoss, Accuracy: baseline.TestAccuracy})
	if baseline.GetGuess() != "" && (scores.Validation.Loss != nil || scores.Test.Loss != nil) {
		t.Row("baseline\t%s", baseline.GetGuess())
	}
	describeConfusion(t, j.GetConfusion())
	for _, doubt := range quality.Warnings(j) {
		t.Row("warning\t%s", doubt)
	}
	t.Row("model hash\t%s", j.GetModelHash())
}

// jobTitle returns a job's id, followed by its name if it has one.
func jobTitle(j *assayv1.Job) string {
	return strings.TrimSpace(j.GetId() + " " + j.GetSpec().GetName())
}

// reportJob prints the status of a job on a cluster as the command's result.
func (a *commands) reportJob(j *assayv1.Job) error {
	return a.Report(NewJobJSON(j), func(t *app.Table) {
		t.Row("job\t%s", jobTitle(j))
		if tags := j.GetSpec().GetTags(); len(tags) > 0 {
			t.Row("tags\t%s", strings.Join(tags, ", "))
		}
		describeTraining(t, j)
		if j.SecondsLeft != nil {
			t.Row("time left\tabout %s", app.RoughTime(j.GetSecondsLeft()))
		}
		if workers := j.GetSpec().GetWorkers(); workers != "" {
			t.Row("workers\t%s", workers)
		}
		if j.GetBudget() > 0 {
			t.Row("spent\t%s of %s %s",
				app.Piconero(j.GetSpent()), app.Piconero(j.GetBudget()), app.Currency(j.GetPlayMoney()))
		}
		if j.GetTasks() == 0 {
			return
		}
		t.Row("checks\t%d audits, for %d accepted results, redone ones included; rewinds: %d",
			j.GetAudits(), j.GetTasks(), j.GetRewinds())
		describeCoverage(t, j.GetCoverage())
		t.Row("tolerates\t%d of its workers being dishonest, by its rule or its guard", j.GetToleratedWorkers())
		for _, id := range j.GetConvicted() {
			t.Row("convicted\t%s", id)
		}
		warnOfSuspects(t, j)
		t.Row("transcript hash\t%s", cmp.Or(j.GetTranscriptHash(), "none until the first seal"))
		t.Row("audit commitment\t%s", j.GetAuditCommitment())
	})
}

// warnOfSuspects writes a warning if a job's model includes unchecked tasks of a convicted peer.
func warnOfSuspects(t *app.Table, j *assayv1.Job) {
	if j.GetSuspectTasks() > 0 {
		t.Row("warning\t%d tasks in the model rest on the word of a convicted peer; a replay tells if any is wrong",
			j.GetSuspectTasks())
	}
}

// Failure returns nil for a job that has succeeded, and otherwise an error with the reason for the job's state.
func Failure(j *assayv1.Job) error {
	if j.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	return fmt.Errorf("the job has not succeeded: %s", j.GetReason())
}
