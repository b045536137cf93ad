"""From a PyTorch module to trained weights, and back.

python walk.py export          writes net.onnx and spirals.npz
assay train job.yaml --out trained
python walk.py load trained    prints the module's test accuracy with those weights
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn


def network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(2, 64),
        nn.BatchNorm1d(64),
        nn.GELU(),
        nn.Linear(64, 64),
        nn.GELU(),
        nn.Linear(64, 3),
    )


def spirals(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    arm, radius = torch.randint(3, (rows,)), 0.1 + torch.rand(rows)
    angle = 6 * radius + arm * 2 * torch.pi / 3 + 0.2 * torch.randn(rows)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1), arm


def export() -> None:
    torch.manual_seed(1)
    (x, y), (x_test, y_test) = spirals(4000), spirals(1000)
    np.savez("spirals.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    # optimize=False keeps every parameter under its own name.
    torch.onnx.export(
        network().eval(),
        (x[:2],),
        "net.onnx",
        optimize=False,
        external_data=False,
        dynamic_shapes=[{0: "batch"}],
    )


def accuracy(trained: Path) -> float:
    model, data = network().eval(), np.load("spirals.npz")
    model.load_state_dict(load_file(trained / "model.safetensors"))
    predicted = model(torch.from_numpy(data["x_test"])).argmax(1)
    return float((predicted.numpy() == data["y_test"]).mean())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export"]:
            export()
        case ["load", folder]:
            print(accuracy(Path(folder)))
        case _:
            sys.exit(__doc__)
