"""The PyTorch modules that the fixtures are exported from."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(6, 8),
        nn.BatchNorm1d(8, momentum=0.3),
        nn.ReLU(),
        nn.Linear(8, 8),
        nn.Tanh(),
        nn.Linear(8, outputs),
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(6 * 7 * 7, 3),
    )


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class NarrowResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 2, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(2)
        self.layer1 = nn.Sequential(Block(2, 2, 1), Block(2, 2, 1))
        self.layer2 = nn.Sequential(Block(2, 4, 2), Block(4, 4, 1))
        self.layer3 = nn.Sequential(Block(4, 8, 2), Block(8, 8, 1))
        self.layer4 = nn.Sequential(Block(8, 16, 2), Block(16, 16, 1))
        self.fc = nn.Linear(16, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class Transformer(nn.Module):
    """Has the names of the built-in gpt, so that it checks that one too."""

    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(256, 8), nn.Embedding(6, 8)
        self.h = nn.ModuleList(
            nn.ModuleDict(
                {
                    "ln_1": nn.LayerNorm(8),
                    "attn": nn.ModuleDict({"c_attn": nn.Linear(8, 24), "c_proj": nn.Linear(8, 8)}),
                    "ln_2": nn.LayerNorm(8),
                    "mlp": nn.ModuleDict({"c_fc": nn.Linear(8, 32), "c_proj": nn.Linear(32, 8)}),
                }
            )
            for _ in range(2)
        )
        self.ln_f, self.lm_head = nn.LayerNorm(8), nn.Linear(8, 256, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        batch, length = tokens.shape
        x = self.wte(tokens) + self.wpe(torch.arange(length))
        for h in self.h:
            parts = h.attn.c_attn(h.ln_1(x)).split(8, 2)
            q, k, v = (p.view(batch, length, 2, 4).transpose(1, 2) for p in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + h.attn.c_proj(mixed.transpose(1, 2).reshape(batch, length, 8))
            x = x + h.mlp.c_proj(F.gelu(h.mlp.c_fc(h.ln_2(x))))
        return self.lm_head(self.ln_f(x))


class Encoder(nn.Module):
    """Has a buffer for a mask, a lone number for a parameter, and PyTorch's own attention."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(1, 4), nn.Linear(4, 3)
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("mask", torch.ones(6, 6).tril())

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer(self.embed(x.unsqueeze(2)))
        weights = (x @ x.transpose(1, 2)).masked_fill(self.mask == 0, -torch.inf).softmax(2)
        return self.head((weights @ x).mean(1)) * self.gain


class Functions(nn.Module):
    """Activations and reductions, side by side."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.prelu, self.last = nn.Linear(6, 5), nn.PReLU(5), nn.Linear(145, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = 3 * self.first(x)
        positive = x.abs() + 0.5
        plain = [F.leaky_relu, F.elu, F.selu, F.celu, F.relu6, F.hardswish, F.hardsigmoid, F.silu]
        plain += [F.mish, F.softplus, F.softsign, F.hardtanh, F.normalize, torch.erf, torch.sin]
        parts = [f(x) for f in plain] + [self.prelu(x), F.gelu(x, approximate="tanh"), x.cos()]
        parts += [positive.log(), positive.rsqrt(), positive**1.3, x**3 / 50, (-positive).exp()]
        parts += [x.log_softmax(1), torch.maximum(x, x.flip(1) + 0.1), x.floor() * x / 9]
        parts += [torch.where((x > -1) & ~(x >= 1), x, -x), x.clamp(min=0.2)]
        reduced = [x.sum(1), x.amax(1), x.amin(1), x.logsumexp(1), x.norm(p=1, dim=1)]
        return self.last(torch.cat([*parts, torch.stack(reduced, 1)], 1) / 4)


class Windows(nn.Module):
    """Convolutions, poolings, paddings and normalisations, in two dimensions and in one."""

    def __init__(self) -> None:
        super().__init__()
        self.plane = nn.Sequential(
            nn.Conv2d(3, 6, (3, 2), stride=(2, 3), dilation=(2, 1), padding=(1, 0), groups=3),
            nn.GroupNorm(2, 6),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.Conv2d(6, 6, 3, padding=1, groups=6, padding_mode="reflect"),
            nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
            nn.InstanceNorm2d(4, affine=True),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.ConstantPad2d((1, 0, -1, 2), 0.5),
            nn.AvgPool2d(3, 3, 1),
            nn.Upsample(scale_factor=2),
        )
        self.line = nn.Sequential(
            nn.Conv1d(4, 4, 4, stride=2, dilation=2, padding=2, padding_mode="replicate"),
            nn.BatchNorm1d(4),
            nn.MaxPool1d(2),
            nn.Conv1d(4, 3, 3, padding="same"),
            nn.AvgPool1d(2),
            nn.AdaptiveAvgPool1d(1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.line(self.plane(x).flatten(2)[:, :, 1::2].repeat(1, 1, 2)).squeeze(2)
