# ResNet-50 on your own copy of CIFAR-100. source may be the binary version's folder or
# archive, or images as train/CLASS/*.png and test/CLASS/*.png.
name: cifar-resnet
dataset:
  source: cifar-100-binary.tar.gz
  normalize: {mean: [0.507, 0.487, 0.441], std: [0.267, 0.256, 0.276]}
  flip: true
  crop: 4
model: {resnet: {depth: 50}}
epochs: 30
slots: 2
batch_size: 32
optimizer: {adamw: {lr: 0.0003, weight_decay: 0.05}}
schedule: {cosine: {}, warmup: 20}
clip_norm: 5
