"""Writes the fixtures of inputs_test.go: models with several inputs, or with their own loss."""

from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

HERE = Path(__file__).parent


class Pooled(nn.Module):
    """Classifies the mean of the tokens that a mask keeps."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 3)

    def logits(self, ids: Tensor, mask: Tensor) -> Tensor:
        kept = mask.unsqueeze(2)
        return self.head((self.embed(ids) * kept).sum(1) / kept.sum(1))

    def forward(self, ids: Tensor, mask: Tensor, y: Tensor | None = None) -> tuple[Tensor, ...]:
        logits = self.logits(ids, mask)
        return (logits,) if y is None else (logits, F.cross_entropy(logits, y))


def export(model: nn.Module, name: str, inputs: dict[str, Tensor], outputs: list[str]) -> None:
    path = HERE / f"{name}.onnx"
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path,
        dynamo=False,
        do_constant_folding=False,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in inputs},
    )
    onnx.checker.check_model(path)


torch.manual_seed(0)
model = Pooled()
rows = {"ids": torch.randint(7, (12, 5)), "mask": torch.arange(5) < torch.randint(1, 6, (12, 1))}
labels = torch.arange(12) % 3
splits = {"train": slice(None), "test": slice(7)}
named = {**rows, "y": labels}
arrays = {f"{k}_{split}": x[part] for k, x in named.items() for split, part in splits.items()}
np.savez_compressed(HERE / "several.npz", **arrays)
export(model, "several", rows, ["logits"])
export(model, "several_loss", named, ["logits", "loss"])

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    model(**named)[1].backward()
    optimizer.step()
test_loss = model(**{name: x[splits["test"]] for name, x in named.items()})[1].detach()
save_file({**model.state_dict(), "test_loss": test_loss}, HERE / "several.safetensors")
