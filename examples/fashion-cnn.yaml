# A small convolutional network on the full Fashion-MNIST; fashion.yaml says where that is.
name: fashion-cnn
dataset: {source: /usr/share/datasets/fashion-mnist}
model: {cnn: {channels: [32, 64], hidden: [128]}}
epochs: 3
slots: 2
batch_size: 32
optimizer: {adam: {lr: 0.002}}
schedule: {cosine: {}}
