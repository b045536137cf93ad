"""Trains a model with transformers and peft, on the recipe and the batches of an Assay job.

modeltest.Reference writes the plan whose path is this script's argument, and reads the JSON that
the script prints. Examples are padded here and never packed, as most trainers would have them.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

# An example has ids, and for each id the label that must be predicted from it, or -1.
Example = dict[str, list[int]]
EXAMPLES_AT_ONCE = 8


def load(plan: dict[str, Any]) -> torch.nn.Module:
    """Returns the model with the weights that the job starts from."""
    kind, options = AutoModelForCausalLM, {"dtype": torch.float32}
    if plan["classes"]:
        kind, options["num_labels"] = AutoModelForSequenceClassification, plan["classes"]
    if plan["is_adapter"]:
        base = kind.from_pretrained(plan["base"], **options)
        return PeftModel.from_pretrained(base, plan["start"], is_trainable=True)
    return kind.from_pretrained(plan["start"], **options)


def make_optimizer(spec: dict[str, Any], model: torch.nn.Module) -> torch.optim.Optimizer:
    """Returns the optimizer of a resolved job, whose settings have the names of PyTorch's."""
    [(name, settings)] = spec.items()
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    return kinds[name]([p for p in model.parameters() if p.requires_grad], **settings, fused=True)


def scores(
    model: torch.nn.Module, examples: list[Example]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields the logits and the targets of the trained tokens, for a few examples at a time."""
    examples = sorted(examples, key=lambda example: len(example["ids"]))
    for first in range(0, len(examples), EXAMPLES_AT_ONCE):
        some = examples[first : first + EXAMPLES_AT_ONCE]
        width = len(some[-1]["ids"])
        ids = torch.tensor([e["ids"] + [-1] * (width - len(e["ids"])) for e in some])
        targets = torch.tensor([e["targets"] + [-1] * (width - len(e["ids"])) for e in some])
        logits = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).logits
        if logits.dim() == 2:  # A classifier's one target is on the first token.
            yield logits, targets[:, 0]
        else:
            yield logits[targets >= 0], targets[targets >= 0]


def count_trained(examples: list[Example]) -> int:
    return sum(target >= 0 for example in examples for target in example["targets"])


def evaluate(model: torch.nn.Module, examples: list[Example]) -> dict[str, float]:
    loss, right, count = 0.0, 0, max(count_trained(examples), 1)
    with torch.no_grad():
        for logits, targets in scores(model.eval(), examples):
            loss += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
            right += int((logits.argmax(-1) == targets).sum())
    return {"loss": loss / count, "accuracy": right / count}


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_text())
    torch.manual_seed(1)
    model = load(plan).train()
    optimizer = make_optimizer(plan["optimizer"], model)
    [group] = optimizer.param_groups
    rate, losses = group["lr"], []
    for step in plan["rounds"]:
        group["lr"], count, total = rate * step["factor"], count_trained(step["examples"]), 0.0
        optimizer.zero_grad()
        for logits, targets in scores(model, step["examples"]):
            loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / count
            loss.backward()
            total += loss.item()
        if plan["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(group["params"], plan["clip_norm"])
        optimizer.step()
        losses.append(total)
    model.save_pretrained(plan["out"])
    result = {split: evaluate(model, plan[split] or []) for split in ["validation", "test"]}
    json.dump({"losses": losses, **result}, sys.stdout)


main()
