"""Trains a recurrent classifier on this machine, from a PyTorch module and tensors.

Each row is a sequence of tokens, and its label says whether the token 1 comes before the token 2.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

import assay

TOKENS, LENGTH = 10, 12


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(TOKENS, 16)
        self.cells = nn.GRU(16, 32, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(32, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.cells(self.embed(tokens))
        return self.head(states[:, -1])


def sequences(rows: int) -> tuple[Tensor, Tensor]:
    places = torch.rand(rows, LENGTH).argsort(1)[:, :2]
    markers = torch.tensor([1, 2]).expand(rows, 2)
    tokens = torch.randint(3, TOKENS, (rows, LENGTH)).scatter(1, places, markers)
    return tokens, (places[:, 0] < places[:, 1]).long()


torch.manual_seed(0)
module = Reader()
job = assay.fit(
    module,
    sequences(4000),
    functional.cross_entropy,
    test=sequences(500),
    rounds=150,
    optimizer={"adam": {"lr": 0.01}},
)
print(f"The test accuracy is {job.test_accuracy:.1%}, and the model's hash is {job.model_hash}.")

# The module now holds the trained weights.
tokens, labels = sequences(500)
right = (module.eval()(tokens).argmax(1) == labels).float().mean().item()
print(f"In PyTorch, the module gets {right:.1%} of some new rows right.")
