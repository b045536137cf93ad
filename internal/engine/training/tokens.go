package training

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/pretrained"
)

// A job that tunes a pretrained model reads rows of tokens, of which only some are trained. Each slot divides the sum
// of its tokens' losses by the mean number of trained tokens in all slots' batches. The mean of the slots' gradients is
// then the gradient of the mean loss over the round's tokens, whichever slots read them.

// tunes reports whether the job tunes a pretrained model.
func (c *Config) tunes() bool { return c.Model.Pretrained != nil }

// checkTokens returns an error unless the job's data and loss fit its pretrained model.
func (j *Job) checkTokens() error {
	p, data := j.Model.Pretrained, j.Data
	switch {
	case p == nil && data.Storage == dataset.Tokens:
		return errors.New("the data holds tokens, which only a pretrained model reads")
	case p == nil:
		return nil
	case data.Storage != dataset.Tokens:
		return fmt.Errorf("a pretrained model reads tokens, and the data is stored as %s", data.Storage)
	case data.Vocabulary > p.Config.Vocabulary:
		return fmt.Errorf("the data has a vocabulary of %d tokens, and the model knows only %d",
			data.Vocabulary, p.Config.Vocabulary)
	case data.Inputs() > p.Config.Positions:
		return fmt.Errorf("a row has %d tokens, and the model reads at most %d", data.Inputs(), p.Config.Positions)
	case len(data.Classes) != p.Tuning.Classes:
		return fmt.Errorf("the data has %d classes, and the model has %d", len(data.Classes), p.Tuning.Classes)
	case j.Loss.Kind != CrossEntropy || j.Loss.Smoothing != 0 || j.Loss.ClassWeights != nil:
		return errors.New("a pretrained model trains with cross_entropy, without label smoothing or class weights")
	case j.Augmentation != dataset.Augmentation{}:
		return errors.New("tokens cannot be flipped or cropped")
	}
	return nil
}

// addTokenLoss adds a pretrained model to the pass, and sets the pass's objective. It returns each token's loss, and
// what tells whether the token was predicted: an encoder's logits, or else a 1 or a 0.
func (j *Job) addTokenLoss(p *pass, training bool) (losses, predictions graph.Value) {
	g, m, batch := &p.Graph, j.Model.Pretrained, graph.Shape{j.BatchSize, j.Data.Inputs()}
	p.tensors = m.Declare(g, weightsPort)
	out := m.Apply(g, pretrained.Call{
		IDs: g.Input(inputsPort, batch), Positions: g.Input(positionsPort, batch),
		Ranges:  g.Input(rangesPort, graph.Shape{batch[0], batch[1], 2}),
		Trained: p.tensors, Training: training, Seed: j.Seed,
		Counter: g.Input(counterPort, graph.Shape{graph.CounterSize}),
	})
	var sum graph.Value
	if targets := g.Input(targetsPort, graph.Shape{batch.Size()}); m.Config.Encoder {
		predictions = out.Logits(g)
		losses = g.NegativeLogLikelihoodLoss(g.LogSoftmax(predictions), targets)
		sum = g.ReduceSum(losses, 0, 1)
	} else {
		entropy := g.LinearCrossEntropy(out.Hidden, out.Head, targets)
		sum, losses, predictions = entropy.Sum, entropy.Losses, entropy.Hits
	}
	p.objective = g.Div(sum, g.Input(divisorPort, graph.Shape{1}))
	p.losses = p.objective
	return losses, predictions
}

func (j *Job) planTokenEvaluation() (err error) {
	var p pass
	j.outputs = max(len(j.Data.Classes), 1)
	j.evaluate, err = p.Plan(j.addTokenLoss(&p, false))
	return err
}

// feedTokens gives a program the listed rows of tokens. For a training batch, it also gives the divisor of the loss.
func (x *Executor) feedTokens(p graph.Program, split dataset.Split, rows []int, batch int) error {
	divisor, err := float32(1), x.rows.ReadTokens(split, rows, x.tokens)
	if err == nil && split == dataset.Train {
		divisor, err = x.meanTrainedTokens(batch)
	}
	if err != nil {
		return err
	}
	return errors.Join(p.Set(inputsPort, x.tokens.IDs), p.Set(targetsPort, x.tokens.Targets),
		p.Set(positionsPort, x.tokens.Positions), p.Set(rangesPort, x.tokens.Ranges),
		p.Set(divisorPort, []float32{divisor}))
}

// meanTrainedTokens returns the mean number of trained tokens in the slots' batches of this number.
func (x *Executor) meanTrainedTokens(batch int) (float32, error) {
	total := 0
	for slot := range x.job.Slots {
		count, err := x.rows.TrainedTokens(x.job.order().Batch(batch, slot))
		if err != nil {
			return 0, err
		}
		total += count
	}
	return float32(float64(total) / float64(x.job.Slots)), nil
}

// evaluateTokens computes one piece of an evaluation of a pretrained model.
func (x *Executor) evaluateTokens(weights []float32, t Task, update Update) error {
	j, e := x.job, x.machine.Engine
	result, confusion := make([]float32, j.evaluate.ResultSize), update[pieceSums:]
	losses, predictions := result[:len(x.tokens.IDs)], result[len(x.tokens.IDs):]
	var (
		loss           float64
		trained, right int
	)
	clear(confusion)
	for rows := range slices.Chunk(j.rowsOf(t), j.BatchSize) {
		feed := func(p graph.Program) error { return x.feed(p, t.Split, rows, t.Round, t.Index) }
		if err := x.run(j.evaluate, weights, result, feed); err != nil {
			return err
		}
		loss += float64(e.Sum(losses))
		for i, target := range x.tokens.Targets {
			if target < 0 {
				continue
			}
			isRight := predictions[i] == 1
			if j.Model.Pretrained.Config.Encoder {
				predicted := kernel.ArgMax(predictions[i*j.outputs:][:j.outputs])
				isRight = predicted == int(target)
				if x.observe != nil {
					x.observe(target, float32(predicted))
				}
				if cell := int(target)*j.outputs + predicted; cell < len(confusion) {
					confusion[cell]++
				}
			}
			trained++
			if isRight {
				right++
			}
		}
	}
	update[0], update[1], update[2] = float32(loss), float32(trained), float32(right)
	return nil
}

// ModelHash returns the hash that identifies a model, given the Hash of its weights. The two are the same, except that
// the hash of a pretrained model also covers its base.
func (j *Job) ModelHash(weights blob.Hash) blob.Hash {
	if j.tunes() {
		return j.Model.Pretrained.Hash(weights)
	}
	return weights
}

// BaseBytes returns the size of the base that an Executor reads from outside the model's file, or 0 if there is none.
func (j *Job) BaseBytes() int64 {
	if len(j.train.Frozen) == 0 || j.Model.BaseManifest() == nil {
		return 0
	}
	return j.Model.BaseManifest().Bytes()
}

// TokensPerRound returns the mean number of tokens that all slots together read in one round, without the padding. It
// is 0 for a job that does not read tokens.
func (c *Config) TokensPerRound() float64 {
	return float64(c.RowsPerRound()) * float64(c.Data.Train.Tokens) / float64(max(c.Data.Train.Rows, 1))
}

// Tokens returns about how many tokens the job's training tasks read in all.
func (c *Config) Tokens() uint64 { return uint64(c.TokensPerRound() * float64(c.Rounds-c.First)) }
