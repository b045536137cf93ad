"""The MLP 784-512-512-10 on Fashion-MNIST in PyTorch, to compare Assay with.

pytorch_mlp.py time FOLDER ROUNDS   prints training samples per second
pytorch_mlp.py score FOLDER MODEL   prints the test accuracy of a safetensors file
"""

import gzip
import sys
import time
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import load_file

BATCH = 256
WARMUP_ROUNDS = 50


def read(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def values(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)

    return values("images-idx3", 16).view(-1, 784) / 255, values("labels-idx1", 8).long()


def network() -> torch.nn.Module:
    layers = OrderedDict[str, torch.nn.Module](
        fc1=torch.nn.Linear(784, 512),
        relu1=torch.nn.ReLU(),
        fc2=torch.nn.Linear(512, 512),
        relu2=torch.nn.ReLU(),
        fc3=torch.nn.Linear(512, 10),
    )
    return torch.nn.Sequential(layers)


def samples_per_second(folder: Path, rounds: int) -> float:
    """PyTorch gets every advantage: floats in memory, no loader, and a warm-up."""
    x, y = read(folder, "train")
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = torch.randint(len(y), (WARMUP_ROUNDS + rounds, BATCH))
    began = 0.0
    for i, rows in enumerate(batches):
        if i == WARMUP_ROUNDS:
            began = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
        optimizer.step()
    return rounds * BATCH / (time.perf_counter() - began)


def accuracy(folder: Path, weights: str) -> float:
    x, y = read(folder, "t10k")
    model = network()
    model.load_state_dict(load_file(weights))
    return float((model(x).argmax(1) == y).double().mean())


if __name__ == "__main__":
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["time", folder, rounds]:
            print(samples_per_second(Path(folder), int(rounds)))
        case ["score", folder, weights]:
            print(accuracy(Path(folder), weights))
        case _:
            sys.exit(__doc__)
