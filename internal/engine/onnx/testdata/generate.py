"""Writes the fixtures in this folder. It needs torch 2.10, onnx, onnxscript, safetensors and
transformers 5.27.

Each case gets its model under one or more exporters, and NAME.safetensors: the state after
five full-batch rounds of SGD in PyTorch. pytorch_test.go has the same cases as jobs.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import onnx
import stock
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

HERE = Path(__file__).parent
ROWS = 12
EXPORTERS: dict[str, dict[str, Any]] = {
    "a": {"optimize": False, "external_data": False, "dynamic_shapes": [{0: "batch"}]},
    "b": {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
        "input_names": ["x"],
        "dynamic_axes": {"x": {0: "batch"}},
    },
    # These two are fixed to a batch of one. The first also has external data.
    "default": {},
    "fixed": {"optimize": False, "external_data": False},
}

Data = tuple[Tensor, Tensor]


def arrays(name: str, x: Tensor, y: Tensor) -> Data:
    np.savez_compressed(HERE / f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    return (x / 255 if x.dtype == torch.uint8 else x), y


def export(model: nn.Module, x: Tensor, path: Path, exporter: str) -> None:
    rows = 2 if exporter in ("a", "b") else 1
    model.train(exporter == "b")
    torch.onnx.export(model, (x[:rows],), path, verbose=False, **EXPORTERS[exporter])
    file = onnx.load(path, load_external_data=False)
    for node in file.graph.node:  # stack traces, with local paths
        del node.metadata_props[:]
    del file.graph.value_info[:]
    path.write_bytes(file.SerializeToString())


def case(
    name: str,
    model: nn.Module,
    data: Data,
    exporters: str = "a b",
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
    rate: float = 0.1,
    clip_norm: float = torch.inf,
    frozen_layers: int = 0,
) -> None:
    x, y = data
    # Tracing in training mode moves the running statistics, so that exporter goes first.
    for exporter in sorted(exporters.split(), key=lambda e: e != "b"):
        export(model, x, HERE / f"{name}_{exporter}.onnx", exporter)
    model.train()
    for layer in list(model.children())[:frozen_layers]:
        layer.requires_grad_(False).eval()
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for _ in range(5):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
    save_file(model.state_dict(), HERE / f"{name}.safetensors")


def token_loss(scores: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(scores.flatten(0, 1), y.flatten())


def stock_cases(table: Data, images: Data, text: Data) -> None:
    torch.manual_seed(2)
    case("lstm", stock.Recurrent(nn.LSTM), table, "b fixed")
    case("gru", stock.Recurrent(nn.GRU), table)
    case("rnn", stock.Recurrent(partial(nn.RNN, nonlinearity="relu")), table, "b")
    case("convnext", stock.ConvNeXt(), images)
    case("distilbert", stock.distilbert(), text, loss=token_loss, rate=0.02)
    case("gpt2", stock.gpt2(), text, "a b fixed", token_loss, rate=0.02)
    case("volumes", stock.Volumes(), images)
    case("looping", stock.Looping(), table, "b")
    case("indexing", stock.Indexing(), table, "b fixed")


def main() -> None:
    torch.manual_seed(1)
    classes = torch.arange(ROWS) % 3
    pixels = torch.randint(256, (ROWS, 3, 32, 32), dtype=torch.uint8)
    images = arrays("images", pixels, classes)
    table = arrays("table", torch.randn(ROWS, 6), classes)
    pairs = arrays("pairs", torch.randn(ROWS, 6), classes % 2)
    reals = arrays("reals", torch.randn(ROWS, 6), torch.randn(ROWS, 2))
    # Every row of the text is the same, so it does not matter which ones are held out.
    (HERE / "text.txt").write_text("assay " * 13 + "a")
    line = torch.tensor(list(b"assay a")).repeat(ROWS, 1)
    text = line[:, :-1], line[:, 1:]

    case("mlp", networks.mlp(3), table)
    case("cnn", networks.cnn(), images, "a b default", rate=0.02)
    case("resnet", networks.NarrowResNet18(), images, rate=0.002)
    case("transformer", networks.Transformer(), text, "a b default fixed", token_loss)
    case("encoder", networks.Encoder(), table, "a b fixed")
    case("functions", networks.Functions(), table)
    case("windows", networks.Windows(), images)

    weights = torch.tensor([1.0, 3.0, 0.5])
    weighted = nn.CrossEntropyLoss(weights, label_smoothing=0.1)
    case("weighted", networks.mlp(3), table, "b", weighted, clip_norm=0.3)
    binary = nn.BCEWithLogitsLoss(pos_weight=weights[1])
    case("binary", networks.mlp(1), (pairs[0], pairs[1].float()[:, None]), "b", binary)
    case("mse", networks.mlp(2), reals, "b", F.mse_loss)
    case("frozen", networks.mlp(2), reals, "b", F.l1_loss, frozen_layers=2)
    stock_cases(table, images, text)


if __name__ == "__main__":
    main()
