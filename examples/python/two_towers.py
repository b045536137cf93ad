"""Trains two encoders to match two views of the same thing, under a loss of our own.

It runs on this machine, or on the cluster whose address is the first argument. The model's hash is
the same either way. `assay dev` starts a cluster at 127.0.0.1:7400.
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

import assay


class Views(Dataset):
    """Each row holds two noisy measurements of one hidden point, and has no label."""

    def __init__(self, first: int, rows: int) -> None:
        self.first, self.rows = first, rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, row: int) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(self.first + row)
        point, *noise = torch.randn(3, 8, generator=generator)
        return {"left": point.tanh() + noise[0] / 20, "right": point.cumsum(0) + noise[1] / 20}


class Towers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.left = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 16))
        self.right = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 16))
        self.sharpness = nn.Parameter(torch.tensor(2.0))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Returns how alike each left view is to each right view."""
        left, right = functional.normalize(self.left(left)), functional.normalize(self.right(right))
        return left @ right.T * self.sharpness.exp()


def contrastive(likeness: Tensor, _: None) -> Tensor:
    partners = torch.arange(len(likeness))
    return functional.cross_entropy(likeness, partners) + functional.cross_entropy(
        likeness.T, partners
    )


torch.manual_seed(0)
module, held_out = Towers(), Views(4000, 200)
cluster = assay.Client(sys.argv[1]) if len(sys.argv) > 1 else None
job = assay.fit(
    module,
    Views(0, 4000),
    contrastive,
    test=held_out,
    cluster=cluster,
    epochs=10,
    optimizer={"adam": {"lr": 0.01}},
)
print(f"The test loss is {job.test_loss:.3f}, and the model's hash is {job.model_hash}.")

batch = torch.utils.data.default_collate([held_out[row] for row in range(len(held_out))])
found = (module(**batch).argmax(1) == torch.arange(len(held_out))).float().mean().item()
print(f"Among {len(held_out)} new pairs, {found:.1%} of the left views find their partner.")
