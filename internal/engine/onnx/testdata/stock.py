"""Small forms of stock models, and modules that reach the operators which such models need."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import (
    DistilBertConfig,
    DistilBertForMaskedLM,
    GPT2Config,
    GPT2LMHeadModel,
)


class Recurrent(nn.Module):
    """Two layers in both directions. It reads the outputs, and the last states too."""

    def __init__(self, layer: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.layers = layer(1, 3, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(9, 3)

    def forward(self, x: Tensor) -> Tensor:
        steps, last = self.layers(x.unsqueeze(2))
        last = last[0] + last[1] if isinstance(last, tuple) else last
        return self.head(torch.cat([steps.mean(1), last.sum(0)], 1))


class ConvNeXt(nn.Module):
    """A stem, a block and a head, as in torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.mix = nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 7, padding=3, groups=4)
        self.block = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))
        self.gamma = nn.Parameter(torch.full((4, 1, 1), 0.5))
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = self.gamma * self.block(self.mix(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2) + x
        pooled = F.adaptive_avg_pool2d(x, 1).permute(0, 2, 3, 1)
        return self.head(self.norm(pooled).permute(0, 3, 1, 2).flatten(1))


class Language(nn.Module):
    """A model of transformers that takes only tokens, and gives only logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, attention_mask=tokens != 32).logits


def distilbert() -> nn.Module:
    sizes = {"vocab_size": 256, "dim": 4, "hidden_dim": 8, "n_layers": 1, "n_heads": 2}
    plain = {"dropout": 0.0, "attention_dropout": 0.0, "tie_word_embeddings": False}
    config = DistilBertConfig(max_position_embeddings=6, pad_token_id=None, **sizes, **plain)
    return Language(DistilBertForMaskedLM(config))


def gpt2() -> nn.Module:
    sizes = {"vocab_size": 256, "n_embd": 4, "n_layer": 1, "n_head": 2, "n_positions": 6}
    plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "tie_word_embeddings": False}
    config = GPT2Config(use_cache=False, bos_token_id=0, eos_token_id=0, **sizes, **plain)
    return Language(GPT2LMHeadModel(config))


class Volumes(nn.Module):
    """Convolutions and poolings in three dimensions."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv3d(2, 4, (3, 2, 3), (2, 1, 3), (2, 1, 0), dilation=(2, 1, 1), groups=2)
        self.rest = nn.Sequential(
            nn.MaxPool3d((3, 2, 2), 2, (1, 0, 0), ceil_mode=True),
            nn.ConvTranspose3d(4, 2, 3, (2, 1, 2), 1, (1, 0, 1), groups=2, dilation=(2, 1, 1)),
            nn.AvgPool3d(3, 2, 1, count_include_pad=False),
            nn.Conv3d(2, 3, 2),
            nn.BatchNorm3d(3),
            nn.AvgPool3d(2, 2, 1),
            nn.Flatten(),
            nn.Linear(24, 3),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x.reshape(-1, 2, 8, 12, 16))
        return self.rest(x)


class Indexing(nn.Module):
    """Gathers, scatters, scans and losses, with indices that follow from the rows."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(6, 6), nn.Linear(87, 3)
        self.table = nn.Embedding(6, 6)

    def forward(self, rows: Tensor) -> Tensor:
        x = self.first(rows)
        best, worst = x.argmax(1), x.argmin(1)
        top, order = x.topk(3, 1)
        repeated = (rows.abs() * 2).round().long().clamp(max=5)
        placed = x.clone()
        placed[:, 1:3] = x[:, 4:].tanh()
        weights = torch.tensor([1.0, 2.0, 0.5, 1.0, 3.0, 1.0])
        losses = [
            F.cross_entropy(x, worst, weights, ignore_index=2, reduction="none"),
            F.nll_loss(x, best, reduction="none"),
            x[torch.arange(x.shape[0]), worst],
            (x - x.gather(1, repeated[:, :1])).prod(1) + x.prod(1),
        ]
        parts = [top, x.gather(1, repeated), x.scatter(1, order, top * 2), placed, x.cumsum(1)]
        parts += [x.scatter_add(1, repeated, x.sin()), F.one_hot(best, 6) * x]
        parts += [self.table.weight[repeated, repeated.flip(1)]]
        parts += [torch.einsum("bi,ij,bj->bj", x, self.table.weight, x)]
        parts += [torch.einsum("bi,bj->bji", x, x[:, :2]).flatten(1), x.unfold(1, 4, 2).flatten(1)]
        parts += [x.scatter(1, repeated, x.cos()), (x.isinf() ^ (x > 0)) * x]
        return self.last(torch.cat([*parts, torch.stack(losses, 1)], 1) / 4)


def unrolled(x: Tensor, weights: Tensor) -> Tensor:
    states = [x]
    for i in range(x.size(1) // 2):
        x = torch.tanh(x @ weights) + x[:, i].unsqueeze(1)
        if x.size(1) > 4:
            x = x * 0.5
        states.append(x)
    return torch.cat([torch.stack(states, 1).mean(1), torch.cat(states, 1)], 1)


class Looping(nn.Module):
    """A scripted loop with a branch and a list, whose weights only the loop's body reads."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.head = nn.Parameter(torch.randn(6, 6) / 2), nn.Linear(35, 3)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.jit.script(unrolled)(x, self.weight)
        smooth = F.interpolate(y.view(-1, 1, 5, 6), size=(7, 5), mode="bicubic")
        return self.head(smooth.flatten(1))
