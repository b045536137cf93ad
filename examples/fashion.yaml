# The full Fashion-MNIST. source is a folder with its four IDX files, gzipped or not;
# this one is where Debian's dataset-fashion-mnist package puts them.
name: fashion
dataset: {source: /usr/share/datasets/fashion-mnist}
model: {mlp: {hidden: [512, 512]}}
epochs: 8
slots: 5
batch_size: 128
optimizer: {adam: {lr: 0.002}}
schedule: {cosine: {}}
