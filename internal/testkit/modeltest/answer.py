"""Loads saved models as a user of transformers and peft would, and asks each one some questions.

Standard input is a JSON list of requests, and standard output has a list of answers for each.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM, AutoPeftModelForSequenceClassification
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


def classify(folder: Path, texts: list[str]) -> list[dict[str, Any]]:
    options = {"dtype": torch.float32}
    if (folder / "adapter_config.json").exists():
        names = json.loads((folder / "id2label.json").read_text())
        options["id2label"] = {int(number): name for number, name in names.items()}
        model = AutoPeftModelForSequenceClassification.from_pretrained(folder, **options)
    else:
        model = AutoModelForSequenceClassification.from_pretrained(folder, **options)
    tokenizer, answers = AutoTokenizer.from_pretrained(folder), []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        probability, best = model.eval()(input_ids=ids).logits[0].softmax(-1).max(-1)
        name = model.config.id2label[best.item()]
        answers.append({"text": name, "probability": probability.item()})
    return answers


def generate(folder: Path, prompts: list[str], length: int) -> list[dict[str, Any]]:
    is_adapter = (folder / "adapter_config.json").exists()
    kind = AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM
    model = kind.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer, answers = AutoTokenizer.from_pretrained(folder), []
    # peft reads the base's settings for generating, so the folder's own are passed on.
    stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    for prompt in prompts:
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": prompt}]
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
        else:
            ids = tokenizer(prompt).input_ids
        inputs = torch.tensor([ids])
        output = model.generate(
            input_ids=inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            max_new_tokens=length,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )[0, len(ids) :].tolist()
        text = tokenizer.decode([token for token in output if token not in stops])
        answers.append({"text": text, "prompt_ids": ids, "output_ids": output})
    return answers


def answer(request: dict[str, Any]) -> list[dict[str, Any]]:
    folder = Path(request["folder"])
    if request["length"] == 0:
        return classify(folder, request["prompts"])
    return generate(folder, request["prompts"], request["length"])


with torch.no_grad():
    json.dump([answer(request) for request in json.load(sys.stdin)], sys.stdout)
