# Teaches a small chat model to answer questions about Assay. The first run downloads the model, of 270 MB.
#
#   assay train examples/fine-tune.yaml
#   assay predict runs/fine-tune "What happens if the leader fails?"
model: {pretrained: {source: HuggingFaceTB/SmolLM2-135M-Instruct}, lora: {rank: 16}}
dataset: {source: chats.jsonl}
