"""Prints the texts that the tokenizers library gives for JSON lists of ids on standard input."""

import json
import sys

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1])
json.dump(tokenizer.decode_batch(json.load(sys.stdin), skip_special_tokens=False), sys.stdout)
