"""pytorch_mlp.py FOLDER MODEL prints the accuracy that PyTorch finds for the MLP
784-512-512-10 in a safetensors file, on the test rows of Fashion-MNIST.
"""

import gzip
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import load_file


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


def accuracy(folder: Path, weights: str) -> float:
    x, y = read(folder, "t10k")
    model = network()
    model.load_state_dict(load_file(weights))
    return float((model(x).argmax(1) == y).double().mean())


if __name__ == "__main__":
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case [folder, weights]:
            print(accuracy(Path(folder), weights))
        case _:
            sys.exit(__doc__)
