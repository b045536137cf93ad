# Five parties fit a line under Multi-Krum, without audits. docs/parties.md explains the example.
name: parties-multi-krum
dataset: {source: data, slots_by: file, standardize: false, standardize_labels: false}
model: {linear: {}, init: {path: start.safetensors}}
rounds: 300
batch_size: 8
optimizer: {sgd: {lr: 0.1}}
schedule: {step: {at: [200, 250]}}
slot_noise: 0.5
clip_norm: 20
aggregation: multi_krum
audit_rate: 0
