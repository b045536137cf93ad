"""Downloads the tokenizers and settings of the models in models.txt into the Hub's cache.

With --weights, it downloads the whole checkpoints that the long tests need instead.
Some mirrors of the Hub lack the chat model, so its absence is reported and is no failure.
"""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

FILES = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.jinja"]
CHECKPOINTS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-cased",
]

names, files = Path(__file__).with_name("models.txt").read_text().split(), FILES
if "--weights" in sys.argv:
    names, files = CHECKPOINTS, [*FILES, "generation_config.json", "model.safetensors"]

for name in names:
    try:
        snapshot_download(name, allow_patterns=files)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        if not name.endswith("-Instruct"):
            raise
        print(f"The tests of {name} will be skipped: {error}")
