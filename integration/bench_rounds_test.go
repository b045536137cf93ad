//go:build unix

package integration

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// secondsOf returns how long a function takes.
func secondsOf(f func()) float64 {
	began := time.Now()
	f()
	return time.Since(began).Seconds()
}

// BenchmarkWholeTraining times all of assay train on Fashion-MNIST: reading the files, training, scoring the test rows,
// and saving the model. PyTorch's time leaves out starting Python and importing torch.
func BenchmarkWholeTraining(b *testing.B) {
	const batch = 256
	python, data := pytorch(b), fashion(b)
	for _, c := range []struct {
		work, model string
		rounds      int
	}{
		{"mlp", "{mlp: {hidden: [512, 512]}}", 1200},
		{"cnn", "{cnn: {channels: [32, 64], hidden: [128]}}", 120},
	} {
		b.Run(c.work, func(b *testing.B) {
			file := jobtest.File(b, fmt.Sprintf(`
dataset: {source: %q}
model: %s
rounds: %d
slots: 1
batch_size: %d
optimizer: {sgd: {lr: 0.01}}
aggregation: {mean: {}}`, data, c.model, c.rounds, batch))
			samples := float64(c.rounds * batch)
			byTurns(b, "samples/s", func() float64 {
				return samples / secondsOf(func() { train(b, file, "--threads", "2") })
			}, func() float64 {
				return samples / decode[float64](b, output(b, rival(b, python, "--threads", "2", "--work", c.work,
					"--size", fmt.Sprint(batch), "--whole", data, fmt.Sprint(c.rounds))))
			})
		})
	}
}

// BenchmarkWholeTuning times all of assay train for one epoch of DistilBERT, on every twentieth row of banking77.
// Both sides take the same number of steps. PyTorch's time leaves out starting Python and importing its libraries.
func BenchmarkWholeTuning(b *testing.B) {
	const model, every = "distilbert/distilbert-base-uncased", 20
	python, sets, data := jobtest.Python(b, "torch", "transformers"), hubtest.TextSets(b), b.TempDir()
	hubtest.NeedCheckpoint(b, model)
	for _, name := range []string{"train.csv", "test.csv"} {
		whole, err := os.ReadFile(filepath.Join(sets, "banking77", name))
		jobtest.Check(b, err)
		rows, err := csv.NewReader(bytes.NewReader(whole)).ReadAll()
		jobtest.Check(b, err)
		var kept [][]string
		for group := range slices.Chunk(rows, every) { // The first group starts with the header.
			kept = append(kept, group[0])
		}
		var text strings.Builder
		jobtest.Check(b, csv.NewWriter(&text).WriteAll(kept))
		modeltest.Write(b, data, name, text.String())
	}
	file := jobtest.File(b, modeltest.Job(model, "", data, ", text: text, label: category")+
		"epochs: 1\nslots: 1\nbatch_size: 6")
	var trained struct{ Rounds int }
	byTurns(b, "runs/s", func() float64 {
		return 1 / secondsOf(func() {
			trained = assay[struct{ Rounds int }](b, "train", file, "--out", b.TempDir(), "--threads", "2")
		})
	}, func() float64 {
		return 1 / decode[float64](b, output(b, rival(b, python, "--threads", "2",
			"--tune", model, data, fmt.Sprint(trained.Rounds))))
	})
	b.ReportMetric(float64(trained.Rounds), "rounds")
}

// BenchmarkShareOfEncodings reports what share of a round of fashion-one-bit.yaml goes to encoding and decoding.
func BenchmarkShareOfEncodings(b *testing.B) {
	example, err := os.ReadFile("../examples/fashion-one-bit.yaml")
	jobtest.Check(b, err)
	for _, encoding := range []string{"one_bit", "int8"} {
		b.Run(encoding, func(b *testing.B) {
			job, m := jobtest.Load(b, strings.NewReplacer("one_bit", encoding,
				"/usr/share/datasets/fashion-mnist", fashion(b)).Replace(string(example))), jobtest.CPU(b)
			solo := job.NewSolo(job.Initial(), m, job.Fetch)
			defer solo.Close()
			values := make([]float32, job.Model.Size())
			words := make([]float32, codec.Size(job.Encoding, len(values)))
			var shares []float64
			for range job.Rounds / 2 {
				round := secondsOf(func() { jobtest.Check(b, solo.Round()) })
				// A round encodes and decodes each slot's update, and the change to the model.
				shares = append(shares, secondsOf(func() {
					for range job.Slots + 1 {
						codec.Encode(m.Engine, job.Encoding, words, solo.State.Weights, random.Stream{}, codec.Unbiased)
						codec.Decode(m.Engine, job.Encoding, values, words, random.Stream{})
					}
				})/round)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(shares), "share")
		})
	}
}
