package training_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// These hashes define arithmetic version 1. A change that alters one of them needs a new arithmetic version, and must
// leave these hashes as they are.
var golden = []struct{ name, job, hash string }{
	{"linear", `
model: {linear: {}}
rounds: 12
slots: 1
optimizer: {sgd: {lr: 0.1}}`, "4aeaa7c24559f6363f5b21e4bdd7c63a9cc40e7a11de7c5066852cdbff519e94"},
	{"momentum", `
model: {mlp: {hidden: [33, 17]}}
rounds: 8
slots: 3
batch_size: 19
optimizer: {sgd: {lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 0.001}}
schedule: {step: {at: [3, 6], factor: 0.5}}`, "0581f4b31d1dded74dae382c98f21312b68e0ed70e7ca69a1ac752a90812dad4"},
	{"adam", `
model: {mlp: {hidden: [24]}}
rounds: 6
optimizer: {adam: {lr: 0.003}}
schedule: {linear: {}}
aggregation: {multi_krum: {}}`, "214bd0978cef5b49a5d0fa45854ea12162c6afef5fbfbd0654076b6ea906340b"},
	{"adamw", `
seed: 18446744073709551615
model: {mlp: {hidden: [8]}}
rounds: 4
slots: 5
batch_size: 300
optimizer: {adamw: {lr: 0.01, weight_decay: 0.1}}
schedule: {cosine: {floor: 0.1}, warmup: 2}
aggregation: {krum: {byzantine: 1}}`, "b852ee1910a87f1c56415ad27a7dcc34791ffd7ac4c7f5dc73081809f542f94a"},
	{"bulyan", `
model: {linear: {}}
rounds: 4
slots: 8
aggregation: {bulyan: {}, clipping: {}}`, "1b314b8a0af89ac1bbe88f3f3b55f9d7c415b5c2152d2f2452e65c1f2c9c01c8"},
	{"median", `
model: {linear: {}}
rounds: 4
slots: 6
aggregation: {median: {}}
gradient_noise: 0.01`, "49dc2c3c1e0a7807a0aa443352ece5936773a0df8d517bb382d0a935701614e8"},
	{"trimmed_mean", `
model: {linear: {}}
rounds: 4
aggregation: {trimmed_mean: {}, mixing: {}, clipping: {norm: 1.3}}`,
		"bcedf8b625ecbe4e526a92b7906043976b485ca1466155c19e0803787a682ae8"},
	{"cnn", `
dataset: {name: mnist-small, normalize: {mean: [0.13], std: [0.31]}, flip: true, crop: 2}
model: {cnn: {channels: [3, 5], hidden: [9]}}
loss: {cross_entropy: {label_smoothing: 0.1}}
clip_norm: 0.1
rounds: 3
slots: 2`, "f0c851fd9eed19fd084504ea5ae68ea13048ab76b502041dfb0d941435342dc1"},
	{"resnet", `
model: {resnet: {depth: 50, width: 1}, freeze: [bn1]}
rounds: 2
slots: 5
batch_size: 6
aggregation: {multi_krum: {}}`, "2db21d58a83ccff2a54549c49c8ace6a39ca8664e2d3d9b981f06d171db26019"},
	{"bfloat16", `
model: {linear: {}}
rounds: 3
encoding: {bfloat16: {}}
aggregation: {multi_krum: {}}`, "3bb60895b4e98f4fc0b957c57d93a61bb52da9e4b9b591e5615f3367a6f17183"},
	{"int8", `
model: {linear: {}}
rounds: 3
slots: 2
local: {steps: 3, optimizer: {adamw: {}}}
optimizer: {sgd: {lr: 1}}
encoding: {int8: {}}`, "d1d8feb622eb992c5a970fcea512a5f9e0581dfcc6c4fd95cb5249d490291630"},
	{"one_bit", `
model: {resnet: {depth: 18, width: 1}}
rounds: 2
slots: 2
batch_size: 4
local: {steps: 2, optimizer: {sgd: {lr: 0.01, momentum: 0.5}}}
optimizer: {sgd: {lr: 0.7, momentum: 0.9, nesterov: true}}
encoding: {one_bit: {}}`, "497c2d5f76a7326d89dcd0d9aed3814ae39cd01a8f9cf8ec158110d1d68a766c"},
	{"buckets", `
model: {linear: {}}
rounds: 4
slots: 15
bucket_size: 3
aggregation: {multi_krum: {}}`, "6b3638ec9ad751d4e46523b1456213c2fe996b53308dbf26b33ec33e38f5652f"},
	{"gpt", `
dataset: {source: TEXT}
model: {gpt: {layers: 1, heads: 3, width: 18, context: 21}}
rounds: 4
slots: 2
batch_size: 3`, "2d969ea4ad9a38cf5572e40a07c2ca082358acfdee6435e89838be3551785e72"},
}

func TestGoldenHashes(t *testing.T) {
	prose := filepath.Join(t.TempDir(), "prose.txt")
	text := bytes.Repeat([]byte("the same bits on any machine and through any fault\n"), 20)
	jobtest.Check(t, os.WriteFile(prose, text, 0o644))
	for _, g := range golden {
		text := strings.Replace(g.job, "TEXT", strconv.Quote(prose), 1)
		if !strings.Contains(text, "dataset:") {
			text += "\ndataset: {name: mnist-small}"
		}
		job := jobtest.Load(t, text)
		var first *jobtest.Result
		for _, path := range kernel.Paths() {
			for threads := 1; threads <= 2; threads++ {
				t.Run(fmt.Sprintf("%s/%s/%d", g.name, path, threads), func(t *testing.T) {
					e, err := kernel.New(path, threads)
					jobtest.Check(t, err)
					got := job.Finish(job.Initial(), training.CPU(e))
					if first == nil {
						first = &got
					}
					if got.Hash != g.hash || got.Diverged != nil {
						t.Errorf("hash %s (%v), want %s", got.Hash, got.Diverged, g.hash)
					}
					if !reflect.DeepEqual(got.Metrics, first.Metrics) || got.Loss != first.Loss {
						t.Errorf("metrics %+v and loss %v, but on another path %+v and %v",
							got.Metrics, got.Loss, first.Metrics, first.Loss)
					}
				})
			}
		}
	}
}
