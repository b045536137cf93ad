# A small language model. source is any plain text; Newton's Opticks comes with Go:
#   cp "$(go env GOROOT)/src/testdata/Isaac.Newton-Opticks.txt" examples/text.txt
#   assay train examples/gpt.yaml && assay predict runs/gpt "The Rays of Light "
name: gpt
dataset: {source: text.txt, validation: 0.02}
model: {gpt: {layers: 2, heads: 4, width: 128, context: 64}}
rounds: 600
slots: 2
batch_size: 8
optimizer: {adamw: {lr: 0.004}}
schedule: {cosine: {floor: 0.1}, warmup: 30}
clip_norm: 1
