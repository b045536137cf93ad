"""Checks what Assay wrote with the tools that its users have.

check_exports.py onnx FILE...       runs the ONNX checker, with shape inference
check_exports.py state MODEL FILE... loads weights, strictly, into a module of the fixtures
                                    or into torchvision's resnet50 with 100 classes
"""

import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
import torchvision
from safetensors.torch import load_file

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).parent.parent / "internal/engine/onnx/testdata"))
import networks

MODULES: dict[str, Callable[[], torch.nn.Module]] = {
    "mlp": lambda: networks.mlp(3),
    "cnn": networks.cnn,
    "resnet": networks.NarrowResNet18,
    "transformer": networks.Transformer,
    "encoder": networks.Encoder,
    "resnet50": lambda: torchvision.models.resnet50(num_classes=100),
}

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["onnx", *files] if files:
            for file in files:
                onnx.checker.check_model(file, full_check=True)
        case ["state", name, *files] if files:
            for file in files:
                MODULES[name]().load_state_dict(load_file(file))
        case _:
            sys.exit(__doc__)
