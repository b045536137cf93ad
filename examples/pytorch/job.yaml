# walk.py writes these two files.
name: spirals
dataset: {source: spirals.npz, validation: 0.1}
model: {onnx: {path: net.onnx}}
optimizer: {adam: {lr: 0.01}}
