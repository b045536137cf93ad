"""Prints the ids that apply_chat_template gives for a JSON list of chats on standard input.

The ids come from the model's tokenizer.json as it stands.
"""

import json
import sys

from transformers import PreTrainedTokenizerFast

tokenizer = PreTrainedTokenizerFast.from_pretrained(sys.argv[1])
chats = json.load(sys.stdin.buffer)
json.dump(tokenizer.apply_chat_template(chats, return_dict=True)["input_ids"], sys.stdout)
