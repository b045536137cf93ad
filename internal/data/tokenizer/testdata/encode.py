"""Prints the ids that the tokenizers library gives for a JSON list of texts on standard input."""

import json
import sys

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1])
tokenizer.no_truncation()
tokenizer.no_padding()
json.dump([tokenizer.encode(text).ids for text in json.load(sys.stdin.buffer)], sys.stdout)
