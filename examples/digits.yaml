# The demo's job. Only dataset and model are required; docs/job-file.md has the rest.
name: digits
seed: 1
dataset: {name: mnist-small}
model: {mlp: {hidden: [128]}}
rounds: 300
slots: 7
batch_size: 32
optimizer: {adam: {lr: 0.003}}
aggregation: {multi_krum: {byzantine: 2}}
audit_rate: 0.1
heal_window: 500
min_workers: 1
