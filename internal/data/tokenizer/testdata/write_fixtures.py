"""Writes a small tokenizer in the style of each family of models, with its ids for awkward texts.

Run this script in its own folder, with the tokenizers library installed.
"""

import json
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "",
    " ",
    "The worker computes an update, and the verifier computes the same update again.",
    "  two spaces first,   three between, and two last  ",
    "tabs\tand\nlines\r\n\r\n  \n indented\x0b\x0c\x1c\x85 and\u00a0no-break\u3000wide",
    "It's THEY'RE we'Ll don\u2019t it'\u017f 'quoted'",
    "1234567 3.14159 1,000 \u00bd \u00b2 \u0663\u0664 \u2167 x86_64",
    "caf\u00e9 cafe\u0301 \u0130stanbul STRA\u1e9eE \u039f\u0394\u039f\u03a3 \ufb01ne \u212b",
    "\u4f60\u597d\uff0c\u4e16\u754c \u3053\u3093\u306b\u3061\u306f \ud55c \u1112\u1161\u11ab",
    "\u0645\u0631\u062d\u0628\u0627 \u0928\u092e\u0938\u094d\u0924\u0947 \u202eback\u202c",
    "\U0001f469\u200d\U0001f52c \U0001f1e9\U0001f1ea \u2764\ufe0f \U0001fae0 \U0010ffff",
    "nul\x00 del\x7f soft\u00adhyphen \ufeffmark \ufffd zero\u200bwidth \u2581block",
    "a" + "\u0301\u0323\u0308" * 15 + "b",
    "x" * 150 + " " + "=" * 70,
    "<s>first</s> <s> second </s></s><s",
    "left  <mask>  right<mask>update",
    "a worker, the workers, coworker WORKER <tool><tool_call>",
    "$1+2^3|4~5 `code` <b>&amp; \u00bfqu\u00e9? \u201cquotes\u201d \u2014 \u2026",
]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<unk>", "<s>", "</s>"]
START = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])


def byte_level(split: pre.PreTokenizer, ignore_merges: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = split
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=SPECIAL, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def by_pattern(digits: str) -> pre.PreTokenizer:
    words = pre.Split(Regex(WORDS % digits), "isolated")
    return pre.Sequence([words, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def sentence_piece(split: pre.PreTokenizer | None, byte_fallback: bool = True) -> Tokenizer:
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=150, special_tokens=SPECIAL)
    trained.train_from_iterator(TEXTS[:6], trainer)
    model = json.loads(trained.to_str())["model"]
    vocab, merges = model["vocab"], [tuple(pair) for pair in model["merges"]]
    for byte in range(0xF0):  # The highest bytes are left out, so that emoji are unknown.
        vocab[f"<0x{byte:02X}>"] = len(vocab)
    options = {"unk_token": "<unk>", "fuse_unk": byte_fallback, "byte_fallback": byte_fallback}
    tokenizer = Tokenizer(models.BPE(vocab, merges, **options))
    tokenizer.pre_tokenizer, tokenizer.post_processor = split, START
    return tokenizer


def word_piece(lowercase: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
    tokenizer.normalizer = norm.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    trainer = trainers.WordPieceTrainer(vocab_size=260, special_tokens=SPECIAL)
    tokenizer.train_from_iterator(TEXTS[:-1], trainer)
    return tokenizer


def families() -> dict[str, Tokenizer]:
    digits = pre.Digits(individual_digits=True)
    all_of = {
        "gpt2": byte_level(pre.ByteLevel(add_prefix_space=True)),
        "smollm2": byte_level(pre.Sequence([digits, pre.ByteLevel(add_prefix_space=False)])),
        "llama3": byte_level(by_pattern("{1,3}"), ignore_merges=True),
        "qwen": byte_level(by_pattern("")),
        "llama2": sentence_piece(None),
        "mistral": sentence_piece(pre.Metaspace(prepend_scheme="first", split=False)),
        "unknowns": sentence_piece(pre.Sequence([pre.Digits(), pre.Metaspace()]), False),
        "bert-cased": word_piece(lowercase=False),
        "bert-uncased": word_piece(lowercase=True),
    }
    all_of["llama3"].post_processor = processors.Sequence([processors.ByteLevel(), START])
    all_of["qwen"].normalizer = norm.NFC()
    all_of["llama2"].normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    all_of["unknowns"].normalizer = norm.Sequence([norm.NFKC(), norm.Lowercase()])
    return all_of


for name, made in families().items():
    made.add_special_tokens([*SPECIAL, AddedToken("<mask>", lstrip=True, rstrip=True)])
    made.add_tokens(["<tool>", "<tool>_", "<tool_call>", AddedToken("worker", single_word=True)])
    cases = [{"text": text, "ids": made.encode(text).ids} for text in TEXTS]
    fixture = {"tokenizer": json.loads(made.to_str()), "cases": cases}
    Path(f"{name}.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")
