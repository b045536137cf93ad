"""Each of PyTorch's operators gives PyTorch's values and gradients, or is refused."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import assay


def written(x):
    y = torch.zeros(len(x), 5, 8)
    y[:, 1:, ::2] = x[:, :, :4]
    y[:, 0] += 1
    row = y[:, 2]
    y.transpose(1, 2)[:, 1:7:3].mul_(x[:, :2, :5].tanh())
    y[y > 1] = 0.5
    y[y < 0] *= 3
    return y + row.unsqueeze(1)


def placed(x):
    y, rows = x.clone(), torch.arange(len(x))
    y[rows, x[:, :, 0].argmax(1)] = x[:, 0] * 2
    y[:, torch.tensor([0, 2]), 1:3] = 7
    return y.index_put((rows[:, None], torch.tensor([1, 1])), x[:, :2], accumulate=True)


def as_image(x):
    return x.reshape(-1, 1, 4, 6)


def as_volume(x):
    return x.reshape(-1, 1, 2, 3, 4)


def classes(x):
    return x.argmax(2)


# Each function takes a batch of the shape [rows, 4, 6].
FAMILIES = {
    "views": [
        lambda x: x.permute(2, 0, 1)[1::2, :, 3].T,
        lambda x: x.transpose(1, 2).reshape(-1, 8)[:, 1:7:5],
        lambda x: x.flatten(1)[:, 1:23].view(-1, 2, 11)[:, :, 2:],
        lambda x: x.unfold(2, 3, 2),
        lambda x: x.diagonal(1, 1, 2),
        lambda x: x[:, None, :1].expand(-1, 3, 2, -1),
        lambda x: sum(x.unbind(1)) + torch.cat(x.split([1, 5], 2)[::-1], 2)[:, 0],
        lambda x: x.transpose(1, 2).exp().transpose(1, 2).flatten(),
        lambda x: torch.stack([x, x.roll((2, -1), (2, 1)), x.flip(1, 2)], -1).repeat(1, 2, 1, 1),
        lambda x: F.pixel_shuffle(x.view(-1, 4, 2, 3), 2),
        lambda x: F.unfold(as_image(x), 2, padding=1),
        lambda x: x.tril(1) + x.triu(),
        lambda x: x.repeat_interleave(2, 1),
        written,
    ],
    "activations": [
        *(F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.leaky_relu, F.glu),
        *(F.hardswish, F.hardsigmoid, F.hardtanh, F.softplus, F.softsign, F.logsigmoid),
        *(F.tanhshrink, F.softshrink, torch.erf, torch.expm1, torch.cos, torch.floor, torch.sign),
        lambda x: F.gelu(x, approximate="tanh") + F.threshold(x, 0.3, 2) + F.celu(x * 200, 2),
        lambda x: F.prelu(x, x[0, :, 0]) + F.softplus(x, 3, 2),
        lambda x: F.relu6(x * 0) + (x * 0).clamp(min=0) + torch.maximum(x, x.detach()),
        lambda x: x.abs().log1p() + (x**2 + 1).rsqrt() + (x.abs() + 1).log2() + 2**x + 1 / x.exp(),
        lambda x: (
            x % 0.7
            + x.fmod(0.7)
            + x.detach() // 0.7
            + (classes(x) // -4 + classes(x) % -4)[..., None]
        ),
        lambda x: torch.lerp(x, x.sin(), x.sigmoid()).addcmul(x, x, value=2) - x.clamp(-1, 0.5),
        lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -1), x, 1 - x).masked_fill(
            x != x.clamp(-2), 0
        ),
        lambda x: torch.atan2(x, x.flip(1)) + x.atan() + x.sin().mul(0.99).acos(),
        lambda x: x.sin().mul(0.9).asin() + x.sinh() + x.cosh() + x.trunc(),
        lambda x: x.double().tan().clamp(-2, 2).float() + x.nan_to_num(),
    ],
    "reductions": [
        lambda x: x.sum((1, 2)) + x.mean() + x.amax(1).amin(1) + x.max() + x.prod(2).sum(1),
        lambda x: x.relu().max(2).values + x.min(2, keepdim=True).indices[..., 0],
        lambda x: x.var(1) + x.std(1, correction=0) + sum(torch.var_mean(x, 1)) + x.logsumexp(1),
        lambda x: x.norm(dim=1) + x.norm(1, 1) + x.norm(3, 1) + x.norm(torch.inf, 1),
        lambda x: x.cumsum(1) * (x > 1).any(1, keepdim=True) * (x > -1).all(2, keepdim=True),
        lambda x: x.softmax(1) + x.log_softmax(-1) + F.normalize(x, dim=2),
        lambda x: F.cosine_similarity(x, x.flip(1), 2),
        lambda x: torch.einsum("bij,bkj->bik", x, x) + torch.baddbmm(x[..., :4], x, x.mT, beta=2),
        lambda x: x.sort(1).values + x.argsort(descending=True) + x.sort(stable=True).values,
        lambda x: x.topk(2).values + x.topk(1, 1, largest=False).values[..., :2],
        lambda x: x.cumprod(1) + torch.cdist(x, x[:, :1]) + torch.cdist(x, x.cos(), 1)[..., :1],
        lambda x: x.median() + x.median(1).values,
        lambda x: x @ x[0, 0] + x[0, 1].dot(x[1, 1]),
        lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0.5),
        lambda x: F.scaled_dot_product_attention(
            x[:, None], x[:, None], x[:, None], is_causal=True
        ),
    ],
    "indexing": [
        lambda x: x.gather(2, classes(x)[..., None]),
        lambda x: x[torch.arange(len(x)), :, classes(x)[:, 0]],
        lambda x: x[:, torch.tensor([[0], [3]]), torch.tensor([-1, 2, 2])],
        lambda x: x[:, torch.tensor([True, False, True, True])].index_select(2, classes(x)[0]),
        lambda x: x.scatter(2, classes(x)[..., None], 0.5).scatter_add(2, (x > 0).long(), x),
        lambda x: x.index_add(1, torch.tensor([0, 0, 3, 1]), x),
        lambda x: x * F.one_hot(classes(x), 6),
        lambda x: F.embedding(classes(x), x[0].T, padding_idx=2),
        lambda x: F.embedding_bag(classes(x), x[0].T, padding_idx=1),
        lambda x: F.embedding_bag(classes(x), x[0].T, mode="max"),
        lambda x: F.embedding_bag(classes(x), x[0].T, mode="sum", per_sample_weights=x[..., 0]),
        placed,
    ],
    "layers": [
        lambda x: F.conv1d(x, x[:2, :2, :3], x[0, 0, :2], 2, 2, 2, 2),
        lambda x: F.conv2d(as_image(x), as_image(x)[:2, :, :2, :3], padding="same"),
        lambda x: F.conv_transpose2d(as_image(x), x[None, :2, :3, :3], None, 2, 1, 1),
        lambda x: F.conv3d(as_volume(x), as_volume(x)[:2, :, :, :2, :2], padding=1),
        lambda x: F.max_pool1d(x, 3, 2, ceil_mode=True) + F.avg_pool1d(x, 3, 2, 1, False, False),
        lambda x: F.max_pool3d(as_volume(x), 2) + F.avg_pool3d(as_volume(x), 2),
        lambda x: F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_max_pool2d(x, 1),
        lambda x: F.interpolate(as_image(x), (7, 5), mode="bicubic"),
        lambda x: F.interpolate(as_image(x), scale_factor=1.7) * 1,
        lambda x: F.interpolate(x, 9, mode="linear"),
        lambda x: F.pad(x, (2, 1), "reflect") + F.pad(x, (0, 3), "replicate"),
        lambda x: F.pad(x, (1, 1), "circular") + F.pad(x, (-1, 3), value=2),
        lambda x: F.layer_norm(x, (4, 6)) + F.group_norm(x, 2, x[0, :, 0], x[0, :, 1]),
        lambda x: F.instance_norm(x) + F.rms_norm(x, (6,), x[0, 0]),
    ],
    "losses": [
        lambda x: F.cross_entropy(
            x.mT, classes(x.cos()), torch.rand(0).new_full((6,), 2).cumsum(0)
        ),
        lambda x: F.cross_entropy(x[:, 0], classes(x)[:, 1], ignore_index=2, label_smoothing=0.2),
        lambda x: F.cross_entropy(x, x.cos().softmax(1), reduction="none"),
        lambda x: F.binary_cross_entropy(x.sigmoid(), (x.cos() > 0.5).float()),
        lambda x: F.binary_cross_entropy_with_logits(x, x.cos().abs(), pos_weight=torch.tensor(3)),
        lambda x: F.smooth_l1_loss(x, x.cos()) + F.huber_loss(x, -x) + F.l1_loss(x, x.sin()),
        lambda x: F.mse_loss(x, x.cos(), reduction="sum"),
        lambda x: F.kl_div(x.log_softmax(2), x.cos().softmax(2), reduction="batchmean"),
        lambda x: F.binary_cross_entropy((x - 40).sigmoid(), (x > 0).float()),
        lambda x: x[x > 0].log().mean() + (1 - x[x[..., 0] < 0] * 2).abs().sum(),
        lambda x: F.mse_loss(x[x > 0], x.cos()[x > 0]) + (x.sum() * x.masked_select(x < 0)).mean(),
        lambda x: nn.CrossEntropyLoss(torch.arange(6.0), ignore_index=1)(
            x[x[..., 0] > 0], classes(x.cos())[x[..., 0] > 0]
        ),
        lambda x: F.triplet_margin_loss(x[:, 0], x[:, 1], x[:, 2]),
        lambda x: F.margin_ranking_loss(x[:, 0], x[:, 1], x[:, 2].sign().detach()),
        lambda x: F.cosine_embedding_loss(x[:, 0], x[:, 1], x[:, 2, 0].sign().detach()),
    ],
    "random": [
        lambda x: F.dropout(x, 0.3) + F.dropout1d(x) + F.alpha_dropout(x, 0.2, True),
        lambda x: x * torch.randn_like(x) + torch.rand(6) + torch.randint(3, 50, (4, 1)),
        lambda x: x * torch.bernoulli(x.sigmoid()) + torch.normal(x, 2) + F.gumbel_softmax(x),
        lambda x: x * x[torch.randperm(len(x))].cos(),
        lambda x: checkpoint(lambda y: F.dropout(y).sin(), x, use_reentrant=False),
        lambda x: x * x[:, 0].exp().multinomial(6)[:, None] * x[0].exp().multinomial(6, True),
        lambda x: x * torch.empty(6).uniform_(-1, 3) * torch.empty(4, 1).normal_(1, 2),
    ],
}


class Applying(nn.Module):
    """Gives each function a parameter of its own, so that the check names the one that is wrong."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.factors = nn.ParameterList(torch.randn(4, 6) for _ in functions)

    def forward(self, x):
        results = [f(x * w).flatten() for f, w in zip(self.functions, self.factors, strict=True)]
        return sum((y * torch.linspace(1, -2, len(y))).mean() for y in results)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_check_passes(family):
    module = Applying(FAMILIES[family])
    job = assay.fit(module, torch.randn(6, 4, 6), batch_size=3, rounds=1, slots=1)
    assert job.state == "succeeded"


class Moments(nn.Module):
    """Learns the means of some draws, and of their squares."""

    def __init__(self):
        super().__init__()
        self.means = nn.Parameter(torch.zeros(2, 7, 1))

    def forward(self, x):
        draws = [torch.rand_like(x), torch.randn_like(x), F.dropout(x, 0.75)]
        draws += [torch.randint_like(x, 2, 5), torch.empty_like(x).exponential_(2)]
        draws += [torch.tensor([1.0, 0, 3]).multinomial(x.numel(), True).view_as(x)]
        firsts = torch.tensor([1.0, 3]).expand(x.numel(), 2).multinomial(2)[:, 0]
        draws = torch.stack([*draws, firsts.view_as(x)])
        return (torch.stack([draws, draws**2]).flatten(2) - self.means).square().mean(2).sum() / 2


def test_random_operators_have_their_distributions():
    module = Moments()
    assay.fit(module, torch.ones(32, 4096), rounds=1, slots=1, optimizer={"sgd": {"lr": 1}})
    means = [1 / 2, 0, 1, 3, 1 / 2, 3 / 2, 3 / 4]
    want = torch.tensor([means, [1 / 3, 1, 4, 29 / 3, 1 / 2, 3, 3 / 4]])
    torch.testing.assert_close(module.means.data[..., 0], want, rtol=0.02, atol=0.01)
