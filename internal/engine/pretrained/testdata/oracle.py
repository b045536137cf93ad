"""Trains the cases that oracle_test.go describes, with transformers and peft.

Each argument is a folder with a case.json. The results go into results.f32 in that folder.
Every example runs alone and without padding, so nothing here resembles Assay's packing.

To renew the fixtures beside this file, run: go test ./internal/engine/pretrained -update
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import peft
import safetensors.torch
import torch
import transformers

TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def read_tensors(path: Path, entries: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """Returns the tensors that a file holds one after another."""
    data, offset, tensors = bytearray(path.read_bytes()), 0, {}
    for entry in entries:
        count = int(np.prod(entry["shape"]))
        flat = torch.frombuffer(data, dtype=TYPES[entry["dtype"]], count=count, offset=offset)
        tensors[entry["name"]] = flat.reshape(entry["shape"]).clone()
        offset += flat.nbytes
    return tensors


def load_model(folder: Path, case: dict[str, Any]) -> torch.nn.Module:
    """Returns the case's model with Assay's initial values in the tensors that are new."""
    if not case["Source"]:
        base = read_tensors(folder / "base.bin", case["Base"])
        safetensors.torch.save_file(base, folder / "model.safetensors", {"format": "pt"})
    labels = {"num_labels": case["Classes"]} if case["Classes"] else {}
    model, report = getattr(transformers, case["Architecture"]).from_pretrained(
        case["Source"] or folder, dtype=torch.float32, output_loading_info=True, **labels
    )
    start = read_tensors(folder / "start.bin", case["Trained"])
    if case["LoRA"] is None:
        for name, parameter in model.named_parameters():
            parameter.requires_grad = name in start
        model.load_state_dict({name: start[name] for name in report["missing_keys"]}, strict=False)
        return model.eval()

    adapter = case["Adapter"]
    config = peft.LoraConfig(
        r=case["LoRA"]["Rank"],
        lora_alpha=case["LoRA"]["Alpha"],
        task_type=adapter["TaskType"],
        target_modules=adapter["TargetModules"],
        modules_to_save=adapter["ModulesToSave"],
        fan_in_fan_out=adapter["FanInFanOut"],
    )
    model = peft.get_peft_model(model, config)
    if differing := start.keys() ^ peft.get_peft_model_state_dict(model).keys():
        raise ValueError(f"{folder}: only one of Assay and peft has {sorted(differing)}")
    peft.set_peft_model_state_dict(model, start)
    return model.eval()


def logits(model: torch.nn.Module, ids: list[int]) -> torch.Tensor:
    """Returns the logits of a text's class, or of its next token."""
    with torch.no_grad():
        all_logits = model(input_ids=torch.tensor([ids])).logits
    return all_logits.reshape(-1, all_logits.shape[-1])[-1]


def mean_loss(model: torch.nn.Module, examples: list[dict[str, Any]]) -> torch.Tensor:
    """Returns the mean loss over the trained tokens of all the examples."""
    total, count = torch.zeros(()), 0
    for example in examples:
        if example["Labels"] is None:
            labels, trained = [example["Class"]], 1
        else:
            labels = [-100 if label < 0 else label for label in example["Labels"]]
            trained = sum(label >= 0 for label in labels[1:])
        output = model(input_ids=torch.tensor([example["IDs"]]), labels=torch.tensor([labels]))
        total, count = total + output.loss * trained, count + trained
    return total / count


def run(folder: Path) -> None:
    """Writes the first and the last logits, each round's loss, the test loss and the weights."""
    case = json.loads((folder / "case.json").read_text())
    model = load_model(folder, case)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], case["Rate"])
    results = [logits(model, case["Probe"])]
    for examples in case["Rounds"]:
        optimizer.zero_grad()
        loss = mean_loss(model, examples)
        loss.backward()
        optimizer.step()
        results.append(loss)
    with torch.no_grad():
        results += [mean_loss(model, case["Test"]), logits(model, case["Probe"])]
    state = peft.get_peft_model_state_dict(model) if case["LoRA"] else model.state_dict()
    weights = torch.cat([state[entry["name"]].flatten() for entry in case["Trained"]])
    results.append(weights[:: case["Stride"]])
    torch.cat([r.detach().flatten() for r in results]).numpy().tofile(folder / "results.f32")


torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
for argument in sys.argv[1:]:
    run(Path(argument))
