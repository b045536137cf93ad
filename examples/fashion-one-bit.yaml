# Fashion-MNIST for slow links: 32 steps on a worker between rounds, and one bit a value
# each way. fashion.yaml says where the data is.
name: fashion-one-bit
dataset: {source: /usr/share/datasets/fashion-mnist}
model: {mlp: {hidden: [128]}}
rounds: 100
slots: 7
batch_size: 32
local: {steps: 32, optimizer: {sgd: {lr: 0.1}}}
optimizer: {sgd: {lr: 0.7, momentum: 0.9, nesterov: true}}
schedule: {linear: {}}
encoding: {one_bit: {}}
aggregation: {multi_krum: {byzantine: 2}}
