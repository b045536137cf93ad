package golden

// Jobs lists a small job for each part of the arithmetic.
var Jobs = []Job{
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

// Tunings holds the model's hash for each of training.SmallTunings.
var Tunings = map[string]string{
	"llama":      "ae8e42d6ba5f98419a7e99e03301b75474ccbf80e1e4b00333f746caf360d66d",
	"mistral":    "cf9bbf3e9e9e0e8dfe7834dbd709fc85612f1722b671f7acd3f6907abfdcac80",
	"qwen2":      "c809550c8a202f023df9d46bd0e01be51578b48d58dc633fa1e97b9f866d9009",
	"qwen3":      "fe63ba99ee7260c5cfe421bbe5d788ebbd5a2709057e5e6556210af084d12115",
	"gpt2":       "95e60a6a9e32f738ee40225e11c8b754721458249e3911f11412f60b6dd767c7",
	"bert":       "84452992e4edcb1273c7438295905fdeb493403ceef43ec2a66408333964b809",
	"distilbert": "4a2739dfc4534046d6afbffd252d7d504667a7abec83da61698bffe7b3cbc39e",
}
