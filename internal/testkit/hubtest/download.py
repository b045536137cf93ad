"""Downloads the tokenizers and settings of the models in models.txt into the Hub's cache.

Some mirrors of the Hub lack the chat model, so its absence is reported and is no failure.
"""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

FILES = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.jinja"]

for name in Path(__file__).with_name("models.txt").read_text().split():
    try:
        snapshot_download(name, allow_patterns=FILES)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        if not name.endswith("-Instruct"):
            raise
        print(f"The tests of {name} will be skipped: {error}")
